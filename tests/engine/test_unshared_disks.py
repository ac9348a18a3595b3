"""A worker with a disk of its own. `/proc/self/cwd` is one name for each process's own folder."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import sogstream
from tests.support.cluster import local_client
from tests.support.synthetic import make_scene, write_streamed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

OWN = Path("/proc/self/cwd")


@pytest.fixture(scope="module")
def client():
    with local_client(1, 1) as client:
        yield client


@pytest.fixture
def workers_disk(client, tmp_path, monkeypatch):
    for side in "client", "worker":
        (tmp_path / side / "out").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "client")
    client.run(os.chdir, tmp_path / "worker")
    monkeypatch.setattr(os.path, "realpath", os.path.abspath)  # to keep the name that both use
    return tmp_path / "worker"


def refused():
    return pytest.raises(sogstream.ClusterError, match="do not share that disk")


def test_a_destination_that_only_the_client_has(workers_disk, tmp_path):
    source = make_scene(50).write_bundle(tmp_path / "a.sog")
    city = write_streamed(tmp_path / "city", [[make_scene(50)]])
    for to in "zarr", "ply", "parquet", "png", "sog", "streamed":
        with refused():
            sogstream.convert_many([source], OWN / "out", to=to)
    assert not os.listdir("out")
    for scene, name in (source, "a.zarr"), (source, "a/lod-meta.json"), (city, "b/lod-meta.json"):
        with refused():
            sogstream.convert(scene, OWN / "out" / name)
    assert not os.listdir(workers_disk / "out")
    for name in "c.ply", "c.sog", "c/meta.json":  # the client writes these
        sogstream.convert(source, OWN / "out" / name)
        assert len(sogstream.open(OWN / "out" / name)) == 50


def test_a_source_that_only_the_client_has(workers_disk, tmp_path):
    source = make_scene(50).write_bundle(OWN / "a.sog")
    for job in (
        lambda: sogstream.convert(source, tmp_path / "a.zarr"),
        lambda: sogstream.convert_many([source], tmp_path / "out"),
        lambda: sogstream.catalog([source]),
        lambda: sogstream.open(source).stats(),
        lambda: sogstream.open(source).means.compute(),
    ):
        with refused():
            job()
    [finding] = sogstream.validate(source, deep=True)
    assert "do not share that disk" in finding.message


def test_another_file_of_the_same_name(workers_disk, tmp_path):
    make_scene(60).write_bundle(workers_disk / "a.sog")
    source = make_scene(50).write_bundle(OWN / "a.sog")
    with refused():
        sogstream.convert_many([source], tmp_path / "out")
    sogstream.convert(source, OWN / "a.ply")
    shutil.copy("a.ply", workers_disk)
    with pytest.raises(sogstream.ChangedError, match="does not share the client's disk"):
        sogstream.open(OWN / "a.ply").stats()
