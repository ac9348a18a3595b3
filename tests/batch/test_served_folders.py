"""A batch cannot list a folder over HTTP, so the folder's JSON must tell of a change."""

import os

import pytest

import sogstream
from tests.io.scenes import FIRST, SECOND
from tests.support.server import Server


def status(server, folder):
    [outcome] = sogstream.convert_many([server.url("scan/meta.json")], folder, overwrite=True)
    return outcome.status


def test_without_an_etag_a_batch_goes_by_the_date_of_the_json(tmp_path):
    FIRST.write_folder(scan := tmp_path / "site/scan")
    with Server(scan.parent, etag=False) as server:
        assert [status(server, tmp_path / "out") for _ in range(2)] == ["written", "skipped"]
        (scan / "quats.webp").write_bytes(SECOND.files()["quats.webp"])
        os.utime(scan / "meta.json", (os.path.getmtime(scan / "meta.json") + 60,) * 2)
        assert status(server, tmp_path / "out") == "written"
    quats = sogstream.open(tmp_path / "out/scan.zarr").read("quats")["quats"]
    assert quats == pytest.approx(sogstream.open(scan).read("quats")["quats"])


def test_our_own_json_tells_where_the_server_does_not(tmp_path):
    scene, scan = sogstream.open(FIRST.bundle_bytes()), tmp_path / "site/scan"
    scene.to_sog(scan)
    with Server(scan.parent, etag=False, last_modified=False) as server:
        assert [status(server, tmp_path / "out") for _ in range(2)] == ["written", "skipped"]
        scene.assign(opacities=scene.opacities / 2).to_sog(scan, overwrite=True)
        assert status(server, tmp_path / "out") == "written"
