"""The Python side of each job. `python -m tests.benchmarks.calls NAME ARGUMENT...` runs one.

A call prints its time once warmed up; a program is timed from outside, as a whole process.
"""

import os
import shutil
import statistics
import sys
import time
from collections import deque

SHORTEST_SAMPLE = 0.3  # seconds; quicker calls are repeated


def opened(source):
    import sogstream

    return sogstream.open(source)


def read(source):
    return opened(source).read()


def compute(source):
    import dask

    scene = opened(source)
    return dask.compute(*(scene[name] for name in scene.fields))


def iter_chunks(source):
    deque(opened(source).iter_chunks(), maxlen=0)


def xarray_load(source):
    import xarray

    return xarray.open_dataset(source, engine="sogstream").load()


def mean_opacity(source):
    return opened(source).opacities.mean().compute()


def column_means(source):
    return opened(source).to_dataframe()[["x", "y", "z"]].mean().compute()


def crop_read(source, box):
    corners = [float(number) for number in box.split(",")]
    return opened(source).crop(corners[:3], corners[3:]).read()


def open_many(pattern):
    import sogstream

    return sogstream.open_many(pattern)


def sogread(source):
    import gsply

    return gsply.sogread(source)


def download_and_sogread(url):
    from urllib.request import urlopen

    with urlopen(url) as response:
        return sogread(response.read())


def gsply_to_zarr(source, destination):
    import zarr

    splats, group = sogread(source), zarr.open_group(destination, mode="w")
    for name in ("means", "quats", "scales", "opacities", "sh0", "shN"):
        values = getattr(splats, name)
        if values is not None and values.size:
            chunks = (65_536, *values.shape[1:])
            group.create_array(name, data=values, chunks=chunks, compressors=None)


def time_call(call, *arguments, reset=lambda: None):
    samples = []
    for _ in range(2):  # imports, thread pools and the peer's compiled kernels
        reset()
        call(*arguments)
    while sum(samples) < SHORTEST_SAMPLE:
        reset()
        start = time.perf_counter()
        result = call(*arguments)
        samples.append(time.perf_counter() - start)
        del result
    print(statistics.median(samples))


def time_on_cluster(source, destination):
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        time_call(
            lambda: opened(source).to_zarr(destination),
            reset=lambda: shutil.rmtree(destination, ignore_errors=True),
        )


CALLS = (
    read,
    compute,
    iter_chunks,
    xarray_load,
    mean_opacity,
    column_means,
    crop_read,
    open_many,
    sogread,
    download_and_sogread,
)
PROGRAMS = (gsply_to_zarr, time_on_cluster)

if __name__ == "__main__":
    os.environ["DASK_SOGSTREAM__CACHE_SIZE"] = "0"  # every sample decodes
    chosen = next(one for one in (*CALLS, *PROGRAMS) if one.__name__ == sys.argv[1])
    time_call(chosen, *sys.argv[2:]) if chosen in CALLS else chosen(*sys.argv[2:])
