"""A published city: 500 million splats in 3,500 parts, which link to a few real ones.

`python -m tests.benchmarks.city [FOLDER]` times each job up to the moment that its graph is handed
to the scheduler, and then runs `stats` on two workers of 500 MB.
"""

import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
from dask.callbacks import Callback

import sogstream
from tests.benchmarks import scenes
from tests.benchmarks.calls import two_workers

COUNT, PARTS = 500_000_000, 3_500


class Planned(BaseException):
    """The graph is built and ordered, and its first task is about to start."""


class StopAtFirstTask(Callback):
    def _pretask(self, *_):
        raise Planned


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main(folder=".benchmarks"):
    source = scenes.streamed(folder, COUNT, part=COUNT // PARTS)
    start = time.perf_counter()
    city = sogstream.open(source)
    print(f"open: {time.perf_counter() - start:.1f} s, {megabytes():.0f} MB")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        jobs = {
            "mean opacity": lambda: city.opacities.mean().compute(),
            "iter_chunks": lambda: next(city.iter_chunks()),
            "mask": lambda: city[city.opacities > 0.5],
            "crop": lambda: city.crop((-np.inf, 0, -np.inf), (np.inf, 5, np.inf)),
            "stats": city.stats,
            "preview": city.preview,
            "to_ply": lambda: city.to_ply(Path(scratch, "a.ply")),
            "to_parquet": lambda: city.to_parquet(Path(scratch, "a.parquet")),
            "to_zarr": lambda: city.to_zarr(Path(scratch, "a.zarr")),
            "to_zarr, packed": lambda: city.to_zarr(Path(scratch, "b.zarr"), packed=True),
            "to_zarr, spatial": lambda: city.to_zarr(Path(scratch, "c.zarr"), spatial=True),
        }
        for name, job in jobs.items():
            start = time.perf_counter()
            with suppress(Planned), StopAtFirstTask():
                job()
            print(f"{name}: {time.perf_counter() - start:.1f} s, {megabytes():.0f} MB so far")
    if "--plan" not in sys.argv:
        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 0}),
            two_workers(memory_limit="500MB") as client,
        ):
            start, count = time.perf_counter(), city.stats()["count"]
            seconds, peak = time.perf_counter() - start, max(client.run(megabytes).values())
        print(f"stats of {count:,} on two workers: {seconds:.0f} s, {peak:.0f} MB a worker")


if __name__ == "__main__":
    main(*sys.argv[1:2])
