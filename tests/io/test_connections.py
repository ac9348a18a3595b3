"""Servers that hang up, refuse a login, or allow only some changes."""

import os
import time

import fsspec
import pytest
from botocore.exceptions import EndpointConnectionError
from pyftpdlib.filesystems import AbstractedFS

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, holds
from tests.io.sites import files_in
from tests.support.file_servers import PASSWORD, USER, ftp_server


def ftp_url(port, key):
    return f"ftp://{USER}:{PASSWORD}@127.0.0.1:{port}/{key}"


@pytest.mark.parametrize("kind", ["ftp", "sftp"])
def test_a_wrong_password(site_of, kind):
    site = site_of(kind)
    with pytest.raises(sogstream.AccessError) as caught:
        sogstream.open(site.url("a.sog").replace(PASSWORD, "hunter2"), storage_options=site.options)
    assert "hunter2" not in str(caught.value)


def test_a_scene_outlives_an_idle_ftp_connection(tmp_path):
    FIRST.write_folder(tmp_path / "scan")
    with ftp_server({USER: tmp_path}, idle_seconds=0.3) as port:
        scene = sogstream.open(ftp_url(port, "scan/meta.json"))
        time.sleep(0.5)
        assert holds(scene.select("opacities"), FIRST)


def test_a_dead_sftp_connection_does_not_make_a_folder_look_empty(site_of):
    site = site_of("sftp")
    site.put({"dropped/notes.txt": b"mine"})
    fsspec.url_to_fs(site.url("dropped"), **site.options)[0].client.close()  # fsspec keeps it
    with pytest.raises(sogstream.ExistsError, match="did not write"):
        as_scene(FIRST).to_zarr(site.url("dropped"), storage_options=site.options)


def test_an_account_that_may_not_rename_keeps_its_old_file(tmp_path):
    (tmp_path / "a.ply").write_bytes(b"old")
    with (
        ftp_server({USER: tmp_path}, permissions="elradmw") as port,
        pytest.raises(sogstream.DestinationError),
    ):
        as_scene(FIRST).to_ply(ftp_url(port, "a.ply"), overwrite=True)
    assert files_in(tmp_path) == {"a.ply": b"old"}


def test_a_server_that_renames_only_to_a_free_name(tmp_path, monkeypatch):
    def rename(_, old, new):
        os.link(old, new)
        os.remove(old)

    monkeypatch.setattr(AbstractedFS, "rename", rename)
    with ftp_server({USER: tmp_path}) as port:
        for synthetic in FIRST, SECOND:
            as_scene(synthetic).to_ply(ftp_url(port, "out/a.ply"), overwrite=True)
    as_scene(SECOND).to_ply(tmp_path / "clean/a.ply")
    assert files_in(tmp_path / "out") == files_in(tmp_path / "clean")


def test_a_missing_tar_file(tmp_path):
    with pytest.raises(sogstream.NotFoundError, match=r"absent\.tar"):
        sogstream.open(f"tar://a.sog::{tmp_path}/absent.tar")


@pytest.mark.parametrize("suffix", ["ply", "parquet"])
def test_an_upload_whose_server_goes_away(s3, suffix, monkeypatch):
    def unreachable(*_, **__):
        raise EndpointConnectionError(endpoint_url=s3.endpoint)  # which is no OSError

    monkeypatch.setattr("s3fs.core.S3File._call_s3", unreachable)
    with pytest.raises(sogstream.DestinationError, match="cannot be written"):
        write = getattr(as_scene(FIRST), f"to_{suffix}")
        write(s3.url(f"unreachable/a.{suffix}"), storage_options=s3.storage_options)


def test_a_writer_outlives_an_idle_ftp_connection(tmp_path):
    with ftp_server({USER: tmp_path}, idle_seconds=0.2) as port:
        as_scene(FIRST).to_ply(ftp_url(port, "a.ply"), progress=lambda _: time.sleep(0.3))
    assert list(files_in(tmp_path)) == ["a.ply"]


def test_a_private_file_on_an_sftp_server_stays_private(site_of):
    site = site_of("sftp")
    site.put({"private/a.ply": b"old"})
    (site.folder / "private/a.ply").chmod(0o600)
    as_scene(FIRST).to_ply(site.url("private/a.ply"), overwrite=True, storage_options=site.options)
    assert (site.folder / "private/a.ply").stat().st_mode & 0o777 == 0o600


def test_a_store_that_cannot_be_listed_is_valid(s3, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    as_scene(FIRST).to_zarr(url := s3.url("unlisted.zarr"), storage_options=s3.storage_options)
    monkeypatch.setattr("s3fs.core.S3FileSystem._lsdir", refuse)
    assert sogstream.validate(url, storage_options=s3.storage_options) == []
