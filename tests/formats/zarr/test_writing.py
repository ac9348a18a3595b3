"""Every kind of scene, to every kind of destination, and back."""

import json
import pickle

import dask
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.callbacks import Callback
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

import sogstream
from sogstream.engine import blocks
from tests.support import oracle
from tests.support.assets import SINGLE
from tests.support.server import Server
from tests.support.stores import LAYOUTS, assert_same_scene, assert_same_values, tree
from tests.support.synthetic import label_texels, make_scene

DERIVED = ["scales", "opacity_logits", "colors", "covariances"]
SELECTIONS = {
    "all": lambda scene: scene,
    "slice": lambda scene: scene[100:240],
    "backwards": lambda scene: scene[::-3],
    "one splat": lambda scene: scene[133:134],
    "mask": lambda scene: scene[scene.opacities > 0.5],
    "crop": lambda scene: scene.crop((0, -0.5, -9), (6, 9, 9)),
    "empty": lambda scene: scene[:0],
    "derived": lambda scene: scene.select(DERIVED),
    "blind only": lambda scene: scene.select("label"),
    "harmonics only": lambda scene: scene.select("shN"),
    "no bands": lambda scene: scene.select(sh_bands=0),
    "cut bands": lambda scene: scene.select(sh_bands=1),
    "padded bands": lambda scene: scene.select(sh_bands=4),
    "cut, then padded": lambda scene: scene.select(sh_bands=1).select(sh_bands=3),
    "padded from none": lambda scene: scene[130:137].select(sh_bands=1),
}


@pytest.mark.parametrize("packed", [False, True], ids=["float", "packed"])
@pytest.mark.parametrize("name", SINGLE)
def test_fixtures_come_back(name, packed, tmp_path):
    scene = sogstream.open(SINGLE[name], chunks=1000)
    scene.to_zarr(tmp_path / "a.zarr", packed=packed)
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), scene)


@pytest.mark.parametrize("packed", [False, True], ids=["float", "packed"])
@pytest.mark.parametrize("choose", SELECTIONS.values(), ids=SELECTIONS)
def test_selections_come_back_from_a_scene_and_from_its_store(mixed, choose, packed, tmp_path):
    mixed.to_zarr(tmp_path / "whole.zarr", packed=packed)
    for number, source in enumerate([mixed, sogstream.open(tmp_path / "whole.zarr", chunks=90)]):
        choose(source).to_zarr(tmp_path / f"{number}.zarr", packed=packed)
        assert_same_scene(sogstream.open(tmp_path / f"{number}.zarr"), choose(mixed))


def test_a_store_serves_every_reader(mixed, layout, tmp_path):
    mixed.to_zarr(tmp_path / "a.zarr", **layout)
    store = pickle.loads(pickle.dumps(sogstream.open(tmp_path / "a.zarr", chunks=25)))
    names = [*mixed.fields, *DERIVED]
    expected = mixed.read(names)
    assert_same_values(store.read(names), expected)
    arrays = dask.compute(*(store[name] for name in names))
    assert_same_values(dict(zip(names, arrays, strict=True)), expected)
    assert max(store.means.chunks[0]) == 25
    blocks = [block["shN"] for block in store.iter_chunks("shN")]
    np.testing.assert_array_equal(np.concatenate(blocks), expected["shN"])
    store.to_ply(tmp_path / "store.ply")
    mixed.to_ply(tmp_path / "scene.ply")
    assert (tmp_path / "store.ply").read_bytes() == (tmp_path / "scene.ply").read_bytes()


def test_scenes_and_stores_join_and_pack(mixed, tmp_path):
    mixed.to_zarr(tmp_path / "a.zarr", packed=True)
    many = sogstream.open_many([SINGLE["v3-sh4"], tmp_path / "a.zarr", SINGLE["v2-sh0"]])
    many.to_zarr(tmp_path / "many.zarr", packed=True, compress=True)
    assert "scene_id" in many.fields
    assert_same_scene(sogstream.open(tmp_path / "many.zarr"), many)


def test_packing_keeps_labels_past_the_palette_and_bad_rotations(tmp_path):
    odd = make_scene(6, version=3, bands=1, palette=64)
    odd.meta["shN"]["count"] = 70_000
    odd.texels("shN_labels.webp")[:] = label_texels([0, 63, 64, 65_537, 70_000, 2**24 - 1])
    untagged = make_scene(6, bands=2, palette=200)
    untagged.texels("quats.webp")[:3, 3] = 7
    sogstream.open_many([odd.bundle_bytes(), untagged.bundle_bytes()]).to_zarr(
        tmp_path / "a.zarr", packed=True
    )
    store = sogstream.open(tmp_path / "a.zarr")
    np.testing.assert_array_equal(store[:6].shN[:, :3], oracle.decode(odd)["shN"])
    np.testing.assert_allclose(store[6:].quats, oracle.decode(untagged)["quats"], atol=1e-6)


def test_floats_cannot_be_packed(mixed, tmp_path):
    mixed.to_zarr(tmp_path / "a.zarr")
    with pytest.raises(sogstream.OptionError, match="holds floats"):
        sogstream.open(tmp_path / "a.zarr").to_zarr(tmp_path / "b.zarr", packed=True)
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


@pytest.mark.parametrize(("options", "most"), [({}, 238), ({"packed": True}, 24)])
def test_bytes_a_splat(options, most, tmp_path):
    scene = sogstream.open(make_scene(20_001, bands=3).bundle_bytes(), chunks=10_000)
    scene.to_zarr(tmp_path / "a.zarr", **options)
    assert sum(len(data or b"") for data in tree(tmp_path).values()) <= most * len(scene)


@pytest.mark.parametrize("name", ["float", "compressed"])
@pytest.mark.parametrize("over_http", [False, True], ids=["path", "http"])
def test_zarr_and_xarray_read_it(mixed, name, over_http, tmp_path):
    scene = mixed.select([*mixed.fields, "covariances"])
    scene.to_zarr(tmp_path / "a.zarr", **LAYOUTS[name])
    expected = scene.read()
    with Server(tmp_path, ranges=False) as server:
        address = server.url("a.zarr") if over_http else tmp_path / "a.zarr"
        group, dataset = zarr.open_group(address, mode="r"), xr.open_zarr(address)
        assert sorted(group.array_keys()) == sorted(dataset.data_vars) == sorted(expected)
        assert_same_values({name: group[name][:] for name in expected}, expected)
        assert_same_values({name: dataset[name].values for name in expected}, expected)
    assert dataset.sizes == {"splat": 300, "xyz": 3, "xyz2": 3, "wxyz": 4, "rgb": 3, "sh": 8}
    assert group["means"].chunks == (60, 3)
    assert group.attrs["sogstream_format"] == 2
    assert group.attrs["extras"] == mixed.info.extras


@pytest.mark.parametrize("rows", [0, 300])
def test_zarr_reads_every_array_without_the_consolidated_metadata(mixed, layout, rows, tmp_path):
    mixed[:rows].to_zarr(tmp_path / "a.zarr", **layout)
    group = zarr.open_group(tmp_path / "a.zarr", mode="r", use_consolidated=False)
    arrays = {path: group[path][:] for path in group.attrs["sogstream_arrays"]}
    assert len(arrays["label"]) == rows
    assert xr.open_zarr(tmp_path / "a.zarr").sizes["splat"] == rows
    means = mixed[:rows].read("means")["means"].reshape(-1, 60, 3)
    boxes = np.stack([means.min(axis=1), means.max(axis=1)], axis=1)
    np.testing.assert_array_equal(arrays["block-bounds/boxes"], boxes)


def test_odd_extras_survive_in_strict_json(tmp_path):
    extras = {"nan": float("nan"), "big": 2**80, "text": "\ud800\n", "list": [float("-inf")]}
    source = make_scene(5, version=3, extras=extras, comments=["\ud800"])
    scene = sogstream.open(source.bundle_bytes())
    scene.to_zarr(tmp_path / "a.zarr")
    json.loads((tmp_path / "a.zarr/zarr.json").read_bytes(), parse_constant=pytest.fail)
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), scene)


DESTINATIONS = {
    "odd path": lambda folder, s3: folder / "new folder" / "é [1] 100%",
    "file URL": lambda folder, s3: f"file://{folder}/a.zarr/",
    "memory URL": lambda folder, s3: f"memory://{folder.name}/a[0].zarr",
    "S3 URL": lambda folder, s3: s3.url(f"{folder.name}/a[0].zarr/"),
    "MemoryStore": lambda folder, s3: MemoryStore(),
    "LocalStore": lambda folder, s3: LocalStore(folder / "a.zarr"),
    "FsspecStore on disk": lambda folder, s3: FsspecStore.from_url(f"file://{folder}/a.zarr"),
    "FsspecStore on S3": lambda folder, s3: FsspecStore.from_url(
        s3.url(f"{folder.name}/a.zarr"), s3.storage_options
    ),
}


@pytest.mark.parametrize("make", DESTINATIONS.values(), ids=DESTINATIONS)
def test_destinations_are_written_guarded_and_overwritten(mixed, make, s3, tmp_path):
    store, first = make(tmp_path, s3), mixed[:100].select(["means", "label"])
    options = {"storage_options": s3.storage_options} if str(store).startswith("s3:") else {}
    first.to_zarr(store, **options)
    with pytest.raises(FileExistsError, match="pass overwrite"):
        first.to_zarr(store, **options)
    assert_same_scene(sogstream.open(store, **options), first)
    second = mixed[:50].select("quats")
    second.to_zarr(store, overwrite=True, **options)
    assert_same_scene(sogstream.open(store, **options), second)
    assert not [key for key in tree(tmp_path) if "sogstream" in key or "means" in key]


@pytest.mark.parametrize("kind", ["odd path", "memory URL", "MemoryStore"])
def test_chunks_of_many_slices_come_back(mixed, layout, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_SLICE_BYTES", 64)
    store = DESTINATIONS[kind](tmp_path, None)
    mixed.to_zarr(store, **layout)
    assert_same_scene(sogstream.open(store), mixed)
    box = (0, -0.5, -9), (6, 9, 9)
    assert_same_scene(sogstream.open(store).crop(*box), mixed.crop(*box))


def test_a_graph_holds_a_bit_for_each_row_of_a_mask(tmp_path):
    scene = sogstream.open(make_scene(200_000, bands=0).bundle_bytes())
    sizes = []

    def get(graph, keys):
        sizes.append(len(pickle.dumps(graph)))
        return dask.get(graph, keys)

    with dask.config.set(scheduler=get):
        scene.to_zarr(tmp_path / "all.zarr")
        scene[np.arange(len(scene)) % 9 > 0].to_zarr(tmp_path / "most.zarr")
    assert len(scene) / 16 < sizes[1] - sizes[0] < len(scene) / 4


def test_a_zip_store(mixed, tmp_path):
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        mixed.to_zarr(store)
    assert_same_scene(sogstream.open(tmp_path / "a.zip"), mixed)
    with ZipStore(tmp_path / "a.zip", mode="r") as store:
        np.testing.assert_array_equal(zarr.open_group(store, mode="r")["shN"][:], mixed.shN)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: "http://127.0.0.1:1/a.zarr?token=secret", "HTTP is read-only"),
        (lambda folder: "nonesuch://a.zarr", "nonesuch"),
        (lambda folder: MemoryStore(read_only=True), "read-only"),
        (lambda folder: folder / "file", "is a file"),
        (lambda folder: folder / "file" / "a.zarr", "cannot be written"),
    ],
)
def test_bad_destinations(mixed, make, message, tmp_path):
    (tmp_path / "file").write_bytes(b"mine")
    with pytest.raises(sogstream.DestinationError, match=message) as caught:
        mixed.to_zarr(make(tmp_path), overwrite=True)
    assert "secret" not in str(caught.value)
    assert tree(tmp_path) == {"file": b"mine"}


@pytest.mark.parametrize("scheduler", ["sync", "processes"])
def test_the_scheduler_changes_no_byte(mixed, scheduler, tmp_path):
    mixed.to_zarr(tmp_path / "threads.zarr", packed=True)
    with dask.config.set(scheduler=scheduler, num_workers=1):
        mixed.to_zarr(tmp_path / "other.zarr", packed=True)
    assert tree(tmp_path / "other.zarr") == tree(tmp_path / "threads.zarr")


def test_the_chosen_scheduler_runs_the_graph(mixed, tmp_path):
    graphs = []

    def get(graph, keys, **_):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=get):
        mixed.to_zarr(tmp_path / "a.zarr")
    assert len(graphs) == 1
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), mixed)


def test_dask_callbacks_see_the_tasks(mixed, tmp_path):
    seen = []
    with Callback(pretask=lambda key, *_: seen.append(key[0].partition("-")[0])):
        mixed.to_zarr(tmp_path / "a.zarr", packed=True)
    assert {"write", "decode"} <= set(seen)
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), mixed)


def test_the_metadata_is_what_zarr_itself_writes(mixed, layout, tmp_path):
    mixed.to_zarr(tmp_path / "a.zarr", **layout)
    ours = zarr.open_group(tmp_path / "a.zarr", mode="r")
    theirs = zarr.create_group(tmp_path / "b.zarr", attributes=dict(ours.attrs))
    for path, array in ours.members(max_depth=None):
        if isinstance(array, zarr.Array):
            theirs.create_array(
                path,
                shape=array.shape,
                dtype=array.dtype,
                chunks=array.chunks,
                fill_value=array.fill_value,
                compressors=array.compressors,
                dimension_names=array.metadata.dimension_names,
                attributes=dict(array.attrs),
            )

    def documents(store):
        files = tree(tmp_path / store).items()
        found = {key: json.loads(text) for key, text in files if key.endswith("zarr.json")}
        found["zarr.json"].pop("consolidated_metadata", None)
        return found

    assert documents("a.zarr") == documents("b.zarr")


@pytest.mark.parametrize("name", ["MemoryStore", "memory URL"])
def test_a_store_in_memory_is_written_whatever_the_scheduler(mixed, name, tmp_path):
    store = DESTINATIONS[name](tmp_path, None)
    with dask.config.set(scheduler="processes", num_workers=1):
        mixed.to_zarr(store)
    assert_same_scene(sogstream.open(store), mixed)
    assert not [key for key in fsspec.filesystem("memory").find(tmp_path.name) if "unfin" in key]


def test_progress_rises_to_one(mixed, tmp_path):
    seen = []
    mixed.to_zarr(tmp_path / "a.zarr", progress=seen.append)
    assert seen == sorted(seen)
    assert 0 < seen[0] < 0.5
    assert seen[-1] == 1


@pytest.mark.parametrize(("name", "options"), [("a.zarr", {"packed": True}), ("a.sog", {})])
def test_codes_without_a_codebook_are_not_copied(name, options, tmp_path):
    flat = make_scene(20)
    flat.meta["scales"]["codebook"] = [None] * 256
    with pytest.raises(sogstream.FormatError, match="all null"):
        sogstream.convert(flat.bundle_bytes(), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
