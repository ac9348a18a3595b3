"""The Python side of each job. `python -m tests.benchmarks.calls NAME ARGUMENT...` runs one.

A call prints its time once warmed up; a program is timed from outside, as a whole process.
"""

import glob
import os
import shutil
import statistics
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor

SHORTEST_SAMPLE = 0.3  # seconds; quicker calls are repeated


def opened(source, **options):
    import sogstream

    return sogstream.open(source, **options)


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


def gsply_batch(pattern, folder):
    sources = sorted(glob.glob(pattern))
    stores = [os.path.join(folder, f"{number}.zarr") for number in range(len(sources))]
    with ProcessPoolExecutor() as pool:
        deque(pool.map(gsply_to_zarr, sources, stores, chunksize=4), maxlen=0)


def two_workers(**options):
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    return Client(n_workers=2, threads_per_worker=1, **loopback, **options)


def to_zarr_on_cluster(source, destination):
    with two_workers():
        time_call(
            lambda: opened(source).to_zarr(destination),
            reset=lambda: shutil.rmtree(destination, ignore_errors=True),
        )


def density_on_cluster(source, chunks=None):
    import dask.array as da

    def density():
        scene = opened(source, **{"chunks": int(chunks)} if chunks else {})
        (x0, _, z0), (x1, _, z1) = scene.info.bounds
        x, z = scene.means[:, 0], scene.means[:, 2]
        return da.histogram2d(x, z, bins=256, range=[(x0, x1), (z0, z1)])[0].compute()

    with two_workers():
        time_call(density)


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
PROGRAMS = (gsply_to_zarr, gsply_batch, to_zarr_on_cluster, density_on_cluster)

if __name__ == "__main__":
    if sys.argv[1] != "crop_read":  # there, each `open` starts with nothing cached
        os.environ["DASK_SOGSTREAM__CACHE_SIZE"] = "0"  # so that every sample decodes
    chosen = next(one for one in (*CALLS, *PROGRAMS) if one.__name__ == sys.argv[1])
    time_call(chosen, *sys.argv[2:]) if chosen in CALLS else chosen(*sys.argv[2:])
