"""Stores in a spatial order: the same splats, plain Zarr, and small reads for small boxes."""

import shutil
from collections import Counter
from typing import NamedTuple

import dask
import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr

import sogstream
from sogstream.formats.zarr import spatial
from sogstream.ops import ordering
from tests.support import command
from tests.support.centres import assert_equal_fields, boxes_of, clustered, inside, scene_at
from tests.support.kinds import rows_of
from tests.support.server import Server
from tests.support.stores import LAYOUTS, tree
from tests.support.synthetic import write_streamed

FIELDS = ["means", "opacities", "sh0"]


class Written(NamedTuple):
    path: object
    layout: str
    values: dict  # in the store's order


def with_ids(scene):
    return scene.select([*scene.fields, "splat_id"])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Unordered clusters with strays, in parts that end inside chunks."""
    rng = np.random.default_rng(0)
    parts = [
        scene_at(clustered(count, rng) + np.array([12 * n, 0, 0]), version=1 + n % 2, seed=n)
        for n, count in enumerate([110_001, 700, 60_000])
    ]
    return with_ids(sogstream.open(write_streamed(tmp_path_factory.mktemp("sog"), [parts])))


@pytest.fixture(scope="module", params=LAYOUTS)
def written(request, source, tmp_path_factory):
    path = tmp_path_factory.mktemp("spatial") / "a.zarr"
    source.to_zarr(path, spatial=True, **LAYOUTS[request.param])
    return Written(path, request.param, sogstream.open(path).read())


@pytest.fixture
def server(written):
    with Server(written.path.parent) as server:
        yield server


def some_boxes(written, count):
    return boxes_of(written.values["means"], 1000, count, np.random.default_rng(1))


def assert_crop(store, written, box):
    values = {name: written.values[name] for name in FIELDS}
    expected = rows_of(values, inside(values["means"], *box))
    assert_equal_fields(store.crop(*box).read(FIELDS), expected)


def test_splat_id_undoes_the_order(source, written):
    order = np.argsort(written.values["splat_id"])
    assert (np.diff(order) < 0).any()
    assert_equal_fields(rows_of(written.values, order), source.read())
    assert not sogstream.validate(written.path, deep=True)


@pytest.mark.parametrize("layout", ["float", "packed"])
def test_every_kind_of_scene(case, layout, monkeypatch, tmp_path):
    monkeypatch.setattr(spatial, "_MOST_JOINED_ROWS", 200)  # so that one part counts as large
    if layout == "packed" and case.source and case.source.name == "float.zarr":
        layout = "compressed"  # a float store has no codes to pack
    scene = case.scene.assign(row=np.arange(len(case.scene)))
    scene.to_zarr(tmp_path / "a.zarr", spatial=True, **LAYOUTS[layout])
    found = sogstream.open(tmp_path / "a.zarr").read()
    assert_equal_fields(rows_of(found, np.argsort(found["row"])), scene.read())


def test_other_readers_read_it(written):
    group, dataset = zarr.open_group(written.path, mode="r"), xr.open_zarr(written.path)
    names = ["splat_id"] if written.layout == "packed" else ["means", "opacities", "splat_id"]
    expected = {name: written.values[name] for name in names}
    assert_equal_fields({name: group[name][:] for name in names}, expected)
    assert_equal_fields({name: dataset[name].values for name in names}, expected)
    for name in group.attrs["sogstream_arrays"]:
        files = {"driver": "file", "path": str(written.path / name)}
        array = tensorstore.open({"driver": "zarr3", "kvstore": files}, read=True).result()
        np.testing.assert_array_equal(array.read().result(), group[name][:], name)


def test_small_chunks_lie_in_as_few_files_as_a_plain_stores(source, written, tmp_path):
    array = zarr.open_group(written.path, mode="r")["splat_id"]
    assert array.chunks[0] <= 4096 < array.shards[0]
    source.to_zarr(tmp_path / "plain.zarr", **LAYOUTS[written.layout])
    assert len(tree(written.path)) <= len(tree(tmp_path / "plain.zarr"))


def test_slices_and_masks(written):
    store = sogstream.open(written.path)
    mask = np.random.default_rng(0).random(len(store)) < 1e-4
    for rows in np.s_[4000:9000], np.s_[::-9001], np.s_[-1:], np.s_[5:5], mask:
        assert_equal_fields(store[rows].read(), rows_of(written.values, rows))


def test_a_small_box_fetches_a_small_part_in_few_requests(written, server):
    fetched = []
    for box in some_boxes(written, 5):
        store = sogstream.open(server.url("a.zarr"))
        server.reset()
        with dask.config.set({"sogstream.cache-size": 0}):
            assert_crop(store, written, box)
        fetched.append(server.bytes_sent)
    # Without the cache, the crop and the read each fetch the centres.
    assert np.mean(fetched) < 12 * 1000 * (12 + 28)


def test_nothing_is_fetched_twice(written, server):
    store, boxes = sogstream.open(server.url("a.zarr")), some_boxes(written, 8)
    for box in boxes:
        assert_crop(store, written, box)
    sent = Counter()
    for request in server.requests:
        sent[request.path] += request.bytes_sent
    for path, count in sent.items():
        assert count <= (server.folder / path).stat().st_size, path
    server.reset()
    for box in boxes:
        assert_crop(store, written, box)
    assert not server.requests


def test_neighbouring_chunks_are_one_request(written, server):
    store = sogstream.open(server.url("a.zarr"))
    server.reset()
    store[5000:30_000].read(["splat_id"])
    assert len(server.requests) <= 2  # the shard's index, and the chunks


def test_a_whole_field_is_one_request_a_shard(written, server):
    store = sogstream.open(server.url("a.zarr"))
    server.reset()
    store.read(["splat_id"])
    first = [request.range for request in server.requests if request.path.endswith("/c/0")]
    assert first == [None]


@pytest.mark.parametrize("switches", [{"ranges": False}, {"suffix_ranges": False}], ids=str)
def test_a_server_without_ranges(written, switches):
    with Server(written.path.parent, **switches) as server:
        store = sogstream.open(server.url("a.zarr"))
        for box in some_boxes(written, 2):
            assert_crop(store, written, box)
        files = {server.folder / request.path for request in server.requests}
        assert server.bytes_sent <= 2 * sum(file.stat().st_size for file in files if file.is_file())


@pytest.mark.parametrize("damage", ["flipped", "index", "cut", "missing", "swapped"])
def test_damage_to_a_shard_is_an_error(written, damage, tmp_path):
    path = shutil.copytree(written.path, tmp_path / "a.zarr")
    shard = path / "splat_id" / "c" / "0"
    data = bytearray(shard.read_bytes())
    if damage == "missing":
        shard.unlink()
    elif damage == "swapped":
        shutil.copy(shard.with_name("1"), shard)
    else:
        data[1000 if damage == "flipped" else 3] ^= damage != "cut"
        shard.write_bytes(data[:-500] if damage == "cut" else data)
    with pytest.raises(sogstream.SogError, match="splat_id"):
        sogstream.open(path).read(["splat_id"])
    if damage not in ("index", "cut"):  # which the first chunk may do without
        with pytest.raises(sogstream.SogError, match="splat_id"):
            sogstream.open(path)[:10].read(["splat_id"])


def test_the_order_depends_on_neither_fields_nor_steps(source, written, monkeypatch, tmp_path):
    monkeypatch.setattr(ordering, "STEP", 7000)
    source.select(["splat_id"]).to_zarr(tmp_path / "a.zarr", spatial=True)
    found = sogstream.open(tmp_path / "a.zarr").read()
    assert_equal_fields(found, {"splat_id": written.values["splat_id"]})


def test_centres_that_are_not_finite_hide_no_others(tmp_path):
    means = clustered(10_000, np.random.default_rng(2))
    means[::50, 0], means[7, 1] = np.nan, np.inf
    sogstream.from_arrays({"means": means}).to_zarr(tmp_path / "a.zarr", spatial=True)
    store, box = sogstream.open(tmp_path / "a.zarr"), ((-3, -3, -3), (3, 3, 3))
    assert (len(store), len(store.crop(*box))) == (10_000, inside(means, *box).sum())


def test_the_command_writes_one_and_the_store_says_so(index, tmp_path):
    result = command.run("convert", index, tmp_path / "a.zarr", "--spatial")
    assert result.returncode == 0, result.stderr
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    assert group["means"].shards and group.attrs["sogstream_reordered"] is True
