"""Servers whose habits once looked like faults, and faults that once went unseen."""

import os
import shutil
import time
from email.utils import formatdate

import aiohttp
import brotli
import numcodecs
import pytest
from packaging.version import Version

import sogstream
from tests.io.scenes import FIRST, LARGE, SECOND, as_scene, holds
from tests.support.assets import ASSETS
from tests.support.file_servers import HttpsServer
from tests.support.responses import Response
from tests.support.server import Server
from tests.support.synthetic import write_file, zip_bytes


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


def always(server, habit):
    server.script(*[habit] * 100)


def backdate(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("layout", [{}, {"packed": True}], ids=["float", "packed"])
def test_a_store_swapped_for_an_older_one(server, layout, tmp_path):
    as_scene(SECOND).to_zarr(tmp_path / "older.zarr", **layout)
    backdate(tmp_path / "older.zarr")
    as_scene(FIRST).to_zarr(tmp_path / "a.zarr", **layout)
    scene = sogstream.open(server.url("a.zarr"))
    shutil.rmtree(tmp_path / "a.zarr")
    (tmp_path / "older.zarr").rename(tmp_path / "a.zarr")
    with pytest.raises(sogstream.ChangedError):
        scene.read()
    assert holds(sogstream.open(server.url("a.zarr")), SECOND)


def test_a_format_1_store_swapped_for_an_older_one(server, tmp_path):
    shutil.copytree(ASSETS / "stores/float.zarr", tmp_path / "a.zarr")
    scene = sogstream.open(server.url("a.zarr"))
    shutil.copytree(ASSETS / "stores/compressed.zarr", tmp_path / "a.zarr", dirs_exist_ok=True)
    backdate(tmp_path)
    with pytest.raises(sogstream.ChangedError):
        scene.read()


@pytest.mark.parametrize("etag", [True, False])
def test_a_folder_swapped_for_an_older_one(server, etag, tmp_path):
    server.switches.etag = etag
    FIRST.write_folder(tmp_path / "scan")
    scene = sogstream.open(server.url("scan/"))
    backdate(SECOND.write_folder(tmp_path / "scan"))
    with pytest.raises(sogstream.ChangedError):
        scene.read()


@pytest.mark.parametrize("key", ["scan/", "scan.sog"])
def test_a_server_that_dates_every_answer_anew(server, key, tmp_path):
    def dated_now(handler, response):
        now = formatdate(time.time() + 5 * len(server.requests), usegmt=True)
        handler.send(
            Response(response.status, response.headers | {"Last-Modified": now}, response.body)
        )

    LARGE.write_folder(tmp_path / "scan")
    LARGE.write_bundle(tmp_path / "scan.sog")
    server.switches.etag = server.switches.last_modified = False
    always(server, dated_now)
    assert holds(sogstream.open(server.url(key)), LARGE)


def test_anonymous_azure_is_read_by_ranges(server, tmp_path):
    def without_accept_ranges(handler, response):
        response.headers.pop("Accept-Ranges", None)
        handler.send(response)

    # A small file would be taken whole.
    write_file(tmp_path / "a.sog", zip_bytes({"padding": bytes(2**21), **LARGE.files()}))
    server.switches.suffix_ranges = False
    always(server, without_accept_ranges)
    scene = sogstream.open(server.url("a.sog"))
    server.reset()
    always(server, without_accept_ranges)
    assert holds(scene.select("opacities"), LARGE)
    assert [request.status for request in server.requests] == [206]


@pytest.mark.parametrize("key", ["scan/meta.json", "scan.sog"])
@pytest.mark.parametrize(
    ("encoding", "compress"), [("br", brotli.compress), ("zstd", numcodecs.Zstd().encode)]
)
def test_bodies_that_are_compressed_unasked(server, key, encoding, compress, tmp_path):
    def compressed(handler, response):
        headers = response.headers | {"Content-Encoding": encoding}
        handler.send(Response(200, headers, compress(response.body)) if response.body else response)

    FIRST.write_folder(tmp_path / "scan")
    FIRST.write_bundle(tmp_path / "scan.sog")
    server.switches.ranges = False
    always(server, compressed)
    if encoding == "zstd" and Version(aiohttp.__version__) < Version("3.13"):
        with pytest.raises(sogstream.SourceError, match="needs aiohttp"):
            sogstream.open(server.url(key))
    else:
        assert holds(sogstream.open(server.url(key)), FIRST)


@pytest.mark.parametrize("link", ["s/x7", "latest/meta.json"])
def test_a_short_link_to_a_json(server, link, tmp_path):
    FIRST.write_folder(tmp_path / "scans/7")
    server.switches.redirects = {f"/{link}": server.url("scans/7/meta.json")}
    assert holds(sogstream.open(server.url(link)), FIRST)


@pytest.mark.parametrize("blob", ["blobs/8f3a.json", "cdn/meta.json"])
def test_a_json_that_is_kept_apart_from_its_images(server, blob, tmp_path):
    write_file(tmp_path / blob, (FIRST.write_folder(tmp_path / "scan") / "meta.json").read_bytes())
    server.switches.redirects = {"/scan/meta.json": server.url(blob)}
    assert holds(sogstream.open(server.url("scan/meta.json")), FIRST)


def test_a_refusal_at_the_end_of_a_link_brings_no_stale_images(server, tmp_path):
    def refusing_images(handler, response):
        handler.send(Response(403, {}) if handler.path == "/new/means_l.webp" else response)

    FIRST.write_folder(tmp_path / "old")
    SECOND.write_folder(tmp_path / "new")
    server.switches.redirects = {"/old/meta.json": server.url("new/meta.json")}
    always(server, refusing_images)
    with pytest.raises(sogstream.AccessError):
        sogstream.open(server.url("old/meta.json")).read()


def test_a_link_to_a_stores_root(server, tmp_path):
    as_scene(FIRST).to_zarr(tmp_path / "7.zarr")
    server.switches.redirects = {"/latest/zarr.json": server.url("7.zarr/zarr.json")}
    assert holds(sogstream.open(server.url("latest/zarr.json")), FIRST)


def test_a_bundle_at_a_url_that_looks_like_a_folder(server, tmp_path):
    LARGE.write_bundle(tmp_path / "download")
    server.switches.query = "id=7"
    assert holds(sogstream.open(server.url("download/") + "?id=7"), LARGE)


def test_a_certificate_that_is_not_trusted_is_refused(tmp_path):
    FIRST.write_bundle(tmp_path / "a.sog")
    with HttpsServer(tmp_path) as server, pytest.raises(sogstream.SourceError, match="certificate"):
        sogstream.open(server.url("a.sog"), storage_options={"retries": 0})
