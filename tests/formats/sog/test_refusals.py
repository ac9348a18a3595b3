"""Everything that is refused, by a message that names the file and the cause."""

import gzip
import json
import re
import zipfile

import numpy as np
import pytest
from PIL import ImageFile

import sogstream
from tests.formats.sog.editing import REMOVE, patched_directory, png, put, saved, small_scene
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, write_streamed, zip_bytes

NAN, INF = float("nan"), float("inf")
FILES = small_scene().files()
BUNDLE = zip_bytes(FILES)


def assert_refused(source, said, kind=sogstream.FormatError):
    """Reading fails, and `validate` finds the same fault."""
    with pytest.raises(kind, match=said):
        sogstream.open(source).read()
    found = sogstream.validate(source, deep=True)
    assert any(one.severity == "error" and re.search(said, one.message) for one in found), found


def blank(width, height):
    return saved(np.zeros((height, width, 3), np.uint8), "WEBP", lossless=True)


@pytest.mark.parametrize(
    ("version", "path", "value", "said"),
    [
        *[
            (3, "version", value, "version is .*expected 1, 2 or 3")
            for value in (0, 4, 2.5, "2", True, None)
        ],
        *[
            (3, "count", value, "count is .*whole number, 1 or more")
            for value in (0, -1, 1.5, NAN, INF)
        ],
        (3, "count", "200", r"got `str` at \$\.count"),
        (3, "count", 10**400, "count"),
        (1, "means.shape.0", 0, "count is 0"),
        (3, "model", "4dgs", "model is '4dgs'; expected default, antialiased, 2dgs"),
        (2, "model", "4dgs", "model is '4dgs'"),
        *[
            (3, key, REMOVE, f"`{key}` is missing")
            for key in ("count", "means", "quats", "scales", "sh0")
        ],
        *[
            (3, f"{key}.files", REMOVE, rf"`files` at \$\.{key}")
            for key in ("means", "quats", "scales", "sh0", "shN")
        ],
        (3, "means.files.1", REMOVE, "means.files has 1 entries; expected 2"),
        (3, "blind.0.files", [], r"blind\[0\]\.files has 0 entries"),
        *[(3, "means.maxs.1", value, "range of means.*not finite") for value in (NAN, INF, 100)],
        (3, "means.mins.0", None, r"got `null` at \$\.means\.mins\[0\]"),
        (3, "means.mins", [0, 0], r"length 3.* at \$\.means\.mins"),
        (1, "scales.mins.0", -INF, "range of scales.*not finite"),
        (1, "sh0.maxs.3", NAN, "range of sh0.*not finite"),
        (1, "shN.mins", NAN, "range of shN.*not finite"),
        (3, "scales.codebook", [0] * 257, "scales.codebook has 257 entries; expected 256"),
        (3, "sh0.codebook", REMOVE, r"`codebook` at \$\.sh0"),
        *[(3, "shN.codebook.7", value, "shN.codebook.*not finite") for value in (INF, 1e39)],
        (3, "sh0.codebook.7", "1", r"got `str` at \$\.sh0\.codebook\[7\]"),
        (2, "shN.bands", 4, "shN.bands is 4; version 2 has 1 to 3"),
        (3, "shN.bands", 5, "shN.bands is 5; version 3 has 1 to 4"),
        (3, "shN.count", -1, "shN.count is -1"),
        (3, "blind.0.fields.1.type", "u32", "'weight' ends at byte 5; an image holds four"),
        (3, "blind.0.fields.1.type", "i8", "'weight' has the unknown type 'i8'"),
        (3, "blind.0.fields.1.name", "label", "'label' is declared twice"),
        (3, "blind.0.fields.1.range", [0, INF], "'weight' has a range that is not finite"),
        (3, "comments", "text", r"got `str` at \$\.comments"),
        *[
            (3, "quats.files.0", name, "is absolute or leaves the scene's folder")
            for name in (
                "../q.webp",
                "/q.webp",
                "a/../../q.webp",
                "..\\q.webp",
                "//127.0.0.1/q.webp",
                "http://127.0.0.1/a/..%2Fq.webp",
                "C:q",
                "file:///q",
                "..",
                "",
            )
        ],
    ],
    ids=lambda value: "remove" if value is REMOVE else str(value)[:20],
)
def test_meta_json(version, path, value, said):
    scene = small_scene(version)
    put(scene.meta, path, value)
    assert_refused(scene.bundle_bytes(), rf"meta\.json: .*{said}")


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("quats.webp", blank(199, 1), "199 texels: too few for a count of 200"),
        ("quats.webp", blank(256, 260), r"66560 texels: too many .*200 to 66536"),
        ("shN_centroids.webp", blank(189, 2), "189 wide; expected 64 entries a row.*192"),
        ("quats.webp", png(20, 10, depth=16, rows=bytes(1610)), "8 bits a channel"),
        ("quats.webp", saved(np.zeros((20, 10), np.uint16), "PNG"), "8 bits a channel"),
        ("quats.webp", FILES["quats.webp"][:300], "truncated"),
        ("quats.webp", FILES["quats.webp"][:20], "header is damaged or truncated"),
        ("quats.webp", b"", "it is empty"),
        ("quats.webp", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("quats.webp", b"<!doctype html>", "HTML page"),
        ("meta.json", BUNDLE, "expected JSON, but it is a ZIP file"),
        ("meta.json", FILES["meta.json"][:-9], "is not valid JSON"),
        ("meta.json", b'{"name": "a package"}', "is JSON but no SOG scene"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files(name, data, said):
    assert_refused(zip_bytes(FILES | {name: data}), f"{name}.*{said}")


def test_centroids_of_no_band_count():
    files = small_scene(1).files() | {"shN_centroids.webp": blank(1536, 1)}
    assert_refused(zip_bytes(files), "1536 wide; expected 64 entries a row")


def test_a_cut_png_where_pillow_was_told_to_allow_it(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    cut = saved(small_scene().images["quats.webp"], "PNG")[:400]
    assert_refused(zip_bytes(FILES | {"quats.webp": cut}), "damaged or truncated")


def with_a_flipped_bit():
    data = bytearray(BUNDLE)
    data[BUNDLE.index(FILES["quats.webp"]) + 100] ^= 1
    return bytes(data)


def with_a_second(name):
    alias = name.upper()
    return zip_bytes({alias: FILES[name], **FILES}).replace(alias.encode(), name.encode())


@pytest.mark.parametrize(
    ("bundle", "said"),
    [
        (BUNDLE[:-100], "ZIP is truncated"),
        (BUNDLE[:100], "ZIP is truncated"),
        (patched_directory(BUNDLE, "quats.webp", 20, b"\xff\xff"), "quats.webp is truncated"),
        (patched_directory(BUNDLE, "quats.webp", 24, b"\xff\xff"), "quats.webp is truncated"),
        (patched_directory(BUNDLE, "quats.webp", 8, b"\1"), "quats.webp is encrypted"),
        (zip_bytes(FILES, compression=zipfile.ZIP_BZIP2), "compression method 12"),
        (with_a_flipped_bit(), "quats.webp fails its CRC check"),
        (with_a_second("quats.webp"), "two members are named 'quats.webp'"),
        (with_a_second("meta.json"), "two members are named 'meta.json'"),
        (zip_bytes(FILES | {"b/meta.json": b"{}"}), "holds 2 scenes.*zip://b/meta.json::"),
        (zip_bytes({"a.sog": BUNDLE, "b.sog": BUNDLE}), "holds 2 scenes"),
        (zip_bytes({"a.txt": b""}), r"meta.json is missing from the ZIP, which holds \['a.txt'\]"),
        (zip_bytes({}), "meta.json is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bundles(tmp_path, bundle, said):
    assert_refused(write_file(tmp_path / "scan.sog", bundle), f"scan.sog.*{said}")


def test_a_missing_member():
    files = {name: data for name, data in FILES.items() if name != "quats.webp"}
    assert_refused(zip_bytes(files), "the member 'quats.webp' is missing", sogstream.NotFoundError)


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        *[
            (key, path, "is absolute or leaves the scene's folder")
            for key in ("filenames.0", "environment")
            for path in ("../a.sog", "a/../../b.sog", "/a.sog", "..\\a.sog", "file:///a.sog")
        ],
        ("filenames.0", "0_1/meta.json", "lists '0_1/meta.json' twice"),
        ("filenames.0", "lod-meta.json", "`means` is missing"),
        ("version", 2, "streamed SOG version is 2; expected 1"),
        ("model", "4dgs", "model is '4dgs'"),
        ("lodLevels", 0, "lodLevels is 0"),
        ("tree", REMOVE, "missing required field `tree`"),
        ("tree", {}, "level 0 has no splats"),
        ("tree", {"lods": {"0": {"file": 2, "count": 1}}}, "names file 2 .* 2 filenames"),
        ("counts.0", 41, "tree counts 40 splats at level 0, but counts says 41"),
    ],
    ids=lambda value: "remove" if value is REMOVE else str(value)[:20],
)
def test_lod_meta_json(tmp_path, path, value, said):
    index = write_streamed(tmp_path, [[make_scene(20), make_scene(20)]])
    document = json.loads(index.read_text())
    put(document, path, value)
    index.write_text(json.dumps(document))
    assert_refused(tmp_path, rf"lod-meta\.json: .*{said}")


@pytest.mark.parametrize(
    ("part", "said"),
    [
        (make_scene(21), "has a count of 21, but the tree .* gives it 20"),
        (make_scene(20, model="2dgs"), "has the model 2dgs"),
        (make_scene(20, version=3, blind=[[("time", "f32")]]), "one name needs one type"),
    ],
    ids=["count", "model", "blind type"],
)
def test_parts_that_disagree(tmp_path, part, said):
    write_streamed(tmp_path, [[make_scene(20, version=3, blind=[[("time", "u8")]])] * 2])
    part.write_folder(tmp_path / "0_1")
    assert_refused(tmp_path, f"0_1/meta.json.*{said}")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (gzip.compress(bytes(100)), "gzip data"),
        (b"\n<!DOCTYPE html><html>", "an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (FILES["quats.webp"], "an image"),
    ],
    ids=["gzip", "HTML", "LFS", "image"],
)
def test_other_files_are_called_what_they_are(tmp_path, data, said):
    assert_refused(data, said)
    with Server(tmp_path) as server:
        for name in ("scan.sog", "scan", "meta.json"):
            for source in (write_file(tmp_path / name, data), server.url(name)):
                assert_refused(source, f"{name}: .*{said}")
