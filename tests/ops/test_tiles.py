"""Tiles share no splat, and cost one pass over the centres."""

import numpy as np
import pytest

import sogstream
from tests.support.centres import assert_equal_fields
from tests.support.kinds import rows_of


@pytest.mark.parametrize("size", [1.5, (4, np.inf, 0.7), np.inf])
def test_each_splat_is_in_the_tile_of_its_cell(case, size):
    values = case.scene.read(["means", "opacities"])
    cells = np.floor(values["means"].astype(np.float64) / size).astype(int)
    tiles = case.scene.tiles(size)
    assert list(tiles) == sorted(set(map(tuple, cells.tolist())))
    assert {type(number) for key in tiles for number in key} == {int}
    for key, tile in tiles.items():
        assert tile.fields == case.scene.fields
        assert_equal_fields(tile.read(list(values)), rows_of(values, (cells == key).all(axis=1)))


def test_a_centre_on_an_edge_is_in_one_tile():
    means = np.array([[-1, 0, 0], [-0.0, 0, 0], [1, 0, 0], [0.5, 0, 0], [1e30, 0, 0]])
    tiles = sogstream.from_arrays({"means": means}, chunks=2).tiles(1)
    found = {key[0]: tile.splat_id.compute().tolist() for key, tile in tiles.items()}
    assert found == {-1: [0], 0: [1, 3], 1: [2], int(np.float32(1e30)): [4]}


def test_many_tiles_take_one_pass(remote):
    scene, fetched = remote
    tiles = scene.tiles(0.5)
    assert len(tiles) > 64 and sum(map(len, tiles.values())) == 1000
    images = fetched()
    assert set(images.values()) == {1} and all("means" in path for path in images)


def test_an_empty_scene_has_none(scene):
    assert scene[:0].tiles(1) == {}


def test_a_centre_that_is_not_finite_is_refused():
    with pytest.raises(sogstream.SogError, match="finite"):
        sogstream.from_arrays({"means": np.array([[0, 0, 0], [np.nan, 0, 0]])}).tiles(1)


@pytest.mark.parametrize("size", [0, -1, np.nan, (1, 2), "wide", None])
def test_a_bad_size_is_refused(scene, size):
    with pytest.raises(sogstream.OptionError, match="size"):
        scene.tiles(size)
