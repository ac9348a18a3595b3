"""Scenes from other programs' arrays, and the round trip through xarray."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import sogstream
from tests.support.centres import assert_equal_fields, inside

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.mark.parametrize("lazy", [False, True])
def test_arrays_make_a_whole_scene(scene, lazy, tmp_path):
    values = scene.read()
    arrays = {name: da.from_array(a, 31 + len(name)) for name, a in values.items()}
    made = sogstream.from_arrays(arrays if lazy else values, model="antialiased", chunks=300)
    assert (len(made), made.fields) == (1000, scene.fields)
    assert (made.info.model, made.info.sh_bands) == ("antialiased", 1)
    assert max(made.means.chunks[0]) <= 300
    assert inside(values["means"], *made.info.bounds).all()
    assert_equal_fields(made.read(), values)
    np.testing.assert_allclose(made.scales.compute(), scene.scales.compute(), rtol=1e-6)
    box = (2.5, -1, -1), (6, 0, 1)
    assert_equal_fields(made.crop(*box).read(), scene.crop(*box).read())
    assert made.preview(size=32).size == scene.preview(size=32).size
    made.to_zarr(tmp_path / "a.zarr")
    assert_equal_fields(sogstream.open(tmp_path / "a.zarr").read(), values)


def test_a_ply_file_is_that_of_the_scene(scene, tmp_path):
    scene.to_ply(tmp_path / "a.ply")
    sogstream.from_arrays(scene.read()).to_ply(tmp_path / "b.ply")
    first, second = (path.read_bytes().partition(b"end_header")[2] for path in tmp_path.iterdir())
    np.testing.assert_allclose(*(np.frombuffer(b[1:], "f4") for b in (first, second)), atol=0.02)


def test_it_is_lazy(remote):
    scene, fetched = remote
    made = sogstream.from_arrays({"means": scene.means, "solid": scene.opacities > 0.5})
    assert len(made[10:]) == 990
    assert not fetched()


def test_some_fields_are_enough():
    made = sogstream.from_arrays({"means": np.arange(12).reshape(4, 3)})
    assert made.means.compute().dtype == np.float32
    with pytest.raises(sogstream.FieldError, match="quats"):
        made["quats"]


def test_no_rows(tmp_path):
    sogstream.from_arrays({"means": np.empty((0, 3))}).to_zarr(tmp_path / "a.zarr", spatial=True)
    assert sogstream.open(tmp_path / "a.zarr").read()["means"].shape == (0, 3)


def test_a_round_trip_through_xarray(scene, tmp_path):
    scene.to_zarr(tmp_path / "a.zarr")
    dataset = xr.open_zarr(tmp_path / "a.zarr")
    dataset["height"] = -dataset.means[:, 1]
    sogstream.from_arrays(dataset).to_zarr(tmp_path / "b.zarr")
    values = scene.read()
    found = sogstream.open(tmp_path / "b.zarr").read()
    assert_equal_fields(found, values | {"height": -values["means"][:, 1]})


def test_a_scenes_own_dataset_comes_back(scene):
    assert_equal_fields(sogstream.from_arrays(scene.to_xarray()).read(), scene.read())


def test_a_dataset_with_derived_fields_comes_back(scene):
    chosen = scene.select(["means", "colors", "splat_id"])[::3]
    assert_equal_fields(sogstream.from_arrays(chosen.to_xarray()).read(), chosen.read())


@pytest.mark.parametrize("reader", ["zarr", "xarray", "memmap"])
def test_arrays_in_files_are_read_only_when_needed(reader, tmp_path):
    if reader == "memmap":
        file = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (100,))
        arrays = {"gap": np.load(tmp_path / "a.npy", mmap_mode="r")}
    else:
        group = zarr.create_group(tmp_path)
        file = group.create_array("gap", shape=100, chunks=30, dtype="f4", dimension_names=["row"])
        unchunked = xr.open_zarr(tmp_path, chunks=None, consolidated=False)
        arrays = {"gap": file} if reader == "zarr" else unchunked
    made = sogstream.from_arrays(arrays)
    file[:] = np.arange(100)
    assert_equal_fields(made.read(), {"gap": np.arange(100, dtype="f4")})


def test_an_array_in_memory_is_taken_as_it_was():
    values = np.zeros(10)
    made = sogstream.from_arrays({"gap": values})
    values += 1
    assert not made.read()["gap"].any()


def test_a_copy_by_another_program_says_how_to_open_it(scene, tmp_path):
    scene.to_zarr(tmp_path / "a.zarr")
    dataset = xr.open_zarr(tmp_path / "a.zarr")
    dataset.assign(height=-dataset.means[:, 1]).to_zarr(tmp_path / "b.zarr")
    with pytest.raises(sogstream.SogError, match=r"from_arrays\(xarray.open_zarr\("):
        sogstream.open(tmp_path / "b.zarr").read()
    assert "height" in sogstream.from_arrays(xr.open_zarr(tmp_path / "b.zarr")).fields


def test_an_extended_store_says_how_to_get_its_arrays(scene, tmp_path):
    scene.to_zarr(tmp_path / "a.zarr")
    dataset = xr.open_zarr(tmp_path / "a.zarr")
    added = xr.Dataset({"height": -dataset.means[:, 1]}, attrs=dataset.attrs)
    added.to_zarr(tmp_path / "a.zarr", mode="a")
    with pytest.warns(UserWarning, match=r"height.*from_arrays\(xarray.open_zarr\("):
        assert sogstream.open(tmp_path / "a.zarr").fields == scene.fields


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({}, {}),
        ({"means": np.zeros((4, 3)), "opacities": np.zeros(5)}, {}),
        ({"means": np.zeros((4, 2))}, {}),
        ({"shN": np.zeros((4, 5, 3))}, {}),
        ({"means": np.zeros((4, 3))}, {"model": "other"}),
        ({"means": np.zeros((4, 3))}, {"chunks": 0}),
    ],
)
def test_refusals(arrays, options):
    with pytest.raises(sogstream.OptionError):
        sogstream.from_arrays(arrays, **options)
