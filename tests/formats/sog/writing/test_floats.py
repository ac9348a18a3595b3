"""Floats to SOG: what stays exact, the size of the palette, the order of rows, invalid splats."""

import numpy as np
import pytest

import sogstream
from tests.formats.sog.writing.checks import assert_near, decoded, load, random_arrays, rows_of
from tests.support.assets import SINGLE
from tests.support.synthetic import label_texels, make_scene

EXACT = ["log_scales", "opacities", "sh0", "shN"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.sog"


def by_way_of_a_store(scene, out, **options):
    scene.to_zarr(out.with_suffix(".zarr"))
    sogstream.open(out.with_suffix(".zarr")).to_sog(out, **options)
    return decoded(out)


def entries(path):
    return load(path).meta["shN"]["count"]


@pytest.mark.parametrize("name", ["v2-sh1", "v2-sh3", "v3-sh2", "v3-sh4"])
def test_a_float_store_goes_back_exactly(name, out):
    scene = sogstream.open(SINGLE[name], chunks=300)
    found = by_way_of_a_store(scene, out)
    for field, values in scene.read(EXACT).items():
        assert found[field].tobytes() == values.tobytes(), field


def test_a_full_palette_goes_back_exactly(out):
    made = make_scene(140_000, bands=1, palette=65_536)
    made.texels("shN_labels.webp")[:140_000] = label_texels(np.arange(140_000) % 65_536)
    scene = sogstream.open(made.bundle_bytes())
    assert np.array_equal(by_way_of_a_store(scene, out)["shN"], scene.read()["shN"])


def test_rows_of_zeros_push_out_none_of_256_values(out):
    made = make_scene(3000, bands=3)
    made.texels("shN_labels.webp")[:7] = label_texels(np.full(7, 100))
    wanted = (scene := sogstream.open(made.bundle_bytes())).read()["shN"]
    assert len(np.unique(wanted)) == 257
    assert np.array_equal(by_way_of_a_store(scene, out)["shN"], wanted)


def test_harmonics_that_are_all_zero(out):
    arrays = random_arrays(100) | {"shN": np.zeros((100, 15, 3), np.float32)}
    sogstream.from_arrays(arrays).to_sog(out)
    assert entries(out) == 1 and not decoded(out)["shN"].any()


def test_repeated_floats_are_not_clustered(out):
    arrays = random_arrays(2000, bands=2)
    arrays["shN"] = arrays["shN"][np.arange(2000) % 900]
    sogstream.from_arrays(arrays).to_sog(out)
    assert entries(out) == 900
    assert_near(decoded(out), arrays)


def test_a_turned_palette_is_not_clustered(out):
    made = make_scene(400, bands=2, palette=400)
    made.texels("shN_labels.webp")[:400] = label_texels(np.arange(400))
    turned = sogstream.open(made.bundle_bytes()).transform(rotation=(0.5, 0.1, 0.7, 0.5))
    turned.to_sog(out.with_name("direct.sog"))
    assert_near(by_way_of_a_store(turned, out), turned.read())
    assert entries(out) == entries(out.with_name("direct.sog")) == 400


def test_a_palette_joins_floats(out):
    scene = sogstream.open(SINGLE["v2-sh1"])
    floats = sogstream.from_arrays(random_arrays(30, bands=2))
    joined = sogstream.open_many([scene, floats, scene.select(sh_bands=0)]).select(scene.fields)
    joined.to_sog(out)
    found, wanted = decoded(out), joined.read()
    assert_near(found, wanted)
    assert not found["shN"][wanted["shN"] == 0].any()


def test_a_kept_palette_is_clustered_only_if_it_is_too_large(out):
    scene = sogstream.open(make_scene(2000, bands=2, palette=300).bundle_bytes())
    wanted = scene.read()
    scene.to_sog(out, palette=300)
    assert np.array_equal(decoded(out)["shN"], wanted["shN"])
    scene.to_sog(out, palette=299, overwrite=True)
    found = decoded(out)
    assert 290 < entries(out) <= 299
    assert (found["shN"] - wanted["shN"]).std() < 0.1 * wanted["shN"].std()
    assert all(np.array_equal(found[name], wanted[name]) for name in wanted if name != "shN")


@pytest.mark.parametrize("palette", [0, -1, 65_537, 2.5, True, "8"])
def test_other_palettes_are_refused(palette, out):
    with pytest.raises(sogstream.OptionError, match=r"palette.*1 to (65,536|262,144)"):
        sogstream.open(SINGLE["v2-sh1"]).to_sog(out, palette=palette)


def mean_step(means):
    return np.linalg.norm(np.diff(means, axis=0), axis=1).mean()


def test_reordering_moves_whole_rows(out):
    scene = sogstream.open(make_scene(5000, version=3, bands=2).bundle_bytes())
    scene = scene.assign(row=np.arange(5000, dtype=np.uint32))
    scene.to_sog(out, reorder=True)
    found, wanted = sogstream.open(out).read(), scene.read()
    assert sorted(found["row"]) == list(range(5000))
    assert all(np.array_equal(found[name], wanted[name][found["row"]]) for name in wanted)
    assert mean_step(found["means"]) < 0.15 * mean_step(wanted["means"])


def test_only_a_trainers_rows_are_reordered_by_default(out):
    arrays = random_arrays(3000)
    sogstream.from_arrays(arrays).to_ply(out.with_suffix(".ply"))
    trained = sogstream.open(out.with_suffix(".ply"))
    trained.to_sog(out.with_name("direct.sog"))
    by_way_of_a_store(trained, out)
    assert out.read_bytes() == out.with_name("direct.sog").read_bytes()
    assert mean_step(decoded(out)["means"]) < 0.25 * mean_step(arrays["means"])
    for scene, options in (trained, {"reorder": False}), (sogstream.from_arrays(arrays), {}):
        scene.to_sog(out, overwrite=True, **options)
        assert_near(decoded(out), arrays)


def test_many_floats_get_their_nearest_codes(out):
    arrays = random_arrays(30_000)
    sogstream.from_arrays(arrays).to_sog(out)
    found, meta = decoded(out), load(out).meta
    for name, section in ("log_scales", "scales"), ("sh0", "sh0"):
        least = abs(arrays[name][..., None] - np.float32(meta[section]["codebook"])).min(axis=-1)
        assert np.array_equal(abs(found[name] - arrays[name]), least)


def test_a_flat_scene_stays_flat(out):
    arrays = random_arrays(30_000)
    arrays["log_scales"][:, 2] = -np.inf
    sogstream.from_arrays(arrays, model="2dgs").to_sog(out, drop_invalid=True)
    found = sogstream.open(out)
    assert (found.info.model, len(found)) == ("2dgs", 30_000)
    log_scales = found.read()["log_scales"]
    assert log_scales[:, 2].max() < -25
    assert (log_scales[:, :2] - arrays["log_scales"][:, :2]).std() < 0.009


def test_invalid_splats_are_counted_or_left_out(out):
    arrays = random_arrays(500, bands=1)
    arrays["means"][[3, 400], 1] = np.nan
    arrays["log_scales"][[3, 17], 2] = np.inf
    arrays["quats"][250], arrays["shN"][499, 2, 0] = 0, np.nan
    scene = sogstream.from_arrays(arrays, chunks=100)
    with pytest.raises(sogstream.OptionError, match=r"5 of 500 splats.*means.*\(2\).*drop_invalid"):
        scene.to_sog(out)
    assert not out.exists()
    scene.to_sog(out, drop_invalid=True, palette=495)
    assert_near(decoded(out), rows_of(arrays, np.delete(np.arange(500), [3, 17, 250, 400, 499])))
