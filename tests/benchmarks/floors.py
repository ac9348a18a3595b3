"""The least a job can take: decoding its WebP images and writing its output, over the cores.

Both are measured with the libraries alone, on one core.
"""

import time
import zipfile
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np

from sogstream.threads import CORES
from tests.benchmarks.measure import touch_free_memory

SAMPLE_BYTES = 2**29
BLOCK_BYTES = 2**22


def floor(sources, written, *, to_disk, only=""):
    """`only` is in the names of the images that count."""
    decoding = sum(_decode_seconds(Path(source), only) for source in sources)
    return (decoding + written * _seconds_per_byte(to_disk)) / CORES


def _best_of_two(action):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


@cache
def _decode_seconds(source, only):
    if source.suffix == ".sog":
        with zipfile.ZipFile(source) as bundle:
            names = [name for name in bundle.namelist() if name.endswith(".webp") and only in name]
            return sum(_image_seconds(bundle.read(name)) for name in names)
    folder = source.parent if source.is_file() else source
    paths = [path for path in folder.rglob("*.webp") if only in path.name]
    return sum(_image_seconds(path.read_bytes()) for path in paths)


_measured = {}  # generated parts repeat their images


def _image_seconds(data):
    key = len(data), hash(data)
    if key not in _measured:
        _measured[key] = _best_of_two(lambda: imagecodecs.webp_decode(data, hasalpha=True))
    return _measured[key]


@cache
def _seconds_per_byte(to_disk):
    """Into a file in the folder `to_disk`, or else into fresh memory."""
    block = np.ones(BLOCK_BYTES, np.uint8)

    def write_file():
        path = Path(to_disk) / "floor"
        with path.open("wb") as file:
            file.writelines([block] * (SAMPLE_BYTES // BLOCK_BYTES))
        path.rename(path.with_name(f"floor-{time.monotonic_ns()}"))

    touch_free_memory()
    seconds = _best_of_two(write_file if to_disk else lambda: np.ones(SAMPLE_BYTES, np.uint8))
    return seconds / SAMPLE_BYTES
