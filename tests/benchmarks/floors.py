"""The least a job can take: decoding its images and writing its output, over the cores.

Each step is measured with the libraries alone, on one core.
"""

import re
import tempfile
import time
import zipfile
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow.parquet as pq

import sogstream
from sogstream.threads import CORES
from tests.benchmarks.measure import touch_free_memory

SAMPLE_BYTES, BLOCK_BYTES, SAMPLE_FILES = 2**29, 2**22, 1000


def floor(job, output):
    """`output` holds what the job wrote. A step that takes one core is not spread."""
    steps = [one for source in job.decodes for one in _decode_seconds(Path(source), job.images)]
    paths, rates = list(output.rglob("*")), _rates(output.parent)
    files = [path for path in paths if path.is_file()]
    if parquet := next(output.glob("*.parquet"), None):
        steps.append(_parquet_seconds(parquet))
        files.remove(parquet)
    spread = (
        sum(steps)
        + job.reads * rates["read"]
        + job.fills * rates["fill"]
        + sum(path.stat().st_size for path in files) * rates["write"]
        + len(paths) * rates["create"]
        + (sum(map(_zstd_seconds, files)) if job.compresses else 0)
    )
    return max([spread / CORES, *steps])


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


def _zstd_seconds(path):
    if path.suffix == ".json":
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


@cache
def _rates(parent):
    """Seconds for each byte written, read or filled in memory, and for each file or folder."""
    block = np.ones(BLOCK_BYTES, np.uint8)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        names = (Path(folder) / str(number) for number in range(3 * SAMPLE_FILES))

        def write():
            with next(names).open("wb") as file:
                file.writelines([block] * (SAMPLE_BYTES // BLOCK_BYTES))

        def read():
            with (Path(folder) / "0").open("rb") as file:
                while file.readinto(block):
                    pass

        def create():
            for _ in range(SAMPLE_FILES // 2):
                (inner := next(names)).mkdir()
                (inner / "file").write_bytes(b"1")

        touch_free_memory()
        return {
            "write": _best_of_two(write) / SAMPLE_BYTES,
            "read": _best_of_two(read) / SAMPLE_BYTES,
            "fill": _best_of_two(lambda: np.ones(SAMPLE_BYTES, np.uint8)) / SAMPLE_BYTES,
            "create": _best_of_two(create) / SAMPLE_FILES,
        }
