"""Each job that is timed, and its peer."""

import os
import shlex
import shutil
import sys
from functools import partial
from typing import NamedTuple

import sogstream
from tests.benchmarks import scenes
from tests.benchmarks.measure import Run, measure
from tests.support.assets import ROOT

LATENCY = 0.05  # seconds added to each request
M = 1_000_000
# In the file's frame, and as splat-transform sees it. It cuts four parts of the streamed level.
BOX, VIEWER_BOX = "2,-100,2,12,100,12", "-12,-100,2,-2,100,12"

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


def reference(*arguments):
    tool = shlex.split(os.environ.get("SPLAT_TRANSFORM", "splat-transform"))
    return Run([*tool, "-q", "-g", "cpu", *map(str, arguments)])


def gsply_reads(source):
    info = sogstream.open(source).info
    return info.version < 3 and info.lod_counts is None


class Jobs:
    """Each public method makes a job of a source. Scenes are in `folder`, which `url` serves.

    `code` is the folder that holds the sogstream to time.
    """

    def __init__(self, folder, output, url, code=ROOT):
        self.folder, self.output, self.url, self.code = folder, output, url, code
        self.store, self.ply = output / "out.zarr", output / "out.ply"

    def read(self, source, interface="read"):
        return Job(
            self._call(interface, source), gsply_reads(source) and self._call("sogread", source)
        )

    def compute(self, source):
        return self.read(source, "compute")

    def xarray(self, source):
        return self.read(source, "xarray_load")

    def iter_chunks(self, source):
        return self.read(source, "iter_chunks")

    def mean_opacity(self, source):
        return Job(self._call("mean_opacity", source))

    def column_means(self, source):
        return Job(self._call("column_means", source))

    def read_over_http(self, source, interface="read"):
        url = self._url(source)
        return Job(
            self._call(interface, url),
            gsply_reads(source) and self._call("download_and_sogread", url),
        )

    def compute_over_http(self, source):
        return self.read_over_http(source, "compute")

    def to_zarr(self, source):
        peer = self._call("gsply_to_zarr", source, self.store, times_itself=False)
        return Job(self._command("convert", source, self.store), gsply_reads(source) and peer)

    def to_zarr_alone(self, source, *options):
        return Job(self._command("convert", source, self.store, *options))

    def to_zarr_over_http(self, source):
        return self.to_zarr_alone(self._url(source))

    def to_packed(self, source):
        return self.to_zarr_alone(source, "--packed")

    def to_compressed(self, source):
        return self.to_zarr_alone(source, "--compress")

    def to_ply(self, source):
        return Job(self._command("convert", source, self.ply), reference(source, "-L", 0, self.ply))

    def to_ply_over_http(self, source):
        return self.to_ply(self._url(source))

    def crop_to_ply(self, source):
        peer = reference(source, "-L", 0, "--filter-box", VIEWER_BOX, self.ply)
        return Job(self._command("convert", source, self.ply, "--crop", BOX), peer)

    def to_parquet(self, source):
        return Job(self._command("convert", source, self.output / "out.parquet"))

    def stats(self, source):
        return Job(self._command("stats", source), reference(source, "-L", 0, "--stats", "null"))

    def info(self, source):
        return Job(self._command("info", source), reference(source, "--info", "null"))

    def preview(self, source):
        return Job(self._command("preview", source, self.output / "out.png"))

    def validate_deep(self, source):
        return Job(self._command("validate", "--deep", source))

    def read_store(self, source, *options):
        return Job(self._call("read", self._store_of(source, *options)))

    def read_packed(self, source):
        return self.read_store(source, "--packed")

    def crop_store(self, source, *options):
        return Job(self._call("crop_read", self._store_of(source, *options), BOX))

    def crop_packed(self, source):
        return self.crop_store(source, "--packed")

    def crop_store_over_http(self, source):
        return Job(self._call("crop_read", self._url(self._store_of(source)), BOX))

    def batch_of_400(self, source):
        scenes = self._copies(source, 400)
        peer = self._call("gsply_batch", scenes, self.output, times_itself=False)
        return Job(self._command("convert", scenes, f"{self.output}/"), peer)

    def open_2000(self, source):
        return Job(self._call("open_many", self._copies(source, 2000)))

    def to_zarr_on_2_workers(self, source):
        return Job(self._call("to_zarr_on_cluster", source, self.store))

    def density_on_2_workers(self, source):
        """Its peer is the same job in blocks of a million."""
        return Job(
            self._call("density_on_cluster", source), self._call("density_on_cluster", source, M)
        )

    def _call(self, name, *arguments, times_itself=True):
        return self._python("tests.benchmarks.calls", name, *arguments)._replace(
            times_itself=times_itself
        )

    def _command(self, *arguments):
        return self._python("sogstream", *arguments)

    def _python(self, module, *arguments):
        path = {"PYTHONPATH": f"{self.code}{os.pathsep}{ROOT}", "PYTHONSAFEPATH": "1"}
        return Run([sys.executable, "-m", module, *map(str, arguments)], environment=path)

    def _url(self, source):
        return self.url(source.relative_to(self.folder).as_posix())

    def _store_of(self, source, *options):
        store = self.output.with_name(f"{self.code.name}.zarr")
        shutil.rmtree(store, ignore_errors=True)
        measure(self._command("convert", source, store, *options))
        return store

    def _copies(self, source, count):
        folder = self.output.with_name(f"copies-{count}")
        if not folder.exists():
            folder.mkdir()
            for index in range(count):
                os.link(source, folder / f"{index}.sog")
        return folder / "*.sog"


SIZES = ("5M", "1.2M version 1", "60k")
UNTUNED = ("350k, 1 band", "8M, 2 bands")
BOTH = ("5M", "12M streamed")
# For each group and method, the scenes.
GROUPS = {
    "targets": {
        "read": SIZES,
        "compute": ["5M"],
        "to_zarr": ["5M"],
        "to_ply": BOTH,
        "crop_to_ply": ["12M streamed"],
        "stats": ["5M"],
        "batch_of_400": ["60k"],
        "density_on_2_workers": ["12M streamed"],
        "info": ["5M"],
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
        "to_ply_over_http": BOTH,
        "stats": ["2M version 3", "12M streamed", "60k"],
    },
    "alone": {
        "read": ["2M version 3", "12M streamed"],
        "compute": ["12M streamed"],
        "iter_chunks": ["12M streamed"],
        "xarray": ["12M streamed"],
        "mean_opacity": ["5M"],
        "column_means": ["5M"],
        "read_over_http": ["12M streamed"],
        "to_zarr_over_http": ["5M"],
        "to_zarr": ["12M streamed"],
        "to_packed": BOTH,
        "to_compressed": ["5M"],
        "to_parquet": BOTH,
        "preview": BOTH,
        "validate_deep": ["5M"],
        "to_zarr_on_2_workers": ["12M streamed"],
        "open_2000": ["60k"],
        "read_store": ["5M"],
        "read_packed": ["5M"],
        "crop_store": ["12M streamed"],
        "crop_packed": ["12M streamed"],
        "crop_store_over_http": ["12M streamed"],
    },
    "growth": {"to_zarr_alone": [name for name in SCENES if name.startswith(("5", "10"))]},
}
