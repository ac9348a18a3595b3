"""Files as they are really published give the values of the clean file."""

import io
import json
import struct
import zipfile
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import sogstream
from tests.formats.sog.editing import COUNT, REMOVE, put, saved, small_scene
from tests.support import oracle
from tests.support.reference import assert_matches_reference, assert_same
from tests.support.server import Server
from tests.support.synthetic import as_image, make_scene, write_file, write_streamed, zip_bytes

FILES = small_scene().files()
TEXT = FILES["meta.json"].decode()


def read(files):
    return sogstream.open(zip_bytes(files)).read()


@pytest.fixture(scope="module")
def clean():
    values = read(FILES)
    assert_matches_reference(values, oracle.decode(small_scene()))
    return values


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("site")) as server:
        yield server


class Unseekable(io.BytesIO):
    """Makes `zipfile` write data descriptors, and sizes of 0 in the local headers."""

    def seek(self, *_):
        raise OSError


def zipped(buffer=io.BytesIO, *, methods=(0,), date=(2024, 1, 1), extras=(b"", b""), zip64=False):
    stream = buffer()
    limit = 0 if zip64 else zipfile.ZIP64_LIMIT
    with mock.patch("zipfile.ZIP64_LIMIT", limit), zipfile.ZipFile(stream, "w") as archive:
        for index, (name, data) in enumerate(FILES.items()):
            entry = zipfile.ZipInfo(name, (*date, 0, 0, 0))
            entry.extra = extras[0]
            archive.writestr(entry, data, methods[index % len(methods)])
            entry.extra = extras[1]  # the directory is written last
    return stream.getvalue()


def extra(length):
    return struct.pack("<HH", 0xCAFE, length) + bytes(length)


LITTER = {"__MACOSX/._meta.json": b"\0\5\x16\7", "__MACOSX/a/meta.json": b"{", ".DS_Store": b""}
ZIPS = {
    "data descriptors": lambda: zipped(Unseekable),
    "deflated with data descriptors": lambda: zipped(Unseekable, methods=(8,)),
    "mixed": lambda: zipped(methods=(0, 8)),
    "ZIP64": lambda: zipped(zip64=True),
    "comment": lambda: zip_bytes(FILES, comment=b"hello"),
    "longest comment": lambda: zip_bytes(FILES, comment=b"x" * 65_535),
    "1980-00-00": lambda: zipped(date=(1980, 0, 0)),
    "longer local extra": lambda: zipped(extras=(extra(4000), extra(5))),
    "longer central extra": lambda: zipped(extras=(b"", extra(40))),
    "top folder": lambda: zip_bytes({"": b"", **FILES}, prefix="My scène/"),
    "backslashes": lambda: zip_bytes(FILES, prefix="scan\\"),
    "dot": lambda: zip_bytes(FILES, prefix="./"),
    "macOS": lambda: zip_bytes(LITTER | FILES),
    "zipped again": lambda: zip_bytes({"a.sog": zip_bytes(FILES), **LITTER}, compression=8),
}


@pytest.mark.parametrize("form", ZIPS)
def test_zips(server, clean, form):
    bundle = ZIPS[form]()
    path = write_file(server.folder / "scan.sog", bundle)
    for source in (bundle, path, server.url("scan.sog") + "?download=1"):
        assert_same(sogstream.open(source).read(), clean)
        assert sogstream.validate(source) == []


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\n" + json.dumps(json.loads(TEXT), indent=4) + "\n").replace("\n", "\r\n").encode(),
        TEXT.replace(f'"count": {COUNT}', f'"count": {COUNT}.0').encode(),
        TEXT.replace('"count":', '"unknown": [{}], "count":').encode(),
    ],
    ids=["BOM", "UTF-16", "indented with CRLF", "float count", "unknown keys"],
)
def test_json(clean, data):
    assert_same(read(FILES | {"meta.json": data}), clean)


def test_keys_of_version_3_are_unknown_keys_before_it():
    scene = make_scene(10, version=2, comments="one line", opacity=1)
    scene.meta["blind"] = True
    assert len(sogstream.open(scene.bundle_bytes()).read()["means"]) == 10


def test_a_role_comes_from_the_position_not_the_name(server, clean):
    scene = small_scene()
    scene.meta["means"]["files"] = ["means_u.webp", "high #1 100% é?.bin"]
    images = scene.images
    images["high #1 100% é?.bin"], images["means_u.webp"] = (
        images["means_u.webp"],
        images.pop("means_l.webp"),
    )
    for source in (scene.write_folder(server.folder / "named"), server.url("named/")):
        assert_same(sogstream.open(source).read(), clean)


IMAGES = {
    "RGB WebP": lambda pixels: saved(pixels[..., :3], "WEBP", lossless=True),
    "WebP with a profile": lambda pixels: saved(
        pixels, "WEBP", lossless=True, icc_profile=bytes(999)
    ),
    "another size": lambda pixels: saved(as_image(pixels.reshape(-1, 4), 3), "WEBP", lossless=True),
    "RGB PNG": lambda pixels: saved(pixels[..., :3], "PNG"),
    "PNG with a profile": lambda pixels: saved(
        pixels, "PNG", icc_profile=np.random.default_rng(0).bytes(300_000)
    ),
    "TIFF": lambda pixels: saved(pixels, "TIFF", compression="tiff_lzw"),
}


@pytest.mark.parametrize("form", IMAGES)
def test_images(clean, form):
    files = FILES | {"means_u.webp": IMAGES[form](small_scene().images["means_u.webp"])}
    assert_same(read(files), clean)
    assert sogstream.validate(zip_bytes(files)) == []


@pytest.mark.parametrize("kind", ["WEBP", "PNG"])
def test_colour_is_kept_under_alpha_0(clean, kind):
    pixels = small_scene().images["sh0.webp"]
    pixels[..., 3] = 0
    values = read(FILES | {"sh0.webp": saved(pixels, kind, lossless=True, exact=True)})
    assert not values["opacities"].any()
    np.testing.assert_array_equal(values["sh0"], clean["sh0"])


@pytest.mark.parametrize("kind", ["WEBP", "PNG"])
def test_images_above_pillows_pixel_limit(clean, monkeypatch, kind):
    image = saved(small_scene().images["scales.webp"], kind, lossless=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)  # in place of an image of 360 MB
    assert_same(read(FILES | {"scales.webp": image}), clean)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("name", ["scales.webp", "sh0.webp"], ids=["opaque", "with alpha"])
def test_a_lossy_image_is_decoded_as_it_is(name):
    scene = small_scene()
    lossy = saved(scene.images[name], "WEBP", quality=80)
    scene.images[name] = np.array(Image.open(io.BytesIO(lossy)).convert("RGBA"))
    assert_matches_reference(read(FILES | {name: lossy}), oracle.decode(scene))
    (finding,) = sogstream.validate(zip_bytes(FILES | {name: lossy}))
    assert finding.severity == "note"
    assert f"{name} is a lossy WebP" in finding.message


@pytest.mark.parametrize("value", [REMOVE, 0, None], ids=["missing", "0", "null"])
@pytest.mark.parametrize("keys", [["bands"], ["count"], ["bands", "count"]], ids="+".join)
def test_the_centroid_image_tells_what_shN_does_not(clean, keys, value):
    scene = small_scene()
    for key in keys:
        put(scene.meta, ["shN", key], value)
    assert_same(read(scene.files()), clean)


@pytest.mark.parametrize(("section", "field"), [("scales", "log_scales"), ("sh0", "sh0")])
def test_a_leading_null_in_a_codebook(section, field):
    scene = small_scene()
    codebook = scene.meta[section]["codebook"]
    codebook[0] = None
    scene.texels(f"{section}.webp")[0, 0] = 0
    patched = codebook[1] + (codebook[1] - codebook[255]) / 255
    assert read(scene.files())[field][0, 0] == np.float32(patched)
    (finding,) = sogstream.validate(scene.bundle_bytes())
    assert finding.severity == "note"
    assert f"{section}.codebook[0] is null" in finding.message


@pytest.mark.parametrize("bundled", [False, True], ids=["folders", "bundles"])
def test_streamed_parts(server, bundled):
    parts = [make_scene(30 + seed, seed=seed) for seed in range(2)]
    folder = write_streamed(server.folder / f"city-{bundled}", [parts], bundled=bundled).parent
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
    expected = sogstream.open_many([part.bundle_bytes() for part in parts]).read()
    del expected["scene_id"]
    for source in (folder, server.url(folder.name), zip_bytes(files, prefix="city/")):
        assert_same(sogstream.open(source).read(), expected)
