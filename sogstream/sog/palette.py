"""The palette of higher harmonics: a centroid image, and labels that point into it."""

import numpy as np

from sogstream.sog.copying import copy_channels
from sogstream.sog.tables import COEFFICIENTS, HARMONICS, Array, Tables


def centroid_codes(texels: Array, tables: Tables) -> Array:
    """The centroid image as (entries, K, 3) bytes."""
    coefficients = COEFFICIENTS[tables.sh_bands]
    entries = min(tables.palette_count, len(texels) // coefficients)
    return texels[: entries * coefficients].reshape(entries, coefficients, 3)


def palette_values(codes: Array, tables: Tables) -> Array:
    """The entries as floats, then one for rows past the image and one for labels past the count."""
    codebook = tables.by_byte[HARMONICS]
    values = np.empty((len(codes) + 2, *codes.shape[1:]), np.float32)
    for start in range(0, len(codes), 2048):  # `take` widens its indices to 8 bytes each
        step = np.ascontiguousarray(codes[start : start + 2048])
        codebook.take(step, out=values[start : start + len(step)], mode="wrap")
    values[-2], values[-1] = codebook[0], 0
    return values


def labels(texels: Array, tables: Tables) -> Array:
    """Of contiguous texels. A packed store keeps only two or three of their four bytes."""
    if texels.shape[1] == 2:
        return texels.view("<u2")[:, 0].astype(np.uint32)
    if texels.shape[1] == 3:
        texels = copy_channels(texels, np.zeros((len(texels), 4), np.uint8))
    return np.asarray(texels.view("<u4")[:, 0] & (0xFFFFFF if tables.version >= 3 else 0xFFFF))


def palette_rows(texels: Array, tables: Tables, entries: int) -> Array:
    """For each texel, its row of `palette_values`."""
    rows = labels(texels, tables)
    if rows.max(initial=0) < entries:
        return rows
    return np.where(rows < tables.palette_count, np.minimum(rows, entries), entries + 1)
