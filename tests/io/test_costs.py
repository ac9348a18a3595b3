"""Requests and bytes: only what is needed is fetched, once, and side by side."""

import threading
import uuid

import pytest

import sogstream
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, write_streamed, zip_bytes

IMAGES = {
    "means": ["means_l.webp", "means_u.webp"],
    "quats": ["quats.webp"],
    "opacities": ["sh0.webp"],
    "covariances": ["quats.webp", "scales.webp"],
}
MEMBER_HEADER = 64


@pytest.fixture(params=["http", "s3"])
def host(request):
    """A log of requests, and a function that publishes files and opens one of them."""
    if request.param == "http":
        log = request.getfixturevalue("server")
        options, put = None, lambda name, data: write_file(log.folder / name, data)
    else:
        log = request.getfixturevalue("s3")
        options, put = log.storage_options, log.put
    folder = uuid.uuid4().hex

    def publish(files, name):
        for path, data in files.items():
            put(f"{folder}/{path}", data)
        log.reset()
        return sogstream.open(log.url(f"{folder}/{name}"), storage_options=options)

    return log, publish


@pytest.mark.parametrize("comment", [b"", b"zipped by hand " * 200], ids=["plain", "comment"])
@pytest.mark.parametrize("meta_first", [False, True])
def test_opening_a_bundle(host, files, meta_first, comment):
    log, publish = host
    ordered = {"meta.json": b"", **files} if meta_first else files
    publish({"scan.sog": zip_bytes(ordered, comment=comment)}, "scan.sog")
    assert len(log.requests) <= 2 + meta_first
    assert log.bytes_sent <= 128_000


@pytest.mark.parametrize("bundled", [True, False], ids=["bundle", "folder"])
def test_a_field_costs_its_images_alone(host, files, bundled):
    log, publish = host
    scene = publish({"a.sog": zip_bytes(files)}, "a.sog") if bundled else publish(files, "")
    for field, images in IMAGES.items():
        log.reset()
        scene.read(field)
        # Over HTTP, a folder's JSON is confirmed once its images have arrived.
        confirmations = [asked for asked in log.requests if asked.status == 304]
        assert len(confirmations) == (not bundled and isinstance(log, Server))
        assert len(log.requests) == len(images) + len(confirmations), field
        assert log.bytes_sent <= sum(len(files[name]) + MEMBER_HEADER for name in images)


def test_dask_blocks_share_one_request(server):
    scene = sogstream.open(server.url("scan.sog"), chunks=1000)
    server.reset()
    (scene.opacities.sum() + scene.sh0.sum()).compute()
    assert len(server.requests) == 1


@pytest.mark.parametrize("suffix", ["zarr", "ply"])
def test_a_conversion_fetches_each_byte_once(host, files, tmp_path, suffix):
    log, publish = host
    bundle = zip_bytes(files)
    getattr(publish({"scan.sog": bundle}, "scan.sog"), f"to_{suffix}")(tmp_path / f"out.{suffix}")
    assert log.bytes_sent == len(bundle)


def test_a_server_without_ranges_is_asked_once(server, expected):
    server.switches.ranges = False
    scene = sogstream.open(server.url("scan.sog"))
    assert_same(scene.read(), expected)
    scene.means.compute()
    assert len(server.requests) == 1


def test_images_download_side_by_side(server, files, expected):
    scene = sogstream.open(server.url("scan/meta.json"))
    all_asked_for = threading.Barrier(len(files) - 1, timeout=20)
    server.switches.before = lambda request: ".webp" in request.path and all_asked_for.wait()
    assert_same(scene.read(), expected)
    assert not all_asked_for.broken


def test_the_metadata_of_parts_downloads_side_by_side(server):
    write_streamed(server.folder / "city", [[make_scene(10, seed=seed) for seed in range(6)]])
    all_asked_for = threading.Barrier(6, timeout=20)
    server.switches.before = lambda request: "/0_" in request.path and all_asked_for.wait()
    assert len(sogstream.open(server.url("city/lod-meta.json"))) == 60
    assert len(server.requests) == 7
    assert not all_asked_for.broken


@pytest.mark.parametrize("name", ["scan.sog", "scan/meta.json"])
def test_validate_fetches_a_few_kb(server, name):
    assert sogstream.validate(server.url(name)) == []
    assert server.bytes_sent < 32_000
