"""Writing a .glb of floats."""

import io

import dask.array as da
import numpy as np
import pytest

import sogstream
from tests.formats.gltf.files import WIDTHS, K, assert_alike, attributes_of, parsed
from tests.support.surfaces import ground


def as_glb(scene):
    scene.save(file := io.BytesIO(), "gltf")
    return file.getvalue()


def test_the_attributes_are_the_splats_half_turned_about_z():
    scene = sogstream.from_arrays(ground(20_000, bands=3))
    document, data = parsed(as_glb(scene))
    [primitive] = document["meshes"][0]["primitives"]
    assert document["nodes"] == [{"mesh": 0}] and document["extensionsUsed"] == [K]
    assert primitive["extensions"] == {
        K: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
    }
    expected = attributes_of(scene.transform((0, 0, 180)).read())
    assert primitive["attributes"].keys() == {"COLOR_0", *expected}
    for name, values in expected.items():
        accessor = document["accessors"][primitive["attributes"][name]]
        view = document["bufferViews"][accessor["bufferView"]]
        found = np.frombuffer(data, "<f4", view["byteLength"] // 4, view["byteOffset"])
        found = found.reshape(accessor["count"], WIDTHS[accessor["type"]])
        if name.endswith("ROTATION"):
            found = found * np.sign((found * values).sum(axis=1, keepdims=True))
        np.testing.assert_allclose(found, values, 1e-5, 1e-6, err_msg=name)
        if name == "POSITION":
            assert [accessor["min"], accessor["max"]] == np.sort(found, axis=0)[[0, -1]].tolist()


@pytest.mark.parametrize("up", [None, "z", "y", "-x"])
def test_a_scene_comes_back_upright(up):
    scene = sogstream.from_arrays(ground(50, bands=2)).with_info(up=up)
    assert_alike(sogstream.open(as_glb(scene)), scene.upright() if up else scene)


def test_an_upload_gets_the_same_bytes(s3):
    scene = sogstream.from_arrays(ground(500, bands=1))
    scene.save(s3.url("gltf/a.glb"), storage_options=s3.storage_options)
    assert s3.fs.cat(s3.url("gltf/a.glb")) == as_glb(scene)


def test_what_has_no_room_is_named(tmp_path):
    scene = sogstream.from_arrays(ground(50, bands=4)).with_info(up="z", origin=(1, 2, 3))
    [note] = sogstream.convert(scene, tmp_path / "a.glb").notes
    assert "fourth band" in note and "the place" in note
    assert sogstream.open(tmp_path / "a.glb").info.sh_bands == 3


def test_invalid_splats_and_more_than_4_gib_are_refused(tmp_path):
    arrays = ground(50, bands=3)
    arrays["means"][7] = np.nan
    with pytest.raises(sogstream.OptionError, match="1 of 50 splats are invalid"):
        sogstream.from_arrays(arrays).save(tmp_path / "a.glb")
    lazy = {
        name: da.ones((18_000_000, *values.shape[1:]), dtype="f4")
        for name, values in arrays.items()
    }
    with pytest.raises(sogstream.OptionError, match="4 GiB"):
        sogstream.from_arrays(lazy).save(tmp_path / "a.glb")
    assert not list(tmp_path.iterdir())
