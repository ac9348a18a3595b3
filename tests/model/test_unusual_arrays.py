"""Arrays and ids that could pass for others."""

import dask.array as da
import numpy as np
import pytest

import sogstream
from tests.support.reference import assert_same
from tests.support.synthetic import make_scene


@pytest.fixture(scope="module")
def scene():
    return sogstream.open(make_scene(100, bands=1).bundle_bytes())


@pytest.mark.parametrize(
    "fields", [["means", "log_scales", "covariances"], ["covariances", "quats"], ["colors", "sh0"]]
)
def test_derived_fields_come_back_from_xarray_as_they_were(scene, fields):
    back = sogstream.from_arrays(scene.select(fields).to_xarray())
    assert_same(back.read(fields), scene.read(fields))


def test_a_derived_field_from_xarray_follows_a_later_assignment(scene):
    back = sogstream.from_arrays(scene.select(["sh0", "colors"]).to_xarray())
    assert (back.assign(sh0=np.zeros((100, 3))).read("colors")["colors"] == 0.5).all()


def test_dimensions_and_labels_say_what_a_value_is(scene):
    shuffled = scene.to_xarray().transpose("rgb", "sh", ...).isel(wxyz=[1, 2, 3, 0])
    assert_same(sogstream.from_arrays(shuffled).read(), scene.read())


@pytest.mark.parametrize(
    "spoil", [lambda block: block[:1], lambda block: np.ma.masked_less(block, 1)]
)
def test_blocks_that_are_not_what_their_array_says_are_refused(scene, spoil):
    spoilt = da.arange(100, chunks=50).map_blocks(spoil, meta=np.empty(0, int))
    with pytest.raises(sogstream.OptionError, match="label"):
        scene.assign(label=spoilt).read("label")


def test_a_scene_without_ids_of_its_own_is_numbered_beside_one_with(scene, tmp_path):
    scene[50:53].select(["means", "splat_id"]).to_zarr(tmp_path / "a.zarr")
    both = sogstream.open_many([tmp_path / "a.zarr", scene[:3]])
    assert both.read("splat_id")["splat_id"].tolist() == [50, 51, 52, 3, 4, 5]


def test_assigned_scene_ids_stay_apart_through_a_store(scene, tmp_path):
    scene.assign(scene_id=np.arange(100, dtype="u4") % 3).to_zarr(tmp_path / "a.zarr")
    both = sogstream.open_many([tmp_path / "a.zarr", scene])
    assert np.bincount(both.read("scene_id")["scene_id"]).tolist() == [34, 33, 33, 100]


def test_scenes_whose_columns_collide_are_not_joined(scene):
    with pytest.raises(sogstream.FormatError, match="a_0"):
        sogstream.open_many([scene.assign(a=np.ones((100, 2))), scene.assign(a_0=np.ones(100))])


def test_a_store_without_its_assigned_centres_has_their_bounds(scene, tmp_path):
    moved = scene.assign(means=scene.means + 100)
    moved.select("opacities").to_zarr(tmp_path / "a.zarr")
    assert sogstream.open(tmp_path / "a.zarr").info.bounds == moved.info.bounds


@pytest.mark.parametrize("edited", ["opacities", "opacity_logits"])
def test_a_derived_field_that_disagrees_with_its_stored_one_is_refused(scene, edited, tmp_path):
    dataset = scene.select(["opacities", "opacity_logits"]).to_xarray()
    dataset[edited].data = dataset[edited].data / 2
    with pytest.raises(sogstream.OptionError, match="opacity_logits does not follow"):
        sogstream.from_arrays(dataset).to_ply(tmp_path / "a.ply")


def test_a_datasets_coordinates_and_transposed_variables_become_fields(scene):
    square = np.arange(100 * 100).reshape(100, 100)
    dataset = scene.to_xarray().assign(near=(("k", "splat"), square))
    made = sogstream.from_arrays(dataset.assign_coords(label=("splat", np.arange(100))))
    assert_same(made.read(["near", "label"]), {"near": square.T, "label": np.arange(100)})


def test_a_sorted_pandas_column_is_refused(scene):
    table = scene.to_dataframe().compute().sort_values("x")
    assert len(sogstream.from_arrays({"a": table.x, "b": table.y})) == 100
    for use in (
        lambda: scene.assign(a=table.x),
        lambda: scene[table.x > 0],
        lambda: sogstream.from_arrays({"means": scene.means, "a": table.x}),
    ):
        with pytest.raises(sogstream.OptionError, match="sort_index"):
            use()
    found = scene.assign(a=table.x.sort_index()).read(["a", "means"])
    assert (found["a"] == found["means"][:, 0]).all()


def test_a_field_that_was_selected_away_does_not_collide(scene):
    both = [scene.assign(a=np.ones(100, kind)).select("means") for kind in ("u1", "f8")]
    assert sogstream.open_many(both).fields == ("means", "scene_id")
