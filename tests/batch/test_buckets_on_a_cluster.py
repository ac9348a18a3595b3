"""Buckets on a cluster of worker processes."""

import os

import dask
import imagecodecs
import pytest
from distributed import WorkerPlugin, get_worker

import sogstream
from tests.support.bucket import COUNTS, statuses
from tests.support.cluster import local_client
from tests.support.synthetic import make_scene, write_streamed

DEADLY = make_scene(66, seed=66)


class Decodes(WorkerPlugin):
    """Counts a worker's images, and crashes on one of them, as a fault in a decoder would."""

    name = "decodes"

    def __init__(self, deadly):
        self.deadly, self.count = deadly, 0

    def setup(self, worker):
        decode = imagecodecs.webp_decode

        def watched(data, **options):
            self.count += 1
            if bytes(data) == self.deadly:
                os._exit(1)
            return decode(data, **options)

        imagecodecs.webp_decode = watched


@pytest.fixture(scope="module")
def client(s3):
    with (
        # With no retries by dask, a deadly scene takes its neighbours with it at once.
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_client(threads=2) as client,
    ):
        client.register_plugin(Decodes(DEADLY.files()["sh0.webp"]))
        yield client


@pytest.fixture(autouse=True)
def the_client_decodes_nothing(monkeypatch):
    monkeypatch.setattr(imagecodecs, "webp_decode", None)


def decoded(client):
    return client.run(lambda dask_worker: dask_worker.plugins["decodes"].count)


def executed(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("to", ["zarr", "png"])
def test_a_small_scene_is_one_task(client, s3, prefix, tmp_path, to):
    before, options = executed(client), {"storage_options": s3.storage_options}
    outcomes = sogstream.convert_many(prefix, tmp_path, recursive=True, to=to, **options)
    assert statuses(outcomes) == ["written"] * len(COUNTS)
    assert executed(client) - before == len(COUNTS)


@pytest.fixture(scope="module")
def large_part():
    part = make_scene(150_000)
    part.images = {name: image * 0 for name, image in part.images.items()}  # quick to encode
    return part


@pytest.mark.parametrize("to", ["zarr", "ply", "parquet"])
def test_a_large_scene_spreads_over_the_workers(client, large_part, to, tmp_path):
    write_streamed(tmp_path / "in/city", [[large_part] * 8])
    before = decoded(client)
    [outcome] = sogstream.convert_many(
        tmp_path / "in", tmp_path / "out", recursive=True, to=to, fields=["opacities"]
    )
    assert (outcome.status, outcome.count) == ("written", 1_200_000)
    assert all(count > before[worker] for worker, count in decoded(client).items())


def test_a_catalog_has_one_task_for_each_scene(client, root):
    def measure(scene):
        return {"worker": get_worker().address, "solid": int((scene.opacities > 0.5).sum())}

    before = executed(client)
    table = sogstream.catalog(root, measure, recursive=True)
    assert executed(client) - before == len(COUNTS)
    assert list(table["count"]) == COUNTS and table["error"].isna().all()
    assert set(table["worker"]) <= set(client.nthreads())


def test_a_scene_that_kills_its_worker_fails_alone(client, root, tmp_path):
    DEADLY.write_bundle(root / "acme/0.sog")
    outcomes = sogstream.convert_many(root, tmp_path / "out", recursive=True)
    assert statuses(outcomes)[0] == "failed" and "worker" in str(outcomes[0].error)
    assert not any(outcome.error for outcome in outcomes[1:])
    assert [len(sogstream.open(outcome.destination)) for outcome in outcomes[1:]] == COUNTS

    table = sogstream.catalog(root, lambda s: {"most": float(s.opacities.max())}, recursive=True)
    assert list(table["error"].notna()) == [True] + [False] * len(COUNTS)


def test_a_large_scene_that_kills_its_worker_fails_alone(client, large_part, tmp_path):
    write_streamed(tmp_path / "in/bad", [[DEADLY, *[large_part] * 4]])
    write_streamed(tmp_path / "in/good", [[large_part] * 4])
    options = {"recursive": True, "fields": ["opacities"]}
    outcomes = sogstream.convert_many(tmp_path / "in", tmp_path / "out", **options)
    assert statuses(outcomes) == ["failed", "written"]
