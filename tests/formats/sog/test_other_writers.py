"""The odd forms that writers other than splat-transform produce, and the damage that hosts do."""

import base64
import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import sogstream
from tests.formats.sog.editing import REMOVE, put, saved, small_scene
from tests.formats.sog.test_refusals import assert_refused
from tests.support import oracle
from tests.support.reference import assert_matches_reference
from tests.support.server import Server
from tests.support.synthetic import COEFFICIENTS, as_image, make_scene, write_file, zip_bytes

FIELDS = {"scales": "log_scales", "sh0": "sh0", "shN": "shN"}


def assert_reads_as(source, scene, **options):
    assert_matches_reference(sogstream.open(source, **options).read(), oracle.decode(scene))


def only_finding(source, **options):
    (finding,) = sogstream.validate(source, **options)
    return str(finding)


def with_centroid_width(scene, width):
    texels = scene.images["shN_centroids.webp"].reshape(-1, 4)
    image = saved(as_image(texels, width)[..., :3], "WEBP", lossless=True)
    return zip_bytes(scene.files() | {"shN_centroids.webp": image})


@pytest.mark.parametrize(
    ("bands", "width"), [*((b, 3 * 64 * COEFFICIENTS[b]) for b in (1, 2, 3)), (1, 96), (2, 101)]
)
def test_centroids_of_another_width(tmp_path, bands, width):
    scene = make_scene(300, bands=bands, palette=200)
    bundle = with_centroid_width(scene, width)
    assert_reads_as(bundle, scene)
    assert sogstream.validate(bundle, deep=True) == []
    sogstream.open(bundle).to_zarr(tmp_path / "packed.zarr", packed=True)
    assert_reads_as(tmp_path / "packed.zarr", scene)


@pytest.mark.parametrize(
    ("key", "value", "width"),
    [("count", REMOVE, 96), ("count", REMOVE, 512), ("bands", REMOVE, 96), ("count", 999, 96)],
)
def test_centroids_that_cannot_be_laid_out_spoil_only_the_harmonics(tmp_path, key, value, width):
    scene = small_scene(2)
    means = oracle.decode(scene)["means"]
    put(scene.meta, ["shN", key], value)
    bundle = with_centroid_width(scene, width)
    assert_refused(bundle, f"{width} wide; expected 64 entries a row.*sh_bands=0")
    sogstream.convert(bundle, tmp_path / "plain.zarr", sh_bands=0)
    np.testing.assert_allclose(sogstream.open(tmp_path / "plain.zarr").means, means, atol=1e-6)


def test_a_palette_that_ends_early():
    scene = make_scene(300, bands=1, palette=200)
    scene.images["shN_centroids.webp"] = scene.images["shN_centroids.webp"][:2]
    assert_reads_as(scene.bundle_bytes(), scene)
    for deep in (False, True):
        assert "72 palette entries past" in only_finding(scene.bundle_bytes(), deep=deep)


def test_labels_padded_twice():
    scene = make_scene(70_000, bands=1)
    labels = np.zeros((5 * scene.count, 4), np.uint8)
    labels[: scene.count] = scene.texels("shN_labels.webp")
    scene.images["shN_labels.webp"] = as_image(labels)
    assert_reads_as(scene.bundle_bytes(), scene)


def test_version_1_with_its_range_in_lists():
    scene = small_scene(1)
    for end in ("mins", "maxs"):
        scene.meta["shN"][end] = [scene.meta["shN"][end]]
    assert_reads_as(scene.bundle_bytes(), small_scene(1))


@pytest.mark.parametrize(
    ("keys", "model"),
    [
        ({"antialias": True}, "antialiased"),
        ({"antialias": False}, "default"),
        ({"antialias": True, "model": "2dgs"}, "2dgs"),
    ],
)
def test_the_antialias_key(keys, model):
    assert sogstream.open(make_scene(10, **keys).bundle_bytes()).info.model == model


@pytest.mark.parametrize("section", FIELDS)
@pytest.mark.parametrize("form", ["short", "null"])
def test_codes_without_a_number_are_nan(section, form):
    scene = small_scene(2)
    scene.meta[section]["codebook"][120:] = [None] * 136
    expected = oracle.decode(scene)[FIELDS[section]]
    if form == "short":
        del scene.meta[section]["codebook"][120:]
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(
        sogstream.open(scene.bundle_bytes()).read()[FIELDS[section]], expected
    )
    finding = only_finding(scene.bundle_bytes())
    assert finding.startswith("note") and f"{section}.codebook" in finding and "NaN" in finding


@pytest.mark.filterwarnings("error")
def test_nan_breaks_no_statistic_picture_or_writer(tmp_path):
    made = small_scene(2)
    for section in FIELDS:
        made.meta[section]["codebook"][230:] = [None] * 26
    scene, expected = sogstream.open(made.bundle_bytes()), oracle.decode(made)
    red = expected["sh0"][:, 0]

    statistics = json.loads(json.dumps(scene.stats(), allow_nan=False))["columns"]
    assert statistics["sh0_r"]["not_finite"] == np.isnan(red).sum() > 0
    assert statistics["sh0_r"]["mean"] == pytest.approx(np.nanmean(red), rel=1e-5)
    assert statistics["shN_0_r"]["not_finite"] == np.isnan(expected["shN"][:, 0, 0]).sum()
    assert len(np.unique(np.asarray(scene.preview(size=64)))) > 20
    derived = scene.select(["scales", "colors", "covariances"]).read()
    assert all(np.isnan(values).any() for values in derived.values())

    for packed in (False, True):
        scene.to_zarr(tmp_path / f"{packed}.zarr", packed=packed)
        stored = sogstream.open(tmp_path / f"{packed}.zarr").read()
        for field in FIELDS.values():
            np.testing.assert_array_equal(stored[field], expected[field])
    scene.to_parquet(tmp_path / "a.parquet")
    np.testing.assert_array_equal(pq.read_table(tmp_path / "a.parquet")["sh0_r"], red)
    scene.to_ply(tmp_path / "a.ply")
    body = (tmp_path / "a.ply").read_bytes().partition(b"end_header\n")[2]
    np.testing.assert_array_equal(np.frombuffer(body, "<f4").reshape(len(red), -1)[:, 6], red)


@pytest.mark.parametrize("section", FIELDS)
def test_a_codebook_of_nulls_spoils_only_its_field(section):
    scene = small_scene(2)
    expected = oracle.decode(scene)
    del expected[FIELDS[section]]
    scene.meta[section]["codebook"] = [None] * 256
    said = f"{section}.codebook is all null.*flat.*old writer"
    assert_refused(scene.bundle_bytes(), said)
    opened = sogstream.open(scene.bundle_bytes())
    assert_matches_reference(opened.select(list(expected)).read(), expected)
    lazy = getattr(opened, {"scales": "covariances", "sh0": "colors", "shN": "shN"}[section])
    for read in (lazy.compute, opened.stats):
        with pytest.raises(sogstream.FormatError, match=said):
            read()


def with_files(entry, folder=""):
    """The files of a scene whose `files` hold `entry(name)`, with the images in `folder`."""
    scene = small_scene(2)
    for section in ("means", "quats", "scales", "sh0", "shN"):
        scene.meta[section]["files"] = [entry(name) for name in scene.meta[section]["files"]]
    scene.images = {folder + name: image for name, image in scene.images.items()}
    return scene.files()


def publish(folder, files):
    for name, data in files.items():
        write_file(folder / name, data)
    return folder


@pytest.mark.parametrize(
    ("prefix", "folder"), [("./", ""), ("images/", "images/"), (".\\images\\", "images/")]
)
def test_paths_in_files(tmp_path, prefix, folder):
    files = with_files(lambda name: prefix + name, folder)
    with Server(publish(tmp_path, files)) as server:
        for source in (tmp_path, server.url("meta.json"), zip_bytes(files, prefix="top/")):
            assert_reads_as(source, small_scene(2))
            assert sogstream.validate(source) == []


def test_a_url_in_files_is_the_file_beside_the_json(tmp_path):
    with Server(tmp_path) as home, Server(tmp_path) as mirror:
        files = with_files(lambda name: home.url(f"my scan/{name}") + "?v=2")
        folder = publish(tmp_path / "my scan", files)
        publish(tmp_path / "copy", files)
        write_file(tmp_path / "scan.sog", zip_bytes(files))
        for source in (folder, tmp_path / "copy", mirror.url("scan.sog")):
            assert_reads_as(source, small_scene(2))
        assert_refused(mirror.url("my scan/meta.json"), "outside the JSON's own folder")
        assert home.requests == []
        assert_reads_as(home.url("my scan/meta.json"), small_scene(2))
        assert_refused(home.url("copy/meta.json"), "outside the JSON's own folder")


def test_two_urls_of_one_file_name():
    files = with_files(lambda name: f"http://127.0.0.1/{name}/image.webp")
    assert_refused(zip_bytes(files), "both stand for 'image.webp'")


@pytest.mark.parametrize(
    "others",
    [{}, {"settings.json": b'{"version": 2}'}, {"a.json": b"[]", "b.json": b"{", "._a.sog": b""}],
    ids=["alone", "settings", "litter"],
)
def test_a_folder_with_one_bundle(tmp_path, others):
    scene = small_scene(2)
    publish(tmp_path, {"index.sog": scene.bundle_bytes(), "index.html": b"<html>", **others})
    assert_reads_as(tmp_path, scene)
    scene.write_bundle(tmp_path / "second.sog")
    with pytest.raises(sogstream.NotFoundError, match="many scenes"):
        sogstream.open(tmp_path)


def test_a_scene_json_of_any_name_wins_over_a_bundle(tmp_path):
    small_scene(2).write_folder(tmp_path).joinpath("meta.json").rename(tmp_path / "scan.json")
    publish(tmp_path, {"old.sog": make_scene(5).bundle_bytes(), "settings.json": b"{}"})
    assert_reads_as(tmp_path, small_scene(2))


@pytest.mark.parametrize("code", [0, 3_000_000], ids=["short", "after the viewer's code"])
def test_a_scene_inside_a_page(tmp_path, code):
    data = base64.b64encode(small_scene().bundle_bytes())
    page = b'<!doctype html><script>%s fetch("data:application/octet-stream;base64,%s")</script>'
    path = write_file(tmp_path / "viewer.html", page % (b";" * code, data))
    with Server(tmp_path) as server:
        for source in (path, server.url("viewer.html")):
            assert_refused(source, "viewer.html: .*the scene inside the page")


@pytest.mark.parametrize("name", ["means_u.webp", "shN_labels.webp"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("WEBP", {}), ("WEBP", {"icc_profile": bytes(70_000)}), ("JPEG", {})],
    ids=["WebP", "WebP with a long profile", "JPEG"],
)
def test_loss_where_it_scrambles_values(name, kind, options):
    scene = small_scene(2)
    lossy = saved(scene.images[name][..., :3], kind, quality=90, **options)
    bundle = zip_bytes(scene.files() | {name: lossy})
    assert_refused(bundle, rf"{name} is a lossy .*optimiser.*Limits\(lossy=True\)")
    assert only_finding(bundle).startswith("error")

    anyway = sogstream.Limits(lossy=True)
    scene.images[name] = np.array(Image.open(io.BytesIO(lossy)).convert("RGBA"))
    assert_reads_as(bundle, scene, limits=anyway)
    assert only_finding(bundle, limits=anyway).startswith("note")
    assert_refused(bundle, "is a lossy")  # what was just decoded must not be served from a cache


def test_centres_that_were_reduced_to_a_palette():
    scene, reduced = make_scene(2000), io.BytesIO()
    Image.fromarray(scene.images["means_u.webp"][..., :3]).quantize(256).save(reduced, "PNG")
    assert_refused(zip_bytes(scene.files() | {"means_u.webp": reduced.getvalue()}), "lossy PNG")


def test_an_unfinished_download(tmp_path):
    image = make_scene(5000).write_folder(tmp_path) / "means_l.webp"
    data = image.read_bytes()
    image.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with Server(tmp_path) as server:
        for source in (tmp_path, server.url("meta.json")):
            assert_refused(source, "means_l.webp ends in .*zeros.*unfinished download")
            assert "unfinished download" in only_finding(source)


def test_in_a_bundle_the_crc_decides_about_zeros():
    files = small_scene(2).files()
    files["quats.webp"] += bytes(5000)
    assert_reads_as(zip_bytes(files), small_scene(2))
    assert sogstream.validate(zip_bytes(files)) == []
