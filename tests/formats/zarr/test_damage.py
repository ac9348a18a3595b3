"""A damaged or edited store is a SogError: never zeros, and never another exception."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.support.server import Server
from tests.support.stores import LAYOUTS, assert_same_scene

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": lambda path: path.write_bytes(
        bytes([(data := path.read_bytes())[0] ^ 1]) + data[1:]
    ),
}


@pytest.fixture(scope="module")
def originals(mixed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name, options in LAYOUTS.items():
        mixed[90:200].to_zarr(folder / name, **options)
    return folder


@pytest.fixture
def copy(originals, tmp_path):
    return lambda name: shutil.copytree(originals / name, tmp_path / "a.zarr")


def use(address):
    scene = sogstream.open(address)
    scene.crop((0.5, -9, -9), (99, 9, 9))
    return scene.read()


def edit_root(store, change):
    root = json.loads((store / "zarr.json").read_text())
    change(root)
    (store / "zarr.json").write_text(json.dumps(root))


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_last_chunk_of_each_array(copy, name, damage):
    store = copy(name)
    for array in json.loads((store / "zarr.json").read_text())["attributes"]["sogstream_arrays"]:
        chunk = max(path for path in (store / array / "c").rglob("*") if path.is_file())
        whole = chunk.read_bytes()
        damage(chunk)
        with pytest.raises(sogstream.SogError, match=f"{array}/c/"):
            use(store)
        chunk.write_bytes(whole)


@pytest.mark.parametrize("where", ["http", "s3"])
def test_a_missing_remote_chunk(copy, where, s3, tmp_path):
    store = copy("float")
    (store / "opacities/c/1").unlink()
    with Server(tmp_path) as server:
        if where == "s3":
            for key in "zarr.json", "opacities/c/0":
                s3.put(f"damaged.zarr/{key}", (store / key).read_bytes())
            scene = sogstream.open(s3.url("damaged.zarr"), storage_options=s3.storage_options)
        else:
            scene = sogstream.open(server.url("a.zarr"))
        assert len(scene[:5].opacities.compute()) == 5
        with pytest.raises(sogstream.SogError, match=r"opacities/c/1.*lacks a chunk"):
            scene.opacities.compute()


def test_a_store_replaced_after_it_was_opened(copy, mixed):
    store = copy("float")
    scene = sogstream.open(store)
    mixed[:110].to_zarr(store, overwrite=True)
    with pytest.raises(sogstream.ChangedError):
        scene.read()


def test_a_newer_format_is_refused_by_name_and_kept(copy, mixed):
    store = copy("float")
    edit_root(store, lambda root: root.update(attributes={"sogstream_format": 3}))
    with pytest.raises(sogstream.FormatError, match=r"format version 3.*upgrade sogstream"):
        sogstream.open(store)
    with pytest.raises(sogstream.ExistsError, match=r"format version 3.*upgrade sogstream"):
        mixed.to_zarr(store, overwrite=True)


def test_another_programs_group_is_called_what_it_is(tmp_path):
    zarr.create_group(tmp_path / "a.zarr")
    with pytest.raises(sogstream.FormatError, match="not the root of a store that sogstream wrote"):
        sogstream.open(tmp_path / "a.zarr")


@pytest.mark.parametrize("name", ["float", "packed"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_attributes_and_arrays_may_be_added_with_zarr(copy, mixed, name):
    store = copy(name)
    group = zarr.open_group(store, mode="r+")
    group.attrs["note"] = "mine"
    group.create_array("cluster", data=np.arange(3))
    assert_same_scene(sogstream.open(store), mixed[90:200])
    zarr.consolidate_metadata(store)
    assert_same_scene(sogstream.open(store), mixed[90:200])


def node(root, path):
    return root["consolidated_metadata"]["metadata"][path]


def attributes(**changes):
    return lambda root: root["attributes"].update(changes)


def without_array(path):
    return lambda root: root["attributes"]["sogstream_arrays"].remove(path)


EDITS = {
    "count": attributes(count=111),
    "bands": attributes(sh_bands=1),
    "version": attributes(version=9),
    "bounds": attributes(bounds=[[0, 0, float("nan")], [1, 1, 1]]),
    "no fields": attributes(sogstream_fields=[]),
    "codes as a field": attributes(sogstream_fields=["sog-codes/quats"]),
    "layout": attributes(sogstream_layout="float"),
    "deep extras": attributes(sogstream_extras="[" * 500 + "]" * 500),
    "no palettes": without_array("sog-tables/centroids"),
    "no parts": without_array("sog-tables/parts"),
    "not consolidated": lambda root: root.pop("consolidated_metadata"),
    "big endian": lambda root: node(root, "label")["codecs"][0].update(
        configuration={"endian": "big"}
    ),
    "no checksum": lambda root: node(root, "label")["codecs"].pop(),
}


@pytest.mark.parametrize("change", EDITS.values(), ids=EDITS)
def test_edited_metadata_is_refused_at_open(copy, change):
    store = copy("packed")
    edit_root(store, change)
    with pytest.raises(sogstream.SogError, match=r"a\.zarr"):
        sogstream.open(store)


@pytest.mark.parametrize(("column", "value"), [(0, 1), (1, 7), (2, 4), (2, -1), (3, -5)])
def test_an_edited_table_of_parts_is_refused_at_open(copy, column, value):
    store = copy("packed")
    zarr.open_array(store / "sog-tables/parts", mode="r+")[0, column] = value
    with pytest.raises(sogstream.FormatError, match="not as sogstream wrote it"):
        sogstream.open(store)


def places(value):
    """Every container in some JSON, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


ODD = [None, True, -1, 0, 1, 2, 4, 2**53, 10**30, 0.5, float("nan"), "", "uint8", "a/b", [], {}]


@pytest.mark.parametrize("name", ["float", "packed"])
@settings(max_examples=150)
@given(data=st.data())
def test_any_edit_of_the_root_gives_a_scene_or_a_sog_error(originals, name, tmp_path, data):
    store = tmp_path / "a.zarr"
    if not store.exists():
        shutil.copytree(originals / name, store)
    root = json.loads((originals / name / "zarr.json").read_text())
    section = data.draw(st.sampled_from([root, root["attributes"]]))
    found = list(places(section))
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    if data.draw(st.booleans()):
        del container[key]
    else:
        container[key] = data.draw(st.sampled_from(ODD))
    (store / "zarr.json").write_text(json.dumps(root))
    with suppress(sogstream.SogError):
        use(store)


@pytest.mark.parametrize("text", [b"", b"{}", b"[]", b'{"zarr_format": 3, "attr', b"\0" * 99])
def test_a_damaged_root(copy, text):
    store = copy("float")
    (store / "zarr.json").write_bytes(text)
    with pytest.raises(sogstream.FormatError, match=r"zarr\.json"):
        sogstream.open(store)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_deep_validation_names_every_damaged_chunk(copy, name):
    store = copy(name)
    chunks = [*store.glob("**/quats/c/0/0"), *store.glob("**/sh0/c/0/0"), store / "label/c/0"]
    for chunk in chunks:
        DAMAGE["flipped"](chunk)
    findings = sogstream.validate(store, deep=True)
    assert sorted(one.message.partition(":")[0] for one in findings) == sorted(map(str, chunks))
