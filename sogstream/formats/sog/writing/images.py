"""Texels to lossless WebP images."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from sogstream.formats.sog.tables import ENTRIES_PER_ROW
from sogstream.model.arrays import Array, copy_channels

MOST_SPLATS = 16_380**2  # WebP's longest side is 16,383, and ours are multiples of 4

# libwebp's (method, level), quickest first. More effort than the last saves about a hundredth.
_EFFORTS = ((0, 0), (1, 0), (1, 50))
_SAMPLE_TEXELS = 16_384
_TOLERANCE = 1.04  # of the smallest size; 1.02 saves a hundredth, and slows a filter by 4%
_SHARE_OF_LOW_BYTES = 0.06


def splat_image(*fields: Sequence[Array], order: Array | None = None) -> bytes:
    """An image with a texel for each splat. Each field is runs of rows, and takes its channels."""
    return _encode(_splat_pixels(fields, order))


def centre_image(byte: int, runs: Sequence[Array], order: Array | None) -> bytes:
    """The low (0) or the high (1) bytes of the centres' codes."""
    pairs = [np.ascontiguousarray(codes, "<u2").view(np.uint8) for codes in runs]
    pixels = _splat_pixels([[codes[:, byte::2] for codes in pairs]], order)
    if byte == 0:
        return _encode(pixels)
    # The high bytes are the slowest to compress, and small beside the low ones, which are noise.
    low = pairs[len(pairs) // 2][:4096, ::2]
    low_bytes = min(3, len(zlib.compress(low.tobytes(), 1)) / len(low))
    return _encode(pixels, slack=_SHARE_OF_LOW_BYTES * low_bytes)


def label_image(labels: Array) -> bytes:
    return splat_image([labels.astype("<u4", copy=False).view(np.uint8).reshape(-1, 4)[:, :3]])


def centroid_image(entries: Array, codebook: Array) -> bytes:
    count, coefficients, _ = entries.shape
    width, height = ENTRIES_PER_ROW * coefficients, math.ceil(count / ENTRIES_PER_ROW)
    # Viewers read a label past the count from the padding, and such a label stands for zeros.
    padding = int(abs(codebook).argmin())
    return _encode(_pixels([[entries.reshape(-1, 3)]], width, height, padding))


def _splat_pixels(fields: Sequence[Sequence[Array]], order: Array | None) -> Array:
    count = sum(map(len, fields[0]))
    width = 4 * math.ceil(math.sqrt(count) / 4)
    pixels = _pixels(fields, width, 4 * math.ceil(count / width / 4), padding=0)
    if order is not None:
        words = pixels.reshape(-1).view("<u4")
        words[:count] = words[order]
    return pixels


def _pixels(fields: Sequence[Sequence[Array]], width: int, height: int, padding: int) -> Array:
    words = np.full(width * height, 0xFF00_0000 + 0x01_0101 * padding, "<u4")
    texels, first = words.view(np.uint8).reshape(-1, 4), 0
    for runs in fields:
        start = 0
        for codes in runs:
            copy_channels(codes, texels[start : start + len(codes), first:])
            start += len(codes)
        first += runs[0].shape[1]
    return texels.reshape(height, width, 4)


def _encode(pixels: Array, slack: float = 0) -> bytes:
    """Effort is wasted on an image of near noise, so a sample shows how much a large one needs.

    `slack` is how many more bytes a texel may take, for the sake of speed.
    """
    height, width, _ = pixels.shape
    if height * width < 12 * _SAMPLE_TEXELS:
        return _webp(pixels, *_EFFORTS[-1])
    rows = max(2, _SAMPLE_TEXELS // width // 4)
    sample = np.concatenate([pixels[height * n // 8 :][:rows] for n in (1, 3, 5, 7)])
    sizes = {effort: len(_webp(sample, *effort)) for effort in _EFFORTS}
    most = _TOLERANCE * min(sizes.values()) + slack * len(sample) * width
    enough = next(effort for effort in _EFFORTS if sizes[effort] <= most)
    return _webp(pixels, *enough)


def _webp(pixels: Array, method: int, level: int) -> bytes:
    from imagecodecs import webp_encode

    # In lossless mode, imagecodecs keeps the colour under alpha 0.
    return bytes(webp_encode(pixels, level=level, lossless=True, method=method))
