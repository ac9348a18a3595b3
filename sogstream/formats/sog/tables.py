"""A field is codes plus a table. These are the tables: made in float64, rounded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sogstream.model.arrays import Array
from sogstream.model.boxes import Box, as_box

ENTRIES_PER_ROW = 64  # of the centroid image

# The rows of `Tables.by_byte`.
LOG_SCALES, SH0, OPACITY, HARMONICS = slice(0, 3), slice(3, 6), slice(6, 7), 7

_BYTES = np.arange(256.0)
_LAST_POSITION = 65535


@dataclass(frozen=True, eq=False)
class Tables:
    """Everything needed to decode one part's texels, in the same form for every SOG version."""

    version: int
    position_range: Array  # (2, 3) float64: mins and maxs, in the log domain
    by_byte: Array  # (8, 256) float32
    sh_bands: int
    palette_count: int

    @property
    def bounds(self) -> Box:
        """A box that holds every centre."""
        return as_box(np.sort(position_ends(self.position_range)).T)


def positions(position_range: Array) -> Array:
    """For each axis, the position of each 16-bit code: (3, 65536).

    A position is `sign(v) (exp(|v|) - 1)`, and `v` a sum over the two bytes. So `exp(v)` is a
    product over them, which takes a few hundred exponentials where the formula takes 65,536.
    """
    table = np.empty((3, 256, 256), np.float32)
    for axis, high, low in zip(table, *_summands(position_range, _BYTES), strict=True):
        reach = abs(low[-1]) + 1e-9  # further from zero, the low byte cannot change the sign
        above, below, near = high > reach, high < -reach, abs(high) <= reach
        axis[above] = _exponentials(high[above], low) - 1
        axis[below] = 1 - _exponentials(-high[below], -low)
        axis[near] = _of_either_sign(high[near], low)
    return table.reshape(3, -1)


def position_ends(position_range: Array) -> Array:
    """For each axis, the positions of the first and the last code."""
    corners = _of_either_sign(*_summands(position_range, _BYTES[::255]))
    return corners.reshape(3, 4)[:, ::3].astype(np.float32)


def _summands(position_range: Array, codes: Array) -> tuple[Array, Array]:
    """For each axis, what these codes add to `v` as the high and as the low byte."""
    least, greatest = position_range[..., None]
    low = np.where(greatest == least, 1, greatest - least) * (codes / _LAST_POSITION)
    return least + 256 * low, low


def _exponentials(high: Array, low: Array) -> Array:
    return np.asarray(np.einsum("...i,...j->...ij", np.exp(high), np.exp(low)))


def _of_either_sign(high: Array, low: Array) -> Array:
    above, below = _exponentials(high, low), _exponentials(-high, -low)
    return np.asarray(np.maximum(above, 1) - np.maximum(below, 1))


def ramps(mins: Any, maxs: Any) -> Array:
    """Version 1's tables: a row for each channel, from its min to its max."""
    low, high = np.array(mins, ndmin=1)[:, None], np.array(maxs, ndmin=1)[:, None]
    return np.asarray(low + (high - low) * (_BYTES / 255))


def codebook(entries: list[float | None]) -> Array:
    """The value of each byte. A null or missing entry is NaN, since JSON writes NaN as null."""
    values = np.full(256, np.nan)
    values[: len(entries)] = np.array(entries, np.float64)
    numbers = values[~np.isnan(values)]
    if entries and entries[0] is None and len(numbers):
        # An old writer wrote minus infinity as null. PlayCanvas's engine mends it in this way.
        values[0] = values[1] + (values[1] - numbers[-1]) / 255
    return values


def empty_codebook(name: str, section: str) -> str:
    """The error for a codebook without any number."""
    return (
        f"{name}: {section}.codebook is all null, so its values are lost; the usual cause is flat "
        "(2DGS) splats and an old writer, such as splat-transform before 3.1.3. "
        "Write the scene again from its PLY, or read only the other fields"
    )


def opacities(version: int, logits: Array) -> Array:
    """The opacity of each byte. Only version 1 goes by the scene's own `logits`."""
    if version == 1:
        return np.asarray(1 / (1 + np.exp(-logits)))
    return np.asarray(_BYTES / 255 if version == 2 else (_BYTES / 204) ** 2)
