import json

import numpy as np
import pytest

import sogstream
from tests.support.kinds import columns_of
from tests.support.synthetic import label_texels, make_scene


def assert_as_numpy(scene):
    result, columns = scene.stats(), columns_of(scene.read())
    assert result["count"] == len(scene) and list(result["columns"]) == list(columns)
    for name, column in columns.items():
        found, values = result["columns"][name], column[np.isfinite(column)].astype(np.float64)
        exact = found["min"], found["max"], found["median"], found["not_finite"]
        assert exact == (values.min(), values.max(), np.median(values), len(scene) - len(values))
        moments = found["mean"], found["std"]
        assert moments == pytest.approx((values.mean(), values.std()), rel=1e-9, abs=1e-13), name
        assert not found["approximate"]
        if np.ptp(values):
            assert found["histogram"] == np.histogram(values, 16)[0].tolist(), name
        assert sum(found["histogram"]) == len(values)
    json.dumps(result, allow_nan=False)


def test_every_column_of_every_kind_of_scene_is_exact(case):
    assert_as_numpy(case.scene)


@pytest.mark.parametrize("bands", [1, 3])
def test_derived_fields_and_other_band_counts(case, bands):
    names = ["shN", "scales", "opacity_logits", "colors", "covariances"]
    assert_as_numpy(case.scene.select(names, sh_bands=bands))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_median_of_a_few_splats(cases, count):
    assert_as_numpy(cases["bundle"].scene[:count])


def test_labels_past_the_palette_and_bad_rotation_tags():
    synthetic = make_scene(40, bands=1, palette=64)
    synthetic.meta["shN"]["count"] = 100
    synthetic.texels("shN_labels.webp")[:4] = label_texels([64, 99, 100, 60_000])
    synthetic.texels("quats.webp")[:9, 3] = 0
    assert_as_numpy(sogstream.open(synthetic.bundle_bytes()))


def test_values_that_are_not_finite_are_left_out_and_counted():
    synthetic = make_scene(9, version=3, blind=[[("time", "f32")], [("id", "u32")]])
    synthetic.texels("blind_0.webp").view("<f4")[:5, 0] = np.nan, np.inf, -np.inf, -0.0, 3e38
    assert_as_numpy(sogstream.open(synthetic.bundle_bytes()))


def test_a_median_of_too_many_distinct_values_says_that_it_is_approximate():
    synthetic = make_scene(300_000, version=3, blind=[[("time", "f32")]])
    scene = sogstream.open(synthetic.bundle_bytes()).select(["time", "opacities"])
    found, values = scene.stats()["columns"], scene.read()["time"].astype(np.float64)
    assert found["time"]["approximate"] and not found["opacity"]["approximate"]
    assert (found["time"]["min"], found["time"]["max"]) == (values.min(), values.max())
    assert found["time"]["std"] == pytest.approx(values.std(), rel=1e-9)
    assert found["time"]["median"] == pytest.approx(np.median(values), rel=1e-3)
