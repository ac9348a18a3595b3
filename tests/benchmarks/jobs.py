"""The matrix: each job, its peer, its target, and what its floor counts."""

import math
import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zarr

import sogstream
from tests.benchmarks import scenes
from tests.benchmarks.measure import Run

LATENCY = 0.05  # seconds added to each request
M = 1_000_000
# In the file's frame, and as splat-transform sees it. It cuts these parts of the streamed level.
BOX, VIEWER_BOX, CUT_PARTS = "2,-100,2,12,100,12", "-12,-100,2,-2,100,12", (0, 1, 5, 6)

SCENES = {
    "60k": partial(scenes.bundle, count=60_000, bands=0),
    "1.2M version 1": partial(scenes.bundle, count=1_200_000, version=1),
    "2M version 3": partial(scenes.bundle, count=2 * M, version=3, bands=2, seed=7),
    "5M": partial(scenes.bundle, count=5 * M),
    "350k, 1 band": partial(scenes.bundle, count=350_000, bands=1, seed=11),
    "8M, 2 bands": partial(scenes.bundle, count=8 * M, bands=2, seed=12),
    "50M": partial(scenes.bundle, count=50 * M),
    "12M streamed": partial(scenes.streamed, count=12 * M),
    "10M streamed": partial(scenes.streamed, count=10 * M),
    "100M streamed": partial(scenes.streamed, count=100 * M),
    "10M streamed, 3 bands": partial(scenes.streamed, count=10 * M, bands=3),
    "100M streamed, 3 bands": partial(scenes.streamed, count=100 * M, bands=3),
}


class Job(NamedTuple):
    ours: Run
    peer: Run | None = None
    decodes: tuple = ()  # the scenes whose images count towards the floor
    images: str = ""  # a pattern of those images' names
    fills: int = 0  # bytes of memory; files that it writes are measured
    chunks: tuple = ()  # the files of a store that it reads
    looks_up: int = 0  # values of a packed store
    compresses: bool = False
    round_trips: int = 0
    one_process: bool = True  # else its peak memory is not known


def call(name, *arguments, times_itself=True):
    command = [sys.executable, "-m", "tests.benchmarks.calls", name, *map(str, arguments)]
    return Run(command, times_itself)


def command(*arguments):
    return Run([str(Path(sys.executable).with_name("sogstream")), *map(str, arguments)])


def reference(*arguments):
    tool = shlex.split(os.environ.get("SPLAT_TRANSFORM", "splat-transform"))
    return Run([*tool, "-q", "-g", "cpu", *map(str, arguments)])


def float_bytes(scene):
    return sum(scene[name].nbytes for name in scene.fields)


def chunk_files(store, index="*"):
    paths = [*store.glob(f"**/c/{index}"), *store.glob(f"**/c/{index}/**/*")]
    return [path for path in paths if path.is_file()]


def from_store(run, store, scene, files):
    fills, packed = float_bytes(scene), (store / "sog-codes").exists()
    return Job(run, fills=fills, chunks=tuple(files), looks_up=fills // 4 * packed)


def gsply_reads(source):
    info = sogstream.open(source).info
    return info.version < 3 and info.lod_counts is None


class Jobs:
    """Each method makes a job of a source. Scenes are kept in `folder`, which `url` serves."""

    def __init__(self, folder, output, url):
        self.folder, self.output, self.url = folder, output, url
        self.store, self.ply = output / "out.zarr", output / "out.ply"

    def read(self, source, interface="read"):
        peer = call("sogread", source) if gsply_reads(source) else None
        return Job(
            call(interface, source), peer, (source,), fills=float_bytes(sogstream.open(source))
        )

    def compute(self, source):
        return self.read(source, "compute")

    def xarray(self, source):
        return self.read(source, "xarray_load")

    def iter_chunks(self, source):
        return self.read(source, "iter_chunks")._replace(fills=0)

    def iter_chunks_alone(self, source):
        return self.iter_chunks(source)._replace(peer=None)

    def mean_opacity(self, source):
        return Job(call("mean_opacity", source), None, (source,), images="sh0")

    def column_means(self, source):
        return Job(call("column_means", source), None, (source,), images="means")

    def read_over_http(self, source, interface="read"):
        peer = gsply_reads(source) and call("download_and_sogread", source)
        return self._over_http(source, self.read(source, interface)._replace(peer=peer))

    def compute_over_http(self, source):
        return self.read_over_http(source, "compute")

    def to_zarr_over_http(self, source):
        return self._over_http(source, self.to_zarr_alone(source))

    def to_ply_over_http(self, source):
        return self._over_http(source, self.to_ply(source))

    def to_zarr(self, source):
        peer = call("gsply_to_zarr", source, self.store, times_itself=False)
        return Job(command("convert", source, self.store), gsply_reads(source) and peer, (source,))

    def to_zarr_alone(self, source):
        return Job(command("convert", source, self.store), None, (source,))

    def to_packed(self, source):
        return Job(command("convert", source, self.store, "--packed"), None, (source,))

    def to_compressed(self, source):
        return Job(
            command("convert", source, self.store, "--compress"), None, (source,), compresses=True
        )

    def to_ply(self, source):
        peer = reference(source, "-L", 0, self.ply)
        return Job(command("convert", source, self.ply), peer, (source,))

    def crop_to_ply(self, source):
        peer = reference(source, "-L", 0, "--filter-box", VIEWER_BOX, self.ply)
        parts = tuple(source.with_name(f"0_{index}") for index in CUT_PARTS)
        return Job(command("convert", source, self.ply, "--crop", BOX), peer, parts)

    def to_parquet(self, source):
        return Job(command("convert", source, self.output / "out.parquet"), None, (source,))

    def stats(self, source):
        return Job(
            command("stats", source), reference(source, "-L", 0, "--stats", "null"), (source,)
        )

    def stats_alone(self, source):
        return self.stats(source)._replace(peer=None)

    def info(self, source):
        return Job(command("info", source), reference(source, "--info", "null"))

    def preview(self, source):
        ours = command("preview", source, self.output / "out.png")
        return Job(ours, None, (source,), images="means|quats|scales|sh0")

    def validate_deep(self, source):
        return Job(command("validate", "--deep", source), None, (source,))

    def read_store(self, source, packed=False):
        store = self._store_of(source, packed)
        return from_store(call("read", store), store, sogstream.open(store), chunk_files(store))

    def read_packed(self, source):
        return self.read_store(source, packed=True)

    def crop_store(self, source, packed=False):
        store = self._store_of(source, packed)
        low, high = np.fromstring(BOX, sep=",").reshape(2, 3)
        boxes = zarr.open_array(store / "block-bounds/boxes", mode="r")[:]
        touched = np.flatnonzero(((boxes[:, 0] <= high) & (low <= boxes[:, 1])).all(axis=1))
        scene = sogstream.open(store)
        centres = scene.read("means")["means"]
        rows = np.flatnonzero(((low <= centres) & (centres <= high)).all(axis=1))
        kept = set(rows // math.ceil(len(scene) / len(boxes)))
        files = [
            path
            for index in touched
            for path in chunk_files(store, index)
            if index in kept or "means" in str(path.relative_to(store))
        ]
        return from_store(call("crop_read", store, BOX), store, scene.crop(low, high), files)

    def crop_store_over_http(self, source):
        job = self._over_http(self.output.with_name("source.zarr"), self.crop_store(source))
        return job._replace(round_trips=4)  # the root, the boxes, the centres, the other fields

    def crop_packed(self, source):
        return self.crop_store(source, packed=True)

    def batch_of_1000(self, source):
        ours = command("convert", self._copies(source, 1000), f"{self.output}/")
        return Job(ours, None, (source,) * 1000, one_process=False)

    def open_2000(self, source):
        return Job(call("open_many", self._copies(source, 2000)))

    def to_zarr_on_2_workers(self, source):
        return Job(call("time_on_cluster", source, self.store), None, (source,), one_process=False)

    def _over_http(self, source, job):
        """The same job, with the source's URL for its path."""
        url = self.url(source.relative_to(self.folder).as_posix())
        ours, peer = (
            run
            and run._replace(command=[url if one == str(source) else one for one in run.command])
            for run in (job.ours, job.peer)
        )
        return job._replace(ours=ours, peer=peer, round_trips=2 if source.suffix == ".sog" else 3)

    def _store_of(self, source, packed):
        store = self.output.with_name("source.zarr")
        sogstream.open(source).to_zarr(store, packed=packed, overwrite=True)
        return store

    def _copies(self, source, count):
        folder = self.output.with_name(f"copies-{count}")
        folder.mkdir()
        for index in range(count):
            os.link(source, folder / f"{index}.sog")
        return folder / "*.sog"


SIZES = ("5M", "1.2M version 1", "60k")
UNTUNED = ("350k, 1 band", "8M, 2 bands")
# For each group and method: the scenes, and the ratio to the peer that each is meant to reach.
GROUPS = {
    "targets": {
        "read": {"5M": 2.5, "1.2M version 1": 2.5, "60k": 2},
        "compute": {"5M": 1.3},
        "to_zarr": {"5M": 3.5},
        "to_ply": {"5M": 5, "12M streamed": 4},
        "crop_to_ply": {"12M streamed": 10},
        "stats": {"5M": 12},
        "info": {"5M": 1 / 1.5},
    },
    "peers": {
        "read": UNTUNED,
        "compute": SIZES[1:],
        "iter_chunks": SIZES,
        "xarray": SIZES,
        "read_over_http": ["5M", "60k"],
        "compute_over_http": ["5M"],
        "to_zarr": [*SIZES[1:], *UNTUNED],
        "to_ply": [*SIZES[1:], "2M version 3", *UNTUNED],
        "to_ply_over_http": ["5M", "12M streamed"],
        "stats": ["2M version 3", "12M streamed", "60k"],
    },
    "alone": {
        "read": ["2M version 3", "12M streamed"],
        "compute": ["2M version 3", "12M streamed"],
        "iter_chunks": ["2M version 3", "12M streamed"],
        "xarray": ["2M version 3", "12M streamed"],
        "mean_opacity": ["5M"],
        "column_means": ["5M"],
        "read_over_http": ["2M version 3", "12M streamed"],
        "to_zarr_over_http": ["5M"],
        "to_zarr": ["12M streamed"],
        "to_packed": ["5M", "12M streamed"],
        "to_compressed": ["5M"],
        "to_parquet": ["5M", "12M streamed"],
        "preview": ["5M", "12M streamed"],
        "validate_deep": ["5M"],
        "batch_of_1000": ["60k"],
        "to_zarr_on_2_workers": ["12M streamed"],
        "open_2000": ["60k"],
        "read_store": ["5M"],
        "read_packed": ["5M"],
        "crop_store": ["12M streamed", "10M streamed, 3 bands"],
        "crop_packed": ["12M streamed", "10M streamed, 3 bands"],
        "crop_store_over_http": ["12M streamed"],
    },
    "growth": {
        "to_zarr_alone": [name for name in SCENES if name.startswith(("5", "10"))],
        "to_packed": ["5M", "50M"],
        "stats_alone": ["5M", "50M"],
        "iter_chunks_alone": ["5M", "50M", "10M streamed", "100M streamed"],
        "mean_opacity": ["10M streamed", "100M streamed"],
    },
}
