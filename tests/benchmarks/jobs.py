"""The matrix: each job, its peer, its target and its floor."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import sogstream
from tests.benchmarks import scenes
from tests.benchmarks.floors import floor
from tests.benchmarks.measure import Run

LATENCY = 0.05  # seconds added to each request
MILLION = 1_000_000
BATCH = 1000
# In the file's frame, and as splat-transform sees it. It cuts four parts of the streamed level.
BOX, VIEWER_BOX = "2,-100,2,12,100,12", "-12,-100,2,-2,100,12"


class Job(NamedTuple):
    name: str
    ours: Run
    floor: float | None = None
    peer: Run | None = None
    target: float | None = None  # times the peer's speed


def call(name, *arguments, times_itself=True):
    command = [sys.executable, "-m", "tests.benchmarks.calls", name, *map(str, arguments)]
    return Run(command, times_itself)


def command(*arguments):
    return Run([str(Path(sys.executable).with_name("sogstream")), *map(str, arguments)])


def reference(*arguments):
    tool = shlex.split(os.environ.get("SPLAT_TRANSFORM", "splat-transform"))
    return Run([*tool, "-q", "-g", "cpu", *map(str, arguments)])


def float_bytes(source):
    scene = sogstream.open(source)
    return sum(scene[name].nbytes for name in scene.fields)


class Matrix:
    """Scenes are generated into `folder` once. Jobs write into `output`, and `url` serves both."""

    def __init__(self, folder, output, url):
        self.folder, self.output, self.url = folder, output, url

    def bundle(self, count, **options):
        return scenes.bundle(self.folder, count, **options)

    def in_memory(self, source):
        return floor([source], float_bytes(source), to_disk=None)

    def on_disk(self, source, written=None):
        return floor([source], written or float_bytes(source), to_disk=self.output)

    def reads(self, label, source, calls, targets=None):
        """gsply reads versions 1 and 2."""
        peer = call("sogread", source) if sogstream.open(source).info.version < 3 else None
        for name in calls:
            target = (targets or {}).get(name)
            yield Job(f"{name}, {label}", call(name, source), self.in_memory(source), peer, target)

    def to_zarr(self, label, source, target=None):
        store, readable = self.output / "out.zarr", sogstream.open(source).info.version < 3
        peer = call("gsply_to_zarr", source, store, times_itself=False) if readable else None
        ours = command("convert", source, store)
        return Job(f"convert to Zarr, {label}", ours, self.on_disk(source), peer, target)

    def to_ply(self, label, source, target=None):
        ply = self.output / "out.ply"
        ours, peer = command("convert", source, ply), reference(source, "-L", 0, ply)
        return Job(f"convert to PLY, {label}", ours, self.on_disk(source), peer, target)

    def peers(self):
        large, small = self.bundle(5 * MILLION), self.bundle(60_000, bands=0)
        first, level = self.bundle(1_200_000, version=1), scenes.streamed(self.folder, 12 * MILLION)
        third = self.bundle(2 * MILLION, version=3, bands=2, seed=7)
        every = ("read", "compute", "iter_chunks", "xarray_load")
        yield from self.reads("5M", large, every, {"read": 2.5, "compute": 1.3})
        yield from self.reads("1.2M version 1", first, every[:2], {"read": 2.5})
        yield from self.reads("60k", small, every, {"read": 2})
        yield from self.reads("2M version 3", third, every[:2])
        yield self.to_zarr("5M", large, 3.5)
        yield self.to_zarr("60k", small)
        yield self.to_ply("5M", large, 5)
        yield self.to_ply("2M version 3", third)
        yield self.to_ply("60k", small)
        yield self.to_ply("12M streamed", level, 4)
        ply, parts = self.output / "out.ply", [level.with_name(f"0_{i}") for i in (0, 1, 5, 6)]
        yield Job(
            "convert to PLY, 12M streamed, cropped",
            command("convert", level, ply, "--crop", BOX),
            floor(parts, 0, to_disk=None),
            reference(level, "-L", 0, "--filter-box", VIEWER_BOX, ply),
            10,
        )
        for label, source, target in (("5M", large, 12), ("2M version 3", third, None)):
            least, peer = floor([source], 0, to_disk=None), reference(source, "--stats", "null")
            yield Job(f"stats, {label}", command("stats", source), least, peer, target)
        peer = reference(large, "--info", "null")
        yield Job("info, 5M", command("info", large), None, peer, 1 / 1.5)

    def alone(self):
        large, small = self.bundle(5 * MILLION), self.bundle(60_000, bands=0)
        level, store = scenes.streamed(self.folder, 12 * MILLION), self.output / "out.zarr"
        for name, arguments, written in (
            ("Parquet", [self.output / "out.parquet"], None),
            ("packed Zarr", [store, "--packed"], 100 * MILLION),
            ("compressed Zarr", [store, "--compress"], 400 * MILLION),
        ):
            ours = command("convert", large, *arguments)
            yield Job(f"convert to {name}, 5M", ours, self.on_disk(large, written))
        picture = command("preview", large, self.output / "out.png")
        unused = floor([large], 0, to_disk=None, only="shN")
        yield Job("preview, 5M", picture, floor([large], 0, to_disk=None) - unused)
        one_image = floor([large], 0, to_disk=None, only="sh0")
        yield Job("opacities.mean(), 5M", call("mean_opacity", large), one_image)
        for label, source, trips in (
            ("5M", large, 2),
            ("60k", small, 2),
            ("12M streamed", level, 3),
        ):
            ours = call("read", self.url(source.relative_to(self.folder).as_posix()))
            yield Job(f"read over HTTP, {label}", ours, self.in_memory(source) + trips * LATENCY)
        yield from self.stores(large, level)
        batch = self.copies(small, BATCH)
        ours = command("convert", batch, f"{self.output}/")
        yield Job("convert to Zarr, 1,000 scenes of 60k", ours, BATCH * self.on_disk(small))
        yield Job("open_many, 2,000 scenes", call("open_many", self.copies(small, 2000)))
        cluster = call("time_on_cluster", level, store)
        yield Job("to_zarr on 2 workers, 12M streamed", cluster, self.on_disk(level))

    def stores(self, large, level):
        for packed, label in ((False, "float"), (True, "packed")):
            whole, parts = (self.folder / f"{name}-{label}.zarr" for name in ("bundle", "level"))
            for source, store in ((large, whole), (level, parts)):
                sogstream.open(source).to_zarr(store, packed=packed, overwrite=True)
            least = floor([], float_bytes(whole), to_disk=None)
            yield Job(f"read a {label} store, 5M", call("read", whole), least)
            yield Job(f"crop a {label} store, 12M", call("crop_read", parts, BOX))

    def copies(self, source, count):
        folder = self.folder / f"copies-{count}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for index in range(count):
            os.link(source, folder / f"{index}.sog")
        return folder / "*.sog"

    def growth(self):
        store = self.output / "out.zarr"
        for millions in (5, 50):
            source = self.bundle(millions * MILLION)
            ours = command("convert", source, store, "--sh-bands", 0)
            yield Job(f"convert to Zarr without harmonics, one bundle of {millions}M", ours)
            yield Job(f"iter_chunks, one bundle of {millions}M", call("iter_chunks", source))
            yield Job(f"stats, one bundle of {millions}M", command("stats", source))
        for millions, bands in ((10, 0), (100, 0), (10, 3), (50, 3)):
            source = scenes.streamed(self.folder, millions * MILLION, bands=bands)
            label = f"{millions}M streamed, {bands} bands"
            yield Job(f"convert to Zarr, {label}", command("convert", source, store))
            if not bands:
                yield Job(f"iter_chunks, {label}", call("iter_chunks", source))
                yield Job(f"opacities.mean(), {label}", call("mean_opacity", source))

    def real(self, folder):
        for source in sorted(Path(folder).iterdir()):
            if source.suffix == ".sog" or (source / "meta.json").exists():
                yield from self.reads(source.name, source, ["read"])
                named = source if source.is_file() else source / "meta.json"
                yield self.to_ply(source.name, named)
