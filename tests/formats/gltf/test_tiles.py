"""3D Tiles, decoded as a client would, and compared with pyproj."""

import gzip
import json
import struct

import numpy as np
import pyproj
import pytest
from distributed import get_task_stream
from pykdtree.kdtree import KDTree

import sogstream
from sogstream.ops.simplifying import spilling
from tests.formats.gltf.files import HARMONICS, K, Z, parsed
from tests.formats.sog.writing.checks import files_of
from tests.support.cluster import local_client
from tests.support.surfaces import ground, with_sky

Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr(spilling, "CELL_ROWS", 300)


def written(scene, folder, **options):
    outcome = sogstream.convert(scene, folder / "tileset.json", **options)
    return json.loads((folder / "tileset.json").read_text()), outcome.notes


def nodes(node):
    return [node, *(inner for child in node.get("children", ()) for inner in nodes(child))]


def decoded(folder, node):
    """A tile's JSON, its SPZ, and its centres in the tileset's frame."""
    document, data = parsed((folder / node["content"]["uri"]).read_bytes())
    plain = gzip.decompress(spz := data[: document["bufferViews"][0]["byteLength"]])
    mark, version, count, _, bits = struct.unpack_from("<4sIIBB", plain)
    assert (mark, version, count) == (b"NGSP", 3, document["accessors"][0]["count"])
    fixed = np.frombuffer(plain, "u1", 9 * count, 16).reshape(-1, 3, 3) @ [1, 2**8, 2**16]
    matrix = np.reshape(document["nodes"][0]["matrix"], (4, 4)).T
    assert (matrix[:, :3] == np.eye(4, 3)).all()
    centres = ((fixed + 2**23) % 2**24 - 2**23) / 2**bits + matrix[:3, 3]
    return document, sogstream.open(spz), centres @ Z_UP.T


def finest(folder, tileset):
    leaves = [decoded(folder, node) for node in nodes(tileset["root"]) if "children" not in node]
    return sogstream.open_many([leaf[1] for leaf in leaves]), np.vstack(
        [leaf[2] for leaf in leaves]
    )


def partners(found, expected):
    """For each expected centre, the distance to the nearest found one, and its row."""
    distances, rows = KDTree(found - found[0]).query(expected - found[0])
    assert len(found) == len(expected) == len(set(rows))
    return distances, rows


def corners(node):
    middle, *axes = np.reshape(node["boundingVolume"]["box"], (4, 3))
    return middle - np.sum(axes, axis=0), middle + np.sum(axes, axis=0)


@pytest.mark.parametrize(
    ("crs", "origin", "up"),
    [
        ("EPSG:32633", (690_000, 6_650_000, 310), "-y"),  # 3.4 degrees from the meridian
        ("EPSG:32756", (200_000, 6_250_000, -20), "z"),
        ("EPSG:2193", (1_750_000, 5_430_000, 40), "x"),  # north comes first
    ],
)
def test_splats_land_where_pyproj_puts_them(crs, origin, up, tmp_path):
    arrays = ground(1500, side=8000)
    arrays["log_scales"][:], arrays["quats"][:] = (
        (1, -2, -2),
        (1, 0, 0, 0),
    )  # needles that point east
    east, south, north = arrays["means"].T.astype(float)
    turn = {"-y": (0, 0, 0), "z": (-90, 0, 0), "x": (0, 0, 90)}[up]
    scene = sogstream.from_arrays(arrays).transform(turn).with_info(up=up, origin=origin, crs=crs)
    tileset, notes = written(scene, tmp_path)
    to_earth = pyproj.Transformer.from_crs(pyproj.CRS(crs).to_3d(), 4978, always_xy=True).transform
    expected, further = (
        np.column_stack(to_earth(*(np.column_stack([east + step, north, -south]) + origin).T))
        for step in (0, 1)
    )
    frame, (splats, centres) = (
        np.reshape(tileset["root"]["transform"], (4, 4)).T,
        finest(tmp_path, tileset),
    )
    distances, rows = partners(centres @ frame[:3, :3].T + frame[:3, 3], expected)
    assert distances.max() < 0.005 and not notes
    needles = np.linalg.eigh(splats.read("covariances")["covariances"][rows])[1][..., 2]
    sines = np.linalg.norm(np.cross(needles @ (frame[:3, :3] @ Z_UP).T, further - expected), axis=1)
    assert np.degrees(sines.max()) < 0.3


def test_a_local_tileset_avoids_cesiums_traps(tmp_path):
    source = sogstream.from_arrays(with_sky(ground(2600, bands=1), 60))
    tileset, notes = written(source, tmp_path)
    root, needs = tileset["root"], {"extensionsUsed": [K, Z], "extensionsRequired": [K, Z]}
    assert "local" in notes[0] and "transform" not in root and root["refine"] == "REPLACE"
    assert tileset["extensions"] == {"3DTILES_content_gltf": needs}
    assert tileset["geometricError"] > root["geometricError"]
    for node in nodes(root):
        (low, high), children = corners(node), node.get("children", [])
        assert (node["geometricError"] > 0) == bool(children)
        for child in children:
            assert child["geometricError"] < node["geometricError"]
            assert (corners(child)[0] > low - 1e-9).all() and (
                corners(child)[1] < high + 1e-9
            ).all()
        if node is not root:
            document, splats, centres = decoded(tmp_path, node)
            names = {"POSITION", "COLOR_0", f"{K}:ROTATION", f"{K}:SCALE", *HARMONICS[:3]}
            assert document["meshes"][0]["primitives"][0]["attributes"].keys() == names
            assert needs.items() <= document.items() and len(splats) < 400
            sigmas = splats.read("scales")["scales"].max(axis=1, keepdims=True)
            assert (centres - 3 * sigmas > low).all() and (centres + 3 * sigmas < high).all()
            assert sigmas.max() < 128

    main, _ = root["children"]
    assert np.ptp(corners(main), axis=0).max() < 20  # the sky stretches only its own tiles
    assert len(decoded(tmp_path, main)[1]) == pytest.approx(2600 / 9, abs=15)
    (splats, centres), expected = finest(tmp_path, tileset), source.transform((180, 0, 0)).read()
    distances, rows = partners(centres, expected["means"] @ Z_UP.T)
    assert distances.max() < 1e-3
    np.testing.assert_allclose(splats.read("shN")["shN"][rows], expected["shN"], atol=0.04)
    assert len(sogstream.open(tmp_path / main["content"]["uri"])) == len(decoded(tmp_path, main)[1])
    assert sogstream.find(tmp_path, formats="gltf") == []


@pytest.mark.parametrize("far", [2, 450])
def test_far_splats_leave_the_others_sharp(far, tmp_path):
    arrays = ground(1000, side=1)
    arrays["means"][:far, 0] += np.resize([3e5, 20], far)
    tileset, _ = written(sogstream.from_arrays(arrays), tmp_path)
    expected = arrays["means"][:, [0, 2, 1]].astype(float) * (1, 1, -1)
    assert partners(finest(tmp_path, tileset)[1], expected)[0].max() < 1e-3
    assert abs(np.mean(corners(tileset["root"]), axis=0)).max() < 25


def test_a_tileset_is_not_read_and_may_be_reformatted(tmp_path):
    scene, index = sogstream.from_arrays(ground(500)), tmp_path / "tileset.json"
    scene.save(index)
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2))
    scene.save(index, overwrite=True)
    with pytest.raises(sogstream.FormatError, match="is 3D Tiles"):
        sogstream.open(tmp_path)


def test_refusals_leave_nothing(tmp_path):
    for value, pattern in (1e9, "4,000 km"), (np.nan, "1 of 50 splats are invalid"):
        arrays = ground(50)
        arrays["means"][3] = value
        with pytest.raises(sogstream.OptionError, match=pattern):
            written(sogstream.from_arrays(arrays), tmp_path / "out", up="z", georeference=(9, 50))
    assert not list(tmp_path.iterdir())


def test_an_overwrite_removes_only_a_tilesets_own_files(tmp_path):
    small = sogstream.from_arrays(ground(1))
    written(sogstream.from_arrays(ground(700)), tmp_path)
    with pytest.raises(sogstream.ExistsError, match="overwrite"):
        written(small, tmp_path)
    tileset, _ = written(small, tmp_path, overwrite=True)
    assert files_of(tmp_path).keys() == {"tileset.json", tileset["root"]["content"]["uri"]}
    for name in "mine.glb", "tileset.json":
        (tmp_path / name).write_text("{}")
        with pytest.raises(sogstream.ExistsError, match="other files"):
            written(small, tmp_path, overwrite=True)
        (tmp_path / name).unlink()


def test_a_batch_skips_only_whole_tilesets(tmp_path):
    sogstream.from_arrays(ground(700)).save(tmp_path / "a.ply")

    def status():
        [outcome] = sogstream.convert_many(
            [tmp_path / "a.ply"], tmp_path, to="tiles", overwrite=True
        )
        return outcome.status, outcome.count

    assert [status(), status()] == [("written", 700), ("skipped", 700)]
    next((tmp_path / "a").glob("*.glb")).unlink()
    assert status() == ("written", 700)


def test_a_cluster_writes_the_same_bytes_to_a_bucket(s3, tmp_path):
    sogstream.from_arrays(ground(700, bands=1)).save(tmp_path / "a.ply")
    scene = sogstream.open(tmp_path / "a.ply").with_info(up="-y").georeference(9, 50)
    written(scene, tmp_path / "wanted")
    with local_client(1, processes=False, protocol="tcp"), get_task_stream() as stream:
        scene.save(s3.url("tiles/tileset.json"), storage_options=s3.storage_options)
    assert sum("write-cell" in str(task["key"]) for task in stream.data) == 3
    found = s3.fs.cat(s3.url("tiles/"), recursive=True, on_error="omit")
    files = {path.partition("/tiles/")[2]: data for path, data in found.items()}
    assert files == files_of(tmp_path / "wanted")
