"""Local jobs run on dask's threaded scheduler, as its settings say."""

import multiprocessing
import subprocess
import sys
import threading
import time

import dask
import dask.system
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

import sogstream
from sogstream.formats.sog import images
from tests.support.assets import SINGLE, STREAMED
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.synthetic import make_scene

JOBS = {
    "read": lambda scene, folder: scene.read(),
    "iter_chunks": lambda scene, folder: list(scene.iter_chunks()),
    "crop": lambda scene, folder: scene.crop((0, -1, -1), (9, 1, 0.5)),
    "mask": lambda scene, folder: scene[scene.opacities > 0.5],
    "zarr": lambda scene, folder: scene.to_zarr(folder / "a.zarr"),
    "ply": lambda scene, folder: scene.to_ply(folder / "a.ply"),
    "parquet": lambda scene, folder: scene.to_parquet(folder / "a.parquet"),
    "stats": lambda scene, folder: scene.stats(),
    "preview": lambda scene, folder: scene.preview(size=8),
    "validate": lambda scene, folder: sogstream.validate(STREAMED, deep=True),
    "batch": lambda scene, folder: sogstream.convert_many([*SINGLE.values()][:6], folder, to="ply"),
}


@pytest.fixture
def decoding_threads(monkeypatch):
    threads, decode = set(), images.decode

    def spy(*arguments, **options):
        threads.add(threading.get_ident())
        time.sleep(0.003)  # so that any idle thread gets a task
        return decode(*arguments, **options)

    monkeypatch.setattr(images, "decode", spy)
    return threads


@pytest.mark.parametrize("job", JOBS)
def test_callbacks_see_it_and_num_workers_bounds_it(
    site, job, decoding_threads, tmp_path, no_cache
):
    scene, seen = sogstream.open(site.url("lod-meta.json")), []
    with dask.config.set(num_workers=1), Callback(posttask=lambda key, *_: seen.append(key)):
        JOBS[job](scene, tmp_path)
    assert seen
    assert len(decoding_threads) == 1


@pytest.mark.parametrize("cores", [1, 3])
def test_a_cpu_quota_bounds_the_threads(cases, cores, decoding_threads, monkeypatch):
    monkeypatch.setattr(dask.system, "CPU_COUNT", cores)
    cases["streamed"].scene.read()
    assert len(decoding_threads) == cores


def test_downloads_overlap_even_on_one_thread(site):
    scene, together = sogstream.open(site.url("0_2/meta.json")), threading.Barrier(5, timeout=20)
    site.switches.before = lambda request: request.path.endswith(".webp") and together.wait()
    with dask.config.set(scheduler="synchronous"):
        scene.read()
    assert not together.broken


def count_in_a_child(scene):
    return len(scene.read()["means"]) + sum(len(block["sh0"]) for block in scene.iter_chunks())


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_reading_works_after_a_fork(cases):
    scene = cases["streamed"].scene
    scene.read()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(count_in_a_child, [scene]).get(30) == 2 * len(scene)


def write_with_scene_ids(path):
    scene = sogstream.open(SINGLE["v2-sh0"])
    scene.assign(scene_id=(scene.opacities > 0.5).astype("uint32")).to_parquet(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_assigned_scene_id_is_written_after_a_fork(tmp_path):
    """The writer looks for the greatest id first, which must not use the parent's dead threads."""
    write_with_scene_ids(parents := tmp_path / "parent.parquet")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(write_with_scene_ids, [childs := tmp_path / "child.parquet"]).get(30)
    assert childs.read_bytes() == parents.read_bytes()


def test_iterators_that_are_dropped_in_cycles_do_no_harm():
    program = f"""
import gc, sogstream
gc.set_threshold(50)
scene = sogstream.open({str(STREAMED)!r}, chunks=100).select(["opacities"], sh_bands=4)
class Loader:
    def __init__(self):
        self.me, self.blocks = self, scene.iter_chunks()
        next(self.blocks)
for _ in range(200):
    Loader()
print(len(scene.read()["opacities"]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.stdout, done.stderr) == (b"4124\n", b"")


def test_xarray_tells_a_source_that_was_exported_again(tmp_path):
    datasets = []
    for seed in (0, 1):
        make_scene(50, seed=seed).write_folder(tmp_path)
        datasets.append(xr.open_dataset(tmp_path, chunks={}))
        datasets[-1].sh0.compute()  # from here on the cache has its image
    old, new = dask.compute(*(dataset.sh0 for dataset in datasets))
    assert not np.array_equal(old, new)
    assert_same({"sh0": new.values}, sogstream.open(tmp_path).read("sh0"))


def test_xarray_loads_each_image_of_each_part_once(site, no_cache):
    xr.open_dataset(site.url("lod-meta.json")).load()
    assert set(site.images().values()) == {1}


@pytest.mark.parametrize("name", ["a.zarr", "a.ply", "a.parquet", "a.png"])
def test_a_filtered_conversion_fetches_each_image_once(site, name, tmp_path, no_cache):
    options = {"crop": ((0, -1, -1), (9, 1, 0.5)), "where": ["opacity>0.3", "z<0.4"]}
    assert sogstream.convert(site.url("lod-meta.json"), tmp_path / name, **options).count
    assert set(site.images().values()) == {1}


def test_requests_reuse_their_threads(tmp_path, monkeypatch):
    def counting(thread, start=threading.Thread.start):
        started.append(thread.name)
        start(thread)

    started = []
    make_scene(10).write_folder(tmp_path)
    monkeypatch.setattr(threading.Thread, "start", counting)
    with Server(tmp_path) as server:
        for _ in range(20):
            sogstream.open(server.url("meta.json")).read()
    assert started.count("sogstream-network") < 20 < len(server.requests)
