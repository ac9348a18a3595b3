"""Memory stays bounded: few images, downloads and blocks are alive at once, however many parts."""

import threading
import time
import weakref

import dask
import pytest

import sogstream
from sogstream.formats.sog import images
from sogstream.model.decoders import Decoder
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_streamed

PARTS, IMAGES = 160, 5


class Census:
    def __init__(self):
        self.alive = self.most = self.ever = 0
        self._lock = threading.RLock()

    def count(self, array):
        with self._lock:
            self.alive, self.ever = self.alive + 1, self.ever + 1
            self.most = max(self.most, self.alive)
        weakref.finalize(array if array.base is None else array.base, self._died)
        return array

    def _died(self):
        with self._lock:
            self.alive -= 1


def census_of(owner, name, monkeypatch):
    census, original = Census(), getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *call, **options: census.count(original(*call, **options))
    )
    return census


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_streamed(tmp_path_factory.mktemp("parts"), [[make_scene(20)] * PARTS])


@pytest.fixture(autouse=True)
def two_threads():
    with dask.config.set({"num_workers": 2, "sogstream.cache-size": 0}):
        yield


JOBS = {
    "read": lambda scene, folder: scene.read(),
    "iter_chunks": lambda scene, folder: sum(1 for _ in scene.iter_chunks()),
    "zarr": lambda scene, folder: scene.to_zarr(folder / "a.zarr"),
    "spatial": lambda scene, folder: scene.to_zarr(folder / "a.zarr", spatial=True),
    "ply": lambda scene, folder: scene.to_ply(folder / "a.ply"),
    "parquet": lambda scene, folder: scene.select("sh0").to_parquet(folder / "a.parquet"),
    "stats": lambda scene, folder: scene.select(["means", "sh0"]).stats(),
    "dask": lambda scene, folder: scene.means.sum().compute(),
}


@pytest.mark.parametrize("job", JOBS)
def test_few_images_are_alive(source, job, tmp_path, monkeypatch):
    census = census_of(images, "decode", monkeypatch)
    JOBS[job](sogstream.open(source, chunks=70), tmp_path)
    assert census.ever >= PARTS
    assert census.most <= PARTS * IMAGES // 10


def test_blocks_wait_for_a_slow_consumer(source, monkeypatch):
    census = census_of(Decoder, "evaluate", monkeypatch)
    for number, _ in enumerate(sogstream.open(source).select("shN", sh_bands=4).iter_chunks()):
        time.sleep(0.3 * (number == 0))
    assert census.ever == PARTS
    assert census.most <= PARTS // 4


def test_downloads_wait_for_a_slow_consumer(source):
    with Server(source.parent) as server:
        blocks = sogstream.open(server.url(source.name)).select(sh_bands=4).iter_chunks()
        next(blocks)
        time.sleep(0.5)
        asked = sum(request.path.endswith(".webp") for request in server.requests)
    assert IMAGES < asked <= PARTS * IMAGES // 3
