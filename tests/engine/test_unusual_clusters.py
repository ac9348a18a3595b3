"""A cluster that is not the default, starts empty, or has a task fail. Its workers are threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest

import sogstream
from tests.support.cluster import local_client
from tests.support.stores import assert_same_scene
from tests.support.synthetic import make_scene


@contextmanager
def cluster_of(workers, threads):
    options = {"processes": False, "protocol": "tcp", "set_as_default": False}
    with (
        local_client(workers, threads, **options) as client,
        dask.config.set(scheduler=client),
    ):
        yield client


@pytest.fixture
def source(tmp_path):
    return make_scene(50).write_bundle(tmp_path / "a.sog")


def executed(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_client_that_is_not_the_default(source, tmp_path):
    def measure(scene):
        total = ThreadPoolExecutor(1).submit(lambda: float(scene.opacities.sum()))
        return {"total": total.result(timeout=20)}

    with cluster_of(1, 1) as client:
        sogstream.convert(source, tmp_path / "a.zarr")
        assert executed(client)
        assert sogstream.convert_many([source], tmp_path / "out")[0].status == "written"
        assert sogstream.catalog([source], measure)["total"][0] > 0
    assert_same_scene(sogstream.open(tmp_path / "a.zarr"), sogstream.open(source))


def test_a_cluster_that_starts_empty_gets_work_for_many_threads(tmp_path):
    part = make_scene(70_000)
    part.images = {name: image * 0 for name, image in part.images.items()}  # quick to encode
    scene = sogstream.open_many([part.bundle_bytes()] * 24).select(["opacities"])
    with cluster_of(0, 1) as client, ThreadPoolExecutor(1) as caller:
        writing = caller.submit(scene.to_zarr, tmp_path / "a.zarr")
        while not (client.cluster.scheduler.tasks or writing.done()):
            time.sleep(0.01)
        client.cluster.scale(1)
        writing.result(timeout=60)
        assert executed(client) >= 20  # one thread would get about four tasks
    assert len(sogstream.open(tmp_path / "a.zarr")) == len(scene)


STARTED, ENDED = threading.Event(), threading.Event()


def fail_or_dawdle(block):
    if block[0] == 0:
        STARTED.wait(20)
        raise ZeroDivisionError
    STARTED.set()
    time.sleep(0.5)
    ENDED.set()
    return block


def test_a_failed_job_leaves_no_task_running(source, tmp_path):
    rows = da.arange(50, chunks=25, dtype=np.float32)
    labels = rows.map_blocks(fail_or_dawdle, meta=np.empty(0, np.float32))
    scene = sogstream.open(source, chunks=25).assign(label=labels).select(["label"])
    with cluster_of(1, 2):
        with pytest.raises(ZeroDivisionError):
            scene.to_zarr(tmp_path / "a.zarr")
        assert ENDED.is_set()
