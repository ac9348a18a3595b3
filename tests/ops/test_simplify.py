"""A simplified scene looks like its source, and is a Scene like any other."""

import pickle
import tracemalloc

import dask
import numpy as np
import pytest

import sogstream
from sogstream.ops.simplifying import scenes, spilling
from tests.support.assets import DEMO, SINGLE
from tests.support.quality import cameras, pictures, psnr
from tests.support.reference import assert_same
from tests.support.surfaces import ground, with_sky


@pytest.fixture
def small_cells(monkeypatch):
    monkeypatch.setattr(spilling, "CELL_ROWS", 500)


@pytest.mark.parametrize(("target", "count"), [(0.25, 750), (1234, 1234), (2e3, 2000), (1, 1)])
def test_the_target_is_met_exactly(target, count, small_cells):
    scene = sogstream.from_arrays(ground(3000)).simplify(target)
    assert len(scene) == len(scene.read()["means"]) == count


def test_a_scene_that_is_small_enough_stays_as_it_is():
    scene = sogstream.open(SINGLE["v2-sh1"])
    assert_same(scene.simplify(10**6).read(), scene.read())
    assert len(scene[:0].simplify(0.5)) == 0


@pytest.mark.parametrize("target", [0, -1, np.nan, np.inf, True, "half", None])
def test_other_targets_are_refused(target):
    with pytest.raises(sogstream.OptionError, match="number of splats, or a fraction"):
        sogstream.from_arrays(ground(10)).simplify(target)


def test_merging_looks_far_better_than_dropping():
    scene = sogstream.open(DEMO)
    views, size = cameras(scene, each=1), (96, 96)
    reference = pictures(scene, views, size)
    merged, dropped = (pictures(one, views, size) for one in (scene.simplify(0.25), scene[::4]))
    assert psnr(reference, merged) > psnr(reference, dropped) + 6


@pytest.mark.parametrize("seed", range(4))
def test_a_pair_keeps_its_mean_and_covariance(seed):
    arrays = ground(2, seed=seed, bands=1, side=1)
    arrays["opacities"][:], arrays["log_scales"][1] = (0.1, 0.3), arrays["log_scales"][0]
    pair = sogstream.from_arrays(arrays).assign(label=np.array([5, 7], np.uint8))
    merged, weights = pair.simplify(1), np.array([0.25, 0.75])
    for name in ("means", "sh0", "shN"):
        wanted = np.tensordot(weights, arrays[name], 1)
        np.testing.assert_allclose(merged.read()[name][0], wanted, atol=1e-6)
    wanted = np.tensordot(weights, pair.read("covariances")["covariances"], 1)
    wanted += np.cov(arrays["means"].T, aweights=weights, bias=True)
    np.testing.assert_allclose(merged.read("covariances")["covariances"][0], wanted, atol=1e-5)
    assert merged.read()["label"].tolist() == [7]


def test_unmerged_splats_and_metadata_are_kept():
    source = sogstream.open_many([SINGLE["v3-sh1"]] * 2)
    source = source.assign(row=np.arange(len(source)))
    scene = source.simplify(len(source) - 10)
    for key in ("model", "extras", "comments", "sh_bands", "version"):
        assert getattr(scene.info, key) == getattr(source.info, key)
    assert (scene.fields, scene.sources) == (source.fields, source.sources)
    found = scene.read()
    wanted = {name: values[found["row"]] for name, values in source.read().items()}
    same = [(found[name] == wanted[name]).reshape(len(scene), -1).all(axis=1) for name in found]
    assert 1 <= np.count_nonzero(~np.all(same, axis=0)) <= 10
    low, high = scene.info.bounds
    assert (found["means"] >= low).all() and (found["means"] <= high).all()


def test_derived_fields_follow_the_merged_splats():
    scene = sogstream.from_arrays(ground(200))
    chosen = scene.select(["colors", "scales"]).simplify(50)
    assert_same(chosen.read(), scene.simplify(50).read(["colors", "scales"]))
    with pytest.raises(sogstream.OptionError, match="needs their quats"):
        sogstream.from_arrays({"means": np.eye(3)}).simplify(1)


def test_a_dense_scene_still_fits_version_2(tmp_path):
    arrays = ground(2000)
    arrays["opacities"][:], arrays["log_scales"][:] = 1, 0
    sogstream.from_arrays(arrays).simplify(0.1).to_sog(tmp_path / "a.sog")
    assert sogstream.open(tmp_path / "a.sog").info.version == 2


def test_flat_splats_stay_flat():
    arrays = ground(1000)
    arrays["log_scales"][:, 2] = -np.inf
    scene = sogstream.from_arrays(arrays, model="2dgs").simplify(0.2)
    scales = scene.read("scales")["scales"]
    assert scene.info.model == "2dgs" and scales[:, 2].max() < 1e-9 < 0.01 < scales[:, :2].min()


def test_a_sky_does_not_mix_with_the_ground():
    found = sogstream.from_arrays(with_sky(ground(4000), 200)).simplify(0.1).read()
    distances = np.linalg.norm(found["means"], axis=1)
    is_sky = distances > 400
    assert is_sky.sum() >= 20 and distances[~is_sky].max() < 8
    assert found["log_scales"][~is_sky].max() < 0.5


@pytest.mark.parametrize("centre", [0, 4e6])
def test_copies_of_one_splat_are_merged(centre, small_cells):
    arrays = {name: np.repeat(values, 3000, axis=0) for name, values in ground(1).items()}
    arrays["means"][:] = centre
    found = sogstream.from_arrays(arrays).simplify(30).read()
    assert len(found["means"]) == 30 and (found["means"] == centre).all()


def test_extreme_values_give_finite_splats():
    arrays, rng = ground(600, bands=1), np.random.default_rng(0)
    extremes = {
        "means": [1e30, -1e30, 0],
        "quats": [1e-30, 1e30],
        "log_scales": [-200, 200],
        "opacities": [0, 1.5],
        "sh0": [1e30],
        "shN": [-1e30],
    }
    for name, values in extremes.items():
        for value in values:
            arrays[name][rng.choice(600, 30)] = value
    found = sogstream.from_arrays(arrays).simplify(20).read()
    assert all(np.isfinite(values).all() for values in found.values())


@pytest.mark.parametrize(("name", "value"), [("means", np.nan), ("quats", 0), ("sh0", np.inf)])
def test_invalid_splats_are_counted(name, value, small_cells):
    arrays = ground(2000)
    arrays[name][[3, 1500]] = value
    with pytest.raises(sogstream.OptionError, match=r"2 of 2,000 splats.*drop_invalid"):
        sogstream.from_arrays(arrays).simplify(0.5)


def test_chunks_and_threads_change_nothing(small_cells):
    arrays = ground(3000, bands=1)
    with dask.config.set(scheduler="sync"):
        wanted = sogstream.from_arrays(arrays).simplify(0.3).read()
    blocks = {name: dask.array.from_array(values, 700) for name, values in arrays.items()}
    assert_same(sogstream.from_arrays(blocks).simplify(0.3).read(), wanted)


def test_a_large_result_is_not_held_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(spilling, "CELL_ROWS", 1000)
    source = sogstream.from_arrays(ground(20_000, bands=3))
    wanted = source.simplify(0.9).read()
    monkeypatch.setattr(scenes, "_MOST_BYTES_IN_MEMORY", 0)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        tracemalloc.start()
        try:
            scene = source.simplify(0.9)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert held < wanted["shN"].nbytes / 5 and not list(tmp_path.iterdir())
    assert_same(scene.read(), wanted)
    assert_same(pickle.loads(pickle.dumps(scene))[::7].read(), scene[::7].read())
    np.testing.assert_array_equal(scene.sh0.compute(), wanted["sh0"])


def test_a_target_of_one_point_zero_is_ambiguous():
    with pytest.raises(sogstream.OptionError, match="every splat or a single one"):
        sogstream.from_arrays(ground(10)).simplify(1.0)


@pytest.mark.parametrize("name", ["log_scales", "sh0"])
def test_invalid_values_behind_the_selected_fields_are_dropped(name):
    arrays = ground(100)
    arrays[name][7] = np.nan
    scene = sogstream.from_arrays(arrays).select(["means", "colors"])
    with pytest.raises(sogstream.OptionError, match=r"1 of 100 splats.*drop_invalid"):
        scene.simplify(50)
    assert np.isfinite(scene.simplify(50, drop_invalid=True).read()["colors"]).all()
