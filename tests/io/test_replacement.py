"""A scene that is replaced after `open` gives an error, never a mixture."""

import os
import time

import pytest

import sogstream
from tests.io.conftest import in_folder
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.synthetic import write_file, zip_bytes

BARE = {"etag": False, "last_modified": False}


def replace(site, files, *, age=0):
    for name, data in {"scan.sog": zip_bytes(files), **in_folder("scan", files)}.items():
        os.utime(write_file(site / name, data), (time.time() - age,) * 2)


@pytest.mark.parametrize("name", ["scan.sog", "scan"])
def test_local(site, other_files, name):
    scene = sogstream.open(site / name)
    replace(site, other_files)
    with pytest.raises(sogstream.ChangedError, match=r"replaced.*open it again"):
        scene.read()


@pytest.mark.parametrize("name", ["scan.sog", "scan/"])
@pytest.mark.parametrize(
    ("switches", "age"),
    [({}, -1), ({}, 3600), (BARE, 0), ({"framing": "chunked", "etag": False}, -1)],
    ids=["uploaded now", "moved in with its dates", "no validators", "dates alone"],
)
def test_http(site, other_files, name, switches, age):
    with Server(site, **switches) as server:
        scene = sogstream.open(server.url(name))
        replace(site, other_files, age=age)
        with pytest.raises(sogstream.ChangedError, match="replaced"):
            scene.read("quats")


def test_an_image_uploaded_long_after_its_json_is_no_replacement(server, expected):
    os.utime(server.folder / "scan/quats.webp", (time.time() - 3600,) * 2)
    assert_same(sogstream.open(server.url("scan/")).read(), expected)


def test_the_crc_tells_where_the_server_does_not(site, files):
    with Server(site, **BARE) as server:
        scene = sogstream.open(server.url("scan.sog"))
        write_file(site / "scan.sog", zip_bytes(files | {"quats.webp": files["quats.webp"][::-1]}))
        with pytest.raises(sogstream.FormatError, match=r"CRC.*replaced"):
            scene.read("quats")


@pytest.mark.parametrize("name", ["scan.sog", "scan"])
def test_s3(s3, site, other_files, name):
    s3.fs.put(f"{site}/", s3.url(f"replaced-{name}/"), recursive=True)
    scene = sogstream.open(s3.url(f"replaced-{name}/{name}"), storage_options=s3.storage_options)
    replace(site, other_files)
    s3.fs.put(f"{site}/", s3.url(f"replaced-{name}/"), recursive=True)
    with pytest.raises(sogstream.SogError, match="replaced"):
        scene.read("quats")


def test_a_cache_does_not_join_an_old_json_to_new_images(server, other_files, tmp_path):
    url, options = f"simplecache::{server.url('scan/meta.json')}", {"cache_storage": str(tmp_path)}
    sogstream.open(url, storage_options=options)
    replace(server.folder, other_files)
    with pytest.raises(sogstream.ChangedError, match="empty the cache"):
        sogstream.open(url, storage_options=options).read("quats")


@pytest.mark.parametrize("name", ["scan.sog", "scan"])
@pytest.mark.parametrize("remote", [False, True])
def test_opening_again_gives_the_new_scene(site, other_files, name, remote):
    with Server(site, **BARE) as server:
        source = server.url(name) if remote else site / name
        sogstream.open(source).quats.compute()
        replace(site, other_files)
        found = {"quats": sogstream.open(source).quats.compute()}
    assert_same(found, sogstream.open(zip_bytes(other_files)).read("quats"))
