"""The least a job can take: decoding its input and writing its output, over the cores.

Each step is measured with the libraries alone, on one core.
"""

import re
import shutil
import time
import zipfile
from functools import cache
from pathlib import Path

import google_crc32c
import imagecodecs
import numpy as np
import pyarrow.parquet as pq
from dask.system import CPU_COUNT as CORES

import sogstream
from tests.benchmarks.measure import touch_free_memory

BLOCK_BYTES = 2**20


def floor(job, output):
    """`output` holds what the job wrote, and is used up."""
    whole = [one for source in job.decodes for one in _decode_seconds(Path(source), job.images)]
    spread = _best_of_two(lambda: _read_chunks(job.chunks))
    spread += _best_of_two(lambda: _look_up(job.looks_up))
    spread += _best_of_two(lambda: np.ones(job.fills, np.uint8))
    if job.compresses:
        spread += sum(map(_zstd_seconds, output.glob("**/c/**/*")))
    if parquet := next(output.glob("*.parquet"), None):
        whole.append(_parquet_seconds(parquet))
    elif any(output.iterdir()):
        spread += min(_rewriting_seconds(output) for _ in range(2))
    return max([(sum(whole) + spread) / CORES, *whole])  # some steps can use only one core


def _seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _best_of_two(action):
    return min(_seconds(action), _seconds(action))


@cache
def _decode_seconds(source, images):
    def counts(name):
        return name.endswith(".webp") and re.search(images, name)

    if source.suffix == ".sog":
        with zipfile.ZipFile(source) as bundle:
            return [_image_seconds(bundle.read(name)) for name in filter(counts, bundle.namelist())]
    paths = (Path(image.name) for image in sogstream.open(source).images())
    return [_image_seconds(path.read_bytes()) for path in paths if counts(path.name)]


_measured = {}  # generated parts repeat their images


def _image_seconds(data):
    key = len(data), hash(data)
    if key not in _measured:
        _measured[key] = _best_of_two(lambda: imagecodecs.webp_decode(data, hasalpha=True))
    return _measured[key]


def _read_chunks(paths):
    for path in paths:
        google_crc32c.value(path.read_bytes())


def _look_up(count):
    """A packed store is decoded by taking each value from a table."""
    table, codes, out = np.ones(256, np.float32), np.ones(2**16, np.intp), np.empty(2**16, "f4")
    for _ in range(count // len(codes)):
        table.take(codes, out=out, mode="wrap")


def _zstd_seconds(path):
    if path.is_dir():
        return 0
    values = imagecodecs.zstd_decode(path.read_bytes()[:-4])  # without the checksum
    return _seconds(lambda: imagecodecs.zstd_encode(values, 3))


def _parquet_seconds(path):
    """pyarrow writing these columns again, with no statistics."""
    table, rows = pq.read_table(path), pq.read_metadata(path).row_group(0).num_rows
    plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    pages = {"row_group_size": rows, "write_batch_size": rows, "max_rows_per_page": rows}
    path.unlink()
    touch_free_memory()
    return _seconds(lambda: pq.write_table(table, path, **plain, **pages))


def _rewriting_seconds(output):
    """The same folders, and files of the same sizes."""
    sizes = {path: path.stat().st_size if path.is_file() else None for path in output.rglob("*")}
    block = memoryview(b"1" * BLOCK_BYTES)

    def write():
        for path, size in sizes.items():
            if size is None:
                path.mkdir()
                continue
            with path.open("wb") as file:
                file.writelines(block[:left] for left in range(size, 0, -BLOCK_BYTES))

    shutil.rmtree(output)
    output.mkdir()
    touch_free_memory()
    return _seconds(write)
