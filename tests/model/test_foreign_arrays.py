"""Arrays that did not come from a scene: other names for the rows, and other units."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sogstream
from tests.support.synthetic import make_scene

COUNT = 200


@pytest.fixture(scope="module")
def scene():
    return sogstream.open(make_scene(COUNT).bundle_bytes())


@pytest.mark.parametrize("rows", [None, "point"])
def test_moved_rows_are_refused_whatever_their_dimension_is_called(scene, rows):
    column = pd.Series(np.arange(COUNT, dtype="f4")).rename_axis(rows).to_xarray()
    assert np.array_equal(scene.assign(rank=column).read("rank")["rank"], column)
    with pytest.raises(sogstream.OptionError, match="may have moved"):
        scene.assign(rank=column.sortby(-column))


def test_the_variables_of_one_dataset_may_be_in_any_order(scene):
    arrays = scene.read()
    dataset = xr.Dataset(
        {name: (("point", name + "_part")[: one.ndim], one) for name, one in arrays.items()},
        {"point": np.arange(COUNT)[::-1]},
    )
    made = sogstream.from_arrays(dict(dataset))
    assert np.array_equal(made.read("means")["means"], arrays["means"])


@pytest.mark.parametrize("axes", [[0, 1, 2], [0, 2, 1]])
def test_degrees_are_refused_beside_heights_in_metres(scene, axes):
    places = np.random.default_rng(0).random((COUNT, 3)) * [1e-4, 1e-4, 10] + [11.5, 48.1, 520]
    with pytest.raises(sogstream.OptionError, match="subtract an origin"):
        scene.assign(means=places[:, axes])


def test_a_flat_scene_above_the_origin_is_taken(scene):
    floor = np.random.default_rng(0).random((COUNT, 3)) * [10, 10, 1e-9] + [0, 0, 520]
    assert np.allclose(scene.assign(means=floor).read("means")["means"], floor)
