"""A slice or a crop of a store reads only the chunks that it touches."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sogstream
from sogstream.formats.zarr.arrays import ArraySpec
from tests.support.server import Server
from tests.support.stores import LAYOUTS, assert_same_values, write_even_parts
from tests.support.synthetic import make_scene


@pytest.fixture(scope="module", params=["float", "packed"])
def row_of_chunks(request, tmp_path_factory):
    """Five chunks of 50 splats, 3 apart along x: the store, and its values."""
    folder = tmp_path_factory.mktemp("row")
    scene = sogstream.open(write_even_parts(folder / "sog", 5, 50, bands=1), chunks=50)
    scene.to_zarr(folder / "a.zarr", **LAYOUTS[request.param])
    return folder / "a.zarr", scene.read()


def chunks_asked(server):
    """The numbers of the chunks of rows, or of the palettes, that were asked for."""
    paths = [request.path for request in server.requests if "block-bounds" not in request.path]
    return [int(path.split("/c/")[1].partition("/")[0]) for path in paths if "/c/" in path]


@pytest.mark.parametrize(
    ("choose", "rows", "chunks"),
    [
        (lambda store: store[60:110], slice(60, 110), {1, 2}),
        (lambda store: store[::-200], slice(None, None, -200), {0, 4}),
        (lambda store: store[np.arange(250) // 10 == 15], slice(150, 160), {3}),
        (lambda store: store.crop((4.5, -2, -2), (10.5, 2, 2)), slice(100, 200), {2, 3}),
        (lambda store: store.crop((1.2, -2, -2), (1.8, 2, 2)), slice(0), set()),
    ],
    ids=["slice", "steps", "mask", "crop", "crop between chunks"],
)
def test_only_touched_chunks_are_fetched(row_of_chunks, choose, rows, chunks):
    path, values = row_of_chunks
    with Server(path.parent) as server:
        store = sogstream.open(server.url(path.name))
        assert len(server.requests) <= 4  # the root, and a packed store's three tables
        server.reset()
        found = choose(store).read()
    assert_same_values(found, {name: array[rows] for name, array in values.items()})
    assert set(chunks_asked(server)) == chunks
    assert len({request.path for request in server.requests}) == len(server.requests)


def test_one_field_costs_one_request_a_chunk(row_of_chunks):
    path, _ = row_of_chunks
    with Server(path.parent) as server:
        store = sogstream.open(server.url(path.name))
        server.reset()
        store.quats.sum().compute()
    assert sorted(chunks_asked(server)) == [0, 1, 2, 3, 4]


@given(corners=st.lists(st.integers(0, 249), min_size=2, max_size=4))
def test_crops_whose_faces_pass_through_centres(row_of_chunks, corners):
    path, values = row_of_chunks
    means = values["means"]
    low, high = means[corners].min(axis=0), means[corners].max(axis=0)
    inside = ((low <= means) & (means <= high)).all(axis=1)
    found = sogstream.open(path).crop(low, high).read(["means"])
    assert_same_values(found, {"means": means[inside]})


@pytest.mark.parametrize("route", ["read", "xarray"])
def test_a_local_chunk_is_loaded_once_however_many_parts_or_blocks_share_it(
    route, tmp_path, monkeypatch
):
    parts = [make_scene(20, seed=seed).bundle_bytes() for seed in range(5)]
    store, loads, decode = tmp_path / "a.zarr", [], ArraySpec.decode
    sogstream.open_many(parts).to_zarr(store, packed=route == "read")
    monkeypatch.setattr(ArraySpec, "decode", lambda *call: loads.append(call[2]) or decode(*call))
    if route == "read":
        sogstream.open(store).read()
    else:
        dataset = xr.open_dataset(store, engine="sogstream")
        for row in range(3):
            dataset.means[row].load()
    assert 0 < len(loads) == len(set(loads))
