"""glTF as other programs write it."""

import base64
import io
import json
import pickle
from contextlib import suppress

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.formats.gltf.files import HARMONICS, K, Z, assert_alike, attributes_of, built, glb
from tests.support.server import Server
from tests.support.surfaces import ground

ARRAYS = ground(40, bands=1)
SCENE = sogstream.from_arrays(ARRAYS)
HALF_TURN = (0, 0, 180)


def example(**options):
    return built(attributes_of(ARRAYS), **options)


def primitive(document):
    return document["meshes"][0]["primitives"][0]


@given(
    counts=st.lists(st.integers(1, 30), min_size=1, max_size=3),
    bands=st.integers(0, 3),
    gap=st.sampled_from([0, 4, 12]),
    interleaved=st.booleans(),
)
@settings(max_examples=20)
def test_any_layout_gives_the_same_splats_in_a_plys_frame(counts, bands, gap, interleaved):
    parts = [ground(count, seed=seed, bands=bands) for seed, count in enumerate(counts)]
    scene = sogstream.open(
        glb(*built(*map(attributes_of, parts), gap=gap, interleaved=interleaved))
    )
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    expected = sogstream.from_arrays(whole).transform(HALF_TURN)
    assert (scene.info.format, scene.info.up, scene.info.extras) == ("gltf", "-y", None)
    assert_alike(scene, expected)
    assert_alike(scene[::-2], expected[::-2])
    assert scene.read("splat_id")["splat_id"].tolist() == list(range(sum(counts)))


def test_normalized_integers():
    attributes = attributes_of(ground(2)) | {
        f"{K}:ROTATION": np.int16([[0, 0, -32768, 0], [0, 0, 0, 32767]]),
        f"{K}:SCALE": np.uint8([[255, 51, 0]] * 2),
        f"{K}:OPACITY": np.uint16([[65535], [13107]]),
    }
    values = sogstream.open(glb(*built(attributes, gap=1))).read(["quats", "scales", "opacities"])
    np.testing.assert_allclose(values["quats"], [[1, 0, 0, 0], [0, 0, 0, 1]])
    np.testing.assert_allclose(values["scales"], [[1, 0.2, 0]] * 2, 1e-6)
    np.testing.assert_allclose(values["opacities"], [1, 0.2], 1e-6)


def test_nodes_move_their_meshes_and_their_children():
    document, data = example()
    document["nodes"] = [
        {"children": [1, 2], "translation": [1, 2, 3], "rotation": [0.6, 0, 0, 0.8]},
        {"mesh": 0, "matrix": [0, 2, 0, 0, -2, 0, 0, 0, 0, 0, 2, 0, 5, 0, 0, 1]},
        {"mesh": 0, "scale": [-1, 1, 1]},
        {"mesh": 0},  # in no scene
    ]
    scene = pickle.loads(pickle.dumps(sogstream.open(glb(document, data))))
    children = (
        SCENE.transform((0, 0, 90), scale=2, translation=(5, 0, 0)),
        SCENE.transform(mirror="x"),
    )
    for found, child in zip((scene[:40], scene[40:]), children, strict=True):
        expected = child.transform((0.8, 0.6, 0, 0), translation=(1, 2, 3)).transform(HALF_TURN)
        assert_alike(found, expected)
    assert scene.info.up == "-y"


@pytest.mark.parametrize("version", [3, 4])
def test_spz_inside(version):
    SCENE.save(spz := io.BytesIO(), "spz", spz_version=version)
    document, _ = example()
    primitive(document)["extensions"][K] = {"extensions": {Z: {"bufferView": 0}}}
    document["bufferViews"] = [{"buffer": 0, "byteOffset": 8, "byteLength": spz.tell()}]
    scene = sogstream.open(glb(document, bytes(8) + spz.getvalue() + bytes(7)))
    assert_alike(scene, sogstream.open(spz.getvalue()).transform(HALF_TURN))


def test_buffers_beside_and_in_uris_are_read_and_protected(tmp_path):
    document, data = example(gap=4)
    inline = "data:application/octet-stream;base64," + base64.b64encode(data).decode()
    document["buffers"] = [{"uri": "my%20data/a.ply"}, {"uri": inline}]
    document["bufferViews"][2]["buffer"] = document["bufferViews"][6]["buffer"] = 1
    (buffer := tmp_path / "my data/a.ply").parent.mkdir()
    buffer.write_bytes(data)
    (path := tmp_path / "a.gltf").write_text(json.dumps(document))
    assert_alike(scene := sogstream.open(path), SCENE.transform(HALF_TURN))
    with pytest.raises(sogstream.ExistsError, match="source"):
        scene.save(buffer, overwrite=True)
    assert sogstream.find(tmp_path, formats="gltf") == [path.as_posix()]
    assert sogstream.validate(path, deep=True) == []
    assert xarray.open_dataset(path).sizes["splat"] == 40

    def status():
        [outcome] = sogstream.convert_many([path], tmp_path / "out", to="gltf", overwrite=True)
        return outcome.status

    assert [status(), status()] == ["written", "skipped"]
    path.write_text(json.dumps(document | {"nodes": [{"mesh": 0, "scale": [2, 2, 2]}]}))
    assert status() == "written"
    buffer.write_bytes(data[:-1])
    assert "truncated" in sogstream.validate(path)[0].message


def test_a_few_rows_fetch_little(tmp_path):
    arrays = ground(20_000)
    (tmp_path / "a.glb").write_bytes(glb(*built(attributes_of(arrays))))
    with Server(tmp_path) as server:
        found = sogstream.open(server.url("a.glb"))[5000:5010].read()
        assert server.bytes_sent < 10_000
    np.testing.assert_array_equal(found["means"], arrays["means"][5000:5010] * (-1, -1, 1))


@pytest.mark.parametrize(
    ("where", "change", "pattern"),
    [
        ("primitive", {"mode": 4}, "a mesh"),
        ("primitive", {"extensions": {}}, "point cloud"),
        ("primitive", {"indices": 0}, "indices"),
        ("primitive", {"extensions": {K: {"colorSpace": "lin_rec709_display"}}}, "lin_rec709"),
        ("primitive", {"extensions": {K: {"extensions": {Z: {"bufferView": 0}}}}}, "no SPZ"),
        ("primitive", {"attributes": {"POSITION": 0}}, "lacks the attribute .*ROTATION"),
        ("attributes", {"_SCALE": 2}, "_SCALE.*draft"),
        ("attributes", {HARMONICS[3]: 0}, "SH_DEGREE_2_COEF_0"),
        ("accessors", {"sparse": {"count": 1}}, "sparse"),
        ("accessors", {"count": 39}, "expected 39"),
        ("accessors", {"byteOffset": 4}, "does not fit"),
        ("nodes", {"scale": [1, 2, 1]}, "non-uniform"),
        ("nodes", {"children": [0]}, "cycle"),
        ("nodes", {"mesh": 3}, "no mesh 3"),
        ("nodes", {"translation": [4e7, 4e7, 4e7]}, "float32"),
        ("nodes", {"extensions": {"EXT_mesh_gpu_instancing": {}}}, "instancing"),
        ("buffers", {"uri": "%2e%2e/a.bin"}, "leaves the scene's folder"),
        ("buffers", {"uri": "/a.bin"}, "absolute"),
        ("buffers", {"uri": "http://127.0.0.1/a.bin"}, "absolute"),
        ("buffers", {"uri": "data:;base64,?"}, "base64"),
        ("document", {"extensionsRequired": ["EXT_meshopt_compression"]}, "meshopt"),
        ("document", {"extensions": {"CESIUM_RTC": {"center": [1, 2, 3]}}}, "CESIUM_RTC"),
        ("nodes", {"extensions": {"KHR_node_visibility": {"visible": False}}}, "hides"),
        ("primitive", {"extensions": {K: {"projection": "orthographic"}}}, "orthographic"),
        ("document", {"scenes": [{}]}, "no splats"),
    ],
)
def test_refusals(where, change, pattern):
    document, data = example()
    places = {"document": document, "primitive": primitive(document)}
    places["attributes"] = places["primitive"]["attributes"]
    (places.get(where) or document[where][0]).update(change)
    with pytest.raises(sogstream.FormatError, match=pattern):
        sogstream.open(glb(document, data))


@pytest.mark.parametrize("limit", [{"splats": 100}, {"parts": 2}, {"meta_bytes": 500}])
def test_limits_count_every_node(limit):
    document, data = example()
    document |= {"nodes": [{"mesh": 0}] * 3, "scenes": [{"nodes": [0, 1, 2]}]}
    with pytest.raises(sogstream.LimitError):
        sogstream.open(glb(document, data), limits=sogstream.Limits(**limit))


def slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from slots(inner)


@given(st.data())
@settings(max_examples=200)
def test_any_json_is_read_or_refused(data):
    document, buffer = example(interleaved=True)
    document["nodes"][0] |= {"rotation": [0, 0, 0, 1], "scale": [1, 1, 1], "children": []}
    holder, key = data.draw(st.sampled_from(list(slots(document))))
    odd = [None, -1, 0, 1, 7, 5121, 2**40, 10**400, 1e308, float("nan"), "", [], [0], {}, True]
    holder[key] = data.draw(st.sampled_from(odd))
    with suppress(sogstream.FormatError, sogstream.LimitError):
        assert len(sogstream.open(glb(document, buffer)).read()["means"]) == 40


@given(st.integers(4, len(glb(*example())) - 1))
def test_any_truncation_is_refused(length):
    with pytest.raises(sogstream.FormatError, match="truncated"):
        sogstream.open(glb(*example())[:length])
