"""Servers, clocks and options that are a little off, but mean no harm."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import sogstream
from tests.support.assets import SINGLE
from tests.support.reference import assert_same
from tests.support.server import Server

BUNDLE, FOLDER = SINGLE["v2-sh3"], SINGLE["v2-sh1"]


@pytest.fixture
def server(tmp_path):
    shutil.copy(BUNDLE, tmp_path / "scan.sog")
    shutil.copytree(FOLDER, tmp_path / "scan")
    with Server(tmp_path) as running:
        yield running


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_without_a_folder_downloads_once(server, cache):
    assert_same(
        sogstream.open(f"{cache}::{server.url('scan.sog')}").read(), sogstream.open(BUNDLE).read()
    )
    assert server.bytes_sent < 1.1 * BUNDLE.stat().st_size


def test_files_dated_in_the_future_are_not_taken_for_new_ones(server):
    for path in (server.folder / "scan").iterdir():
        later = time.time() + 7200 + 2 * (path.suffix == ".webp")
        os.utime(path, (later, later))
    assert_same(sogstream.open(server.url("scan/")).read(), sogstream.open(FOLDER).read())


def test_a_bundle_with_another_etag_but_the_same_bytes_and_date(server):
    scene, path = sogstream.open(server.url("scan.sog")), server.folder / "scan.sog"
    before = path.stat().st_mtime_ns
    os.utime(path, ns=(before ^ 1, before ^ 1))  # as on a mirror: the same second
    assert_same(scene.read(), sogstream.open(BUNDLE).read())


def test_the_json_is_confirmed_by_its_etag(server):
    scene = sogstream.open(server.url("scan/meta.json"))
    server.reset()
    scene.read("opacities")
    assert [(asked.path, asked.status) for asked in server.requests] == [
        ("scan/sh0.webp", 200),
        ("scan/meta.json", 304),
    ]


def test_a_failed_program_ends_though_other_downloads_stall(server):
    ended = threading.Event()
    (server.folder / "scan/means_l.webp").unlink()
    server.switches.before = lambda asked: asked.path == "scan/quats.webp" and ended.wait(100)
    program = f"import sogstream; sogstream.open('{server.url('scan/')}').read()"
    try:
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    finally:
        ended.set()
    assert b"NotFoundError" in result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"auth": {"user": "a"}},
        {"auth": ["a"]},
        {"client_kwargs": "x"},
        {"http": "x"},
        {"header": {}},
    ],
    ids=str,
)
def test_malformed_options_are_named(server, options):
    with pytest.raises(sogstream.OptionError, match=next(iter(options))):
        sogstream.open(server.url("scan.sog"), storage_options=options)


@pytest.mark.parametrize(
    "name", [Path("http://me:SECRET@127.0.0.1/a.sog"), "me:SECRET@host/a.sog", "host/a.sog?SECRET"]
)
def test_a_url_taken_for_a_path_keeps_its_secret(name):
    with pytest.raises(FileNotFoundError, match=r"a\.sog") as raised:
        sogstream.open(name)
    assert "SECRET" not in str(raised.value)


def test_reading_a_folder_leaves_the_garbage_collector_nothing_to_report(server, monkeypatch):
    """Python 3.13 reports a BufferError for a BytesIO that is collected with a view of it."""
    monkeypatch.setattr(sys, "unraisablehook", (reports := []).append)
    sogstream.open(server.url("scan/")).means.compute()
    gc.collect()
    assert [report.exc_value for report in reports if report.exc_type is BufferError] == []
