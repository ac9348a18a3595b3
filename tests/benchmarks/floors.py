"""The least a job can take: decoding its WebP images and writing its output, over the cores.

Both are measured with the libraries alone, on one core.
"""

import re
import time
import zipfile
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np

import sogstream
from sogstream.threads import CORES
from tests.benchmarks.measure import touch_free_memory

SAMPLE_BYTES = 2**29
BLOCK_BYTES = 2**22


def floor(sources, images, written, folder):
    """`images` is a pattern of the names that count. Output goes to `folder`, or else to memory."""
    decodes = [one for source in sources for one in _decode_seconds(Path(source), images)]
    spread = (sum(decodes) + written * _seconds_per_byte(folder)) / CORES
    return max([spread, *decodes])  # one image takes one core


def _best_of_two(action):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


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


@cache
def _seconds_per_byte(folder):
    block = np.ones(BLOCK_BYTES, np.uint8)

    def write_file():
        path = Path(folder) / "floor"
        with path.open("wb") as file:
            file.writelines([block] * (SAMPLE_BYTES // BLOCK_BYTES))
        path.rename(path.with_name(f"floor-{time.monotonic_ns()}"))

    touch_free_memory()
    seconds = _best_of_two(write_file if folder else lambda: np.ones(SAMPLE_BYTES, np.uint8))
    return seconds / SAMPLE_BYTES
