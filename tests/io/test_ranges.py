"""A large file is read by ranges, which never come from two versions of it."""

import io
import os
import pickle
import random
import uuid
import zipfile

import numpy as np
import pytest

import sogstream
from sogstream.io.changes import PinnedFile
from sogstream.io.locating import locate
from tests.support.server import Server
from tests.support.synthetic import write_file

OLD = random.Random(0).randbytes(200_000)
NEW = OLD[:100_000] + OLD[100_000:][::-1]  # of the same size, and with the same start


def pinned(source, options=None):
    location = locate(source, options, sogstream.Limits())
    return pickle.loads(pickle.dumps(PinnedFile.of(location, location.head(4096))))


def check(file, replace):
    assert bytes(file.read_range(90_000, 110_000)) == OLD[90_000:110_000]
    file.read_into(199_000, rows := np.empty((50, 5), np.uint32))
    assert rows.tobytes() == OLD[199_000:]
    if replace:
        replace()
        with pytest.raises(sogstream.ChangedError):
            file.read_range(90_000, 110_000)
        with pytest.raises(sogstream.ChangedError):
            file.read_into(90_000, bytearray(20_000))


def test_bytes():
    check(pinned(OLD), None)


@pytest.mark.parametrize("kind", ["local", "memory", "http", "s3", "azure", "hf", "webdav"])
@pytest.mark.parametrize("new", [NEW, OLD[:10]], ids=["same size", "shorter"])
def test_each_filesystem(site_of, kind, new):
    site, key = site_of(kind), f"{uuid.uuid4().hex}/a.bin"
    site.put({key: OLD})
    if hasattr(site, "folder"):
        os.utime(site.folder / key, (1e9, 1e9))
    check(pinned(site.url(key), site.options), lambda: site.put({key: new}))


@pytest.mark.parametrize("kind", ["http", "s3"])
def test_a_range_is_one_request(request, kind):
    if kind == "s3":
        log = request.getfixturevalue("s3")
        file = pinned(log.put("ranges.bin", OLD), log.storage_options)
    else:
        log = request.getfixturevalue("server")
        write_file(log.folder / "a.bin", OLD)
        file = pinned(log.url("a.bin"))
    log.reset()
    file.read_range(5, 50_005)
    assert (len(log.requests), log.bytes_sent) == (1, 50_000)


@pytest.mark.parametrize(
    ("switches", "new"),
    [({"etag": False}, NEW), ({"etag": False, "last_modified": False}, OLD[::-1])],
    ids=["dates alone", "no validators"],
)
def test_a_server_without_etags(tmp_path, switches, new):
    os.utime(path := write_file(tmp_path / "a.bin", OLD), (1e9, 1e9))
    with Server(tmp_path, **switches) as server:
        check(pinned(server.url("a.bin")), lambda: path.write_bytes(new))


def zipped(data, method):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.bin", data)
    return whole.getvalue()


def test_a_stored_member(server):
    os.utime(path := write_file(server.folder / "a.zip", zipped(OLD, 0)), (1e9, 1e9))
    check(pinned(f"zip://a.bin::{server.url('a.zip')}"), lambda: path.write_bytes(zipped(NEW, 0)))


def test_a_deflated_member_is_one_checked_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("sogstream.io.zip_files._INFLATING_STEP", 30_000)
    path = write_file(tmp_path / "a.zip", zipped(OLD, zipfile.ZIP_DEFLATED))
    read, unread = pinned(f"zip://a.bin::{path}"), pinned(f"zip://a.bin::{path}")
    check(read, None)
    path.write_bytes(zipped(NEW, zipfile.ZIP_DEFLATED))
    os.utime(path, (1e9, 1e9))
    check(read, None)
    with pytest.raises(sogstream.ChangedError):
        unread.read_range(0, 10)


def test_a_range_of_a_stored_member_is_one_request(tmp_path):
    write_file(tmp_path / "a.zip", zipped(OLD, zipfile.ZIP_STORED))
    with Server(tmp_path) as server:
        file = pinned(f"zip://a.bin::{server.url('a.zip')}")
        before = len(server.requests)
        assert bytes(file.read_range(90_000, 110_000)) == OLD[90_000:110_000]
        assert len(server.requests) == before + 1
