"""Distances to neighbours equal SciPy's on the whole array, however the search is cut."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy.spatial import KDTree

import sogstream
from sogstream.ops.neighbours import graph, groups
from tests.support.centres import clustered, scene_at
from tests.support.synthetic import write_streamed


def assert_exact(scene, k=8):
    means, found = scene.read(["means"])["means"], scene.knn_distances(k)
    expected = KDTree(means).query(means, k + 1)[0][:, 1:].mean(axis=1).astype(np.float32)
    assert isinstance(found, da.Array) and found.chunks == scene.means.chunks[:1]
    np.testing.assert_array_max_ulp(found.compute(), expected, 1)
    assert found.dtype == np.float32


@pytest.fixture(params=["one group", "many groups"])
def small_cells(request, monkeypatch):
    """Cut a small scene as one of many millions is cut."""
    monkeypatch.setattr(graph, "CELL_ROWS", 200)
    if request.param == "many groups":
        monkeypatch.setattr(groups, "GROUP_ROWS", 300)


def test_every_kind_of_scene(case, small_cells):
    assert_exact(case.scene)


@pytest.mark.parametrize("k", [1, 8, 300])
def test_parts_that_touch_and_have_strays(small_cells, k, tmp_path):
    centres = clustered(1000, np.random.default_rng(0), strays=0.02)
    slabs = np.split(centres[np.argsort(centres[:, 0])], [3, 300, 500, 750])
    index = write_streamed(tmp_path, [[scene_at(slab) for slab in slabs]])
    assert_exact(sogstream.open(index, chunks=90), k)


SHAPES = {
    "unordered": lambda centres: centres,
    "on a grid": np.round,
    "on a line": lambda centres: centres * [1, 0, 0],
    "all at one place": np.zeros_like,
    "most at one place": lambda centres: centres * (np.arange(1000) % 5 == 0)[:, None],
    "far from the origin": lambda centres: centres + 1e6,
    "vast": lambda centres: centres * 1e30,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cell", [150, 10_000])
def test_awkward_centres(shape, cell, monkeypatch):
    monkeypatch.setattr(graph, "CELL_ROWS", cell)
    means = SHAPES[shape](clustered(1000, np.random.default_rng(1)))
    assert_exact(sogstream.from_arrays({"means": means}, chunks=70))


def test_blocks_smaller_than_k(index, small_cells):
    assert_exact(sogstream.open(index, chunks=3)[245:254])


def test_a_centre_that_is_not_finite_is_no_neighbour():
    means = np.array([[0, 0, 0], [np.nan, 0, 0], [0, 2, 0], [0, np.inf, 0]])
    found = sogstream.from_arrays({"means": means}).knn_distances(1).compute()
    np.testing.assert_array_equal(found, [2, np.nan, 2, np.nan])


def test_it_is_lazy_and_shares_the_centres(remote):
    scene, fetched = remote
    distances = scene.knn_distances()
    assert not fetched()
    dask.compute(distances, scene.means.sum())
    assert set(fetched().values()) == {1}


def test_beyond_one_group_the_centres_are_loaded_again(remote, monkeypatch):
    monkeypatch.setattr(groups, "GROUP_ROWS", 300)
    scene, fetched = remote
    scene.knn_distances().compute()
    assert set(fetched().values()) == {2}


def test_an_empty_scene(scene):
    assert scene[:0].knn_distances().compute().shape == (0,)


@pytest.mark.parametrize("k", [0, -1, 2.5, True, "8", 1000])
def test_a_bad_k_is_refused(scene, k):
    with pytest.raises(sogstream.OptionError):
        scene.knn_distances(k)
