"""Distances between two scenes equal SciPy's, however the search is cut."""

import time

import numpy as np
import pytest
from scipy.spatial import KDTree

import sogstream
from sogstream.ops.neighbours import graph, groups
from tests.support.centres import clustered
from tests.support.places import places_of


def scene_of(centres, **options):
    return sogstream.from_arrays({"means": np.float32(centres)}, **options)


def assert_exact(scene, other):
    found = scene.distances_to(other)
    assert found.dtype == np.float32 and found.chunks == scene.means.chunks[:1]
    expected = KDTree(places_of(other)).query(places_of(scene))[0]
    np.testing.assert_allclose(found.compute(), expected, rtol=2e-7, atol=2e-9)


SHAPES = {
    "mixed": lambda centres: centres,
    "barely overlapping": lambda centres: centres + np.array([7, 0, 0]),
    "far apart": lambda centres: centres + 1e4,
    "on a grid": np.round,
    "all at one place": np.zeros_like,
    "one splat": lambda centres: centres[:1],
    "vast": lambda centres: centres * 1e30,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_cut", [False, True])
def test_distances_are_exact_both_ways(shape, is_cut, monkeypatch):
    if is_cut:
        monkeypatch.setattr(graph, "CELL_ROWS", 700)
        monkeypatch.setattr(groups, "GROUP_ROWS", 2000)
    centres = clustered(9000, np.random.default_rng(0), strays=0.02)
    first, second = (
        scene_of(c, chunks=900) for c in (centres[:5000], SHAPES[shape](centres[5000:]))
    )
    assert_exact(first, second)
    assert_exact(second, first)


def test_places_are_compared_without_rounding():
    centres = np.random.default_rng(0).uniform(0, 1, (2, 500, 3))
    first = scene_of(centres[0]).with_info(up="z", origin=(500_000.123, 5e6, 30))
    second = scene_of(centres[1] + (9000, 0, 0)).with_info(up="-y", origin=(491_000, 5e6, 31))
    assert_exact(first, second)
    with pytest.raises(sogstream.FormatError, match="no place"):
        first.distances_to(scene_of(centres[1]))
    with pytest.raises(sogstream.OptionError, match="expected a Scene"):
        first.distances_to("second.ply")


def test_invalid_splats_and_empty_scenes():
    means, opacities = np.outer([0, 1, 5, np.nan], [1, 0, 0]), np.array([1, np.nan, 1, 1])
    line, point = (
        sogstream.from_arrays({"means": means, "opacities": opacities}),
        scene_of([[2, 0, 0]]),
    )
    np.testing.assert_array_equal(line.distances_to(point), [2, np.nan, 3, np.nan])
    np.testing.assert_array_equal(point.distances_to(line), [2])
    for nothing in line[:0], line[3:]:
        np.testing.assert_array_equal(line.distances_to(nothing), [np.inf, np.nan] * 2)
    assert line[:0].distances_to(line).compute().shape == (0,)


def test_walls_that_face_each_other_from_afar_are_not_slow():
    """A k-d tree alone would compare nearly every pair."""
    walls = np.random.default_rng(0).uniform(0, (5, 5, 0.05), (2, 100_000, 3))
    started = time.process_time()
    found = scene_of(walls[0]).distances_to(scene_of(walls[1] + (0, 0, 1000))).compute()
    assert time.process_time() - started < 3
    np.testing.assert_allclose(found, 1000 - walls[0, :, 2], atol=1e-3)
