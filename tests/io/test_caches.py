"""One cache in front of two sources that have the same path."""

import fsspec
import pytest

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, holds
from tests.support import cloud_mocks
from tests.support.file_servers import PASSWORD, ftp_server, webdav_server
from tests.support.server import Server


@pytest.fixture
def folders(tmp_path):
    for name, synthetic in ("first", FIRST), ("second", SECOND):
        synthetic.write_bundle(tmp_path / name / "a.sog")
    return tmp_path / "first", tmp_path / "second"


@pytest.fixture(params=["simplecache", "filecache"])
def assert_kept_apart(request, tmp_path):
    def check(*sources):
        cache = {request.param: {"cache_storage": str(tmp_path / "cache")}}
        for (url, options), synthetic in zip(sources * 2, (FIRST, SECOND) * 2, strict=True):
            scene = sogstream.open(f"{request.param}::{url}", storage_options=cache | options)
            assert holds(scene, synthetic)

    return check


def test_two_servers(folders, assert_kept_apart):
    with ftp_server({"me": folders[0]}) as first, ftp_server({"me": folders[1]}) as second:
        urls = [f"ftp://me:{PASSWORD}@127.0.0.1:{port}/a.sog" for port in (first, second)]
        assert_kept_apart(*[(url, {}) for url in urls])


def test_two_accounts(folders, assert_kept_apart):
    with ftp_server({"ann": folders[0], "bob": folders[1]}) as port:
        urls = [f"ftp://{user}:{PASSWORD}@127.0.0.1:{port}/a.sog" for user in ("ann", "bob")]
        assert_kept_apart(*[(url, {}) for url in urls])


def test_two_endpoints(folders, assert_kept_apart):
    with webdav_server(folders[0]) as first, webdav_server(folders[1]) as second:
        options = [{"webdav": {"base_url": address}} for address in (first, second)]
        assert_kept_apart(*[("webdav://a.sog", each) for each in options])


def test_two_queries(folders, assert_kept_apart, tmp_path):
    with Server(tmp_path) as server:
        server.switches.redirects = {
            f"/get.sog?id={folder.name}": server.url(f"{folder.name}/a.sog") for folder in folders
        }
        urls = [f"{server.url('get.sog')}?id={folder.name}" for folder in folders]
        assert_kept_apart(*[(url, {}) for url in urls])


def test_two_azure_endpoints_of_the_environment(monkeypatch, tmp_path):
    cache = {"simplecache": {"cache_storage": str(tmp_path)}}
    for synthetic in FIRST, SECOND:
        with cloud_mocks.azure_server({"a.sog": synthetic.bundle_bytes()}) as connection:
            monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
            fsspec.get_filesystem_class("az").clear_instance_cache()
            url = f"simplecache::az://{cloud_mocks.CONTAINER}/a.sog"
            assert holds(sogstream.open(url, storage_options=cache), synthetic)
    fsspec.get_filesystem_class("az").clear_instance_cache()


def test_a_destination_behind_a_cache_is_written(tmp_path):
    as_scene(FIRST).to_zarr(f"simplecache::memory://{tmp_path.name}/a.zarr")
    assert holds(sogstream.open(f"memory://{tmp_path.name}/a.zarr"), FIRST)
