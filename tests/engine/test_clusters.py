"""Arrays and conversions on a dask cluster of worker processes."""

import os
import signal
import threading
from collections import Counter
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import KilledWorker

import sogstream
from sogstream.formats.sog import images
from tests.support import command
from tests.support.cluster import local_client
from tests.support.server import Server
from tests.support.stores import assert_same_scene, assert_same_values, tree, write_even_parts
from tests.support.synthetic import make_scene

PARTS, COUNT, CHUNKS = 3, 30_100, 2000


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_even_parts(tmp_path_factory.mktemp("cluster"), PARTS, COUNT)


@pytest.fixture
def server(source):
    with Server(source.parent) as server:
        yield server


def images_asked(server):
    return Counter(request.path for request in server.requests if request.path.endswith(".webp"))


def executed(dask_worker):
    return dask_worker.state.executed_count


BOX = (0, -1, -1), (9, 1, 0.5)
JOBS = {
    "stats": lambda source, folder: sogstream.open(source).stats(),
    "crop": lambda source, folder: len(sogstream.open(source).crop(*BOX)),
    "mask": lambda source, folder: len((scene := sogstream.open(source))[scene.opacities > 0.5]),
    "preview": lambda source, folder: sogstream.open(source).preview(size=32).tobytes(),
    "validate": lambda source, folder: sogstream.validate(source, deep=True),
    "batch": lambda source, folder: sogstream.convert_many([source], folder, to="ply")[0].count,
    "convert": lambda source, folder: sogstream.convert(source, folder / "a.zarr", crop=BOX).count,
}


@pytest.mark.parametrize("job", JOBS)
def test_the_client_decodes_nothing(client, source, server, job, tmp_path, monkeypatch):
    with dask.config.set(scheduler="threads"):
        expected = JOBS[job](source, tmp_path / "here")
    monkeypatch.setattr(images, "decode", None)
    assert JOBS[job](server.url(source.name), tmp_path / "there") == expected
    assert job == "validate" or set(images_asked(server).values()) == {1}


def test_results_for_the_caller_are_made_in_the_caller(client, source, tmp_path):
    before, scene = client.run(executed), sogstream.open(source)
    scene.read(), list(scene.iter_chunks()), scene.to_ply(tmp_path / "a.ply")
    assert client.run(executed) == before


def test_arrays(client, source, server):
    scene = sogstream.open(server.url(source.name))
    names = ["opacities", "colors"]
    found = dask.compute(*(scene[name] for name in names))
    assert images_asked(server) == {f"0_{part}/sh0.webp": 1 for part in range(PARTS)}
    assert_same_values(dict(zip(names, found, strict=True)), sogstream.open(source).read(names))


@pytest.mark.parametrize("packed", [False, True], ids=["float", "packed"])
def test_a_conversion_is_shared(client, source, server, packed, tmp_path):
    before, seen = client.run(executed), []
    scene = sogstream.open(server.url(source.name), chunks=CHUNKS)
    scene.to_zarr(tmp_path / "a.zarr", packed=packed, progress=seen.append)
    assert list(images_asked(server).values()) == [1] * 5 * PARTS
    assert all(count > before[worker] for worker, count in client.run(executed).items())
    assert 0 < seen[0] < seen[-1] == 1
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), sogstream.open(source))


def test_harmonics_to_s3_and_back(client, s3):
    scene = sogstream.open(make_scene(50, bands=1).bundle_bytes()).select(["shN"])
    scene.to_zarr(s3.url("cluster.zarr"), packed=True, storage_options=s3.storage_options)
    store = sogstream.open(s3.url("cluster.zarr"), storage_options=s3.storage_options)
    np.testing.assert_array_equal(store.shN.compute(), scene.read()["shN"])


def test_errors_arrive_as_they_are(client, tmp_path):
    folder = make_scene(50).write_folder(tmp_path / "sog")
    (folder / "quats.webp").write_bytes(b"<html>")
    scene = sogstream.open(folder)
    with pytest.raises(sogstream.FormatError, match=r"quats\.webp"):
        scene.quats.compute()
    with pytest.raises(sogstream.FormatError, match=r"quats\.webp"):
        scene.to_zarr(tmp_path / "a.zarr")


def test_a_conversion_inside_a_task(client, tmp_path):
    source = make_scene(50).write_bundle(tmp_path / "a.sog")
    assert client.submit(sogstream.convert, source, tmp_path / "a.zarr").result().count == 50
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), sogstream.open(source))


def test_a_batch_from_the_command_line(client, tmp_path):
    def total():
        return sum(client.run(executed).values())

    for seed, name in enumerate("ab"):
        make_scene(50, seed=seed).write_bundle(tmp_path / f"{name}.sog")
    before, address = total(), client.scheduler.address
    result = command.run("convert", "*.sog", "out/", "--scheduler", address, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert total() > before
    assert_same_scene(sogstream.open(tmp_path / "out/b.zarr"), sogstream.open(tmp_path / "b.sog"))


def test_a_task_that_keeps_killing_workers_is_a_sog_error(client, source, tmp_path):
    """Killing so many workers is slow, so the cluster is handed the error it would raise."""

    def die(*_):
        raise KilledWorker("write", SimpleNamespace(address="a worker"), 3)

    class Deadly:
        cancel, nthreads, status = client.cancel, client.nthreads, client.status

        def get(self, graph, keys, **options):
            return client.get({key: (die,) for key in keys}, keys, **options)

    with dask.config.set(scheduler=Deadly().get), pytest.raises(sogstream.SogError):
        sogstream.open(source).to_zarr(tmp_path / "a.zarr")


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_worker_changes_no_byte(client, source, server, tmp_path):
    pids, once = client.run(os.getpid), threading.Lock()

    def kill(request):
        if request.path == "0_1/quats.webp" and once.acquire(blocking=False):
            busy = next(worker for worker, tasks in client.processing().items() if tasks)
            os.kill(pids[busy], signal.SIGKILL)

    server.switches.before = kill
    scene = sogstream.open(server.url(source.name), chunks=CHUNKS)
    scene.to_zarr(tmp_path / "killed.zarr")
    assert once.locked()
    with dask.config.set(scheduler="threads"):
        scene.to_zarr(tmp_path / "calm.zarr")
    assert tree(tmp_path / "killed.zarr") == tree(tmp_path / "calm.zarr")
    client.wait_for_workers(2)


def test_a_persisted_array_reaches_a_job_that_stays_here(client, source, tmp_path):
    scene, url = sogstream.open(source), f"memory://{tmp_path.name}/a.zarr"
    scene.assign(kept=scene.opacities.persist()).select("kept").to_zarr(url)
    np.testing.assert_array_equal(sogstream.open(url).read()["kept"], scene.read()["opacities"])
