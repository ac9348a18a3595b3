"""A depth buffer onto which splats scatter opaque points. Each sub-pixel keeps its nearest."""

from __future__ import annotations

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from sogstream.format.tables import Array

COARSEST = 8  # a point of a huge splat covers up to 2**8 sub-pixels a side
OFFSETS = 2**15

_EMPTY = 0xFFFFFFFF << 32 | 0x1E1A18  # far away, and blue, green, red
_POINTS_AT_ONCE = 2**16


class Footprints(NamedTuple):
    """Splats on screen, in sub-pixels of their level."""

    shapes: Array  # (5, n): x and y, and the covariance's Cholesky factor, xx, yx and yy
    levels: Array  # each is half as fine as the last
    counts: Array  # of points
    seeds: Array  # where each starts among the offsets
    values: Array  # a depth above a colour, so the least is the nearest


@cache
def _normal_offsets() -> Array:
    """Standard normal points, (2, n), of which any run is spread evenly."""
    steps = np.arange(OFFSETS)
    radii = np.sqrt(-2 * np.log(1 - 0.995 * ((0.5 + steps * 0.7548776662466927) % 1)))
    angles = 2 * np.pi * ((0.5 + steps * 0.5698402909980532) % 1)
    return np.array([radii * np.cos(angles), radii * np.sin(angles)], np.float32)


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._lock = threading.Lock()
        # With a border that catches what misses.
        self._levels = [
            np.full(((height >> level) + 3, (width >> level) + 3), _EMPTY, np.uint64)
            for level in range(COARSEST + 1)
        ]

    def draw(self, splats: Footprints) -> None:
        for level in range(int(splats.levels.max()) + 1):
            chosen = np.flatnonzero((splats.levels == level) & (splats.counts > 0))
            ends = splats.counts.take(chosen).cumsum()
            cuts = ends.searchsorted(np.arange(0, ends[-1:].sum(), _POINTS_AT_ONCE), "right")
            for batch in np.split(chosen, cuts)[1:]:
                self._scatter(self._levels[level], splats, batch)

    def _scatter(self, target: Array, splats: Footprints, chosen: Array) -> None:
        """Every index here is in range, and `take` is quickest with the mode "wrap"."""
        counts = splats.counts.take(chosen)
        owners = np.arange(len(chosen)).repeat(counts)
        steps = (splats.seeds.take(chosen) + counts - counts.cumsum()).take(owners, mode="wrap")
        steps += np.arange(len(owners))
        steps &= OFFSETS - 1
        owners = chosen.take(owners, mode="wrap")
        u, v = _normal_offsets().take(steps, axis=1, mode="wrap")
        x, y, xx, yx, yy = splats.shapes.take(owners, axis=1, mode="wrap")
        height, width = target.shape
        columns = (xx * u + x + 1).clip(0, width - 1).astype(np.int32)
        rows = (yx * u + yy * v + y + 1).clip(0, height - 1).astype(np.int32)
        places = (rows * width + columns).astype(np.intp)
        points = splats.values.take(owners, mode="wrap")
        with self._lock:
            np.minimum.at(target.reshape(-1), places, points)

    def image(self) -> Image.Image:
        """A pixel for each sub-pixel."""
        merged, *finer = (level[1:, 1:] for level in reversed(self._levels))
        for fine in finer:
            for quarter in fine[::2, ::2], fine[::2, 1::2], fine[1::2, ::2], fine[1::2, 1::2]:
                np.minimum(quarter, merged[: len(quarter), : quarter.shape[1]], out=quarter)
            merged = fine
        colours = merged[: self._height, : self._width].astype("<u4")
        return Image.frombuffer("RGBX", (self._width, self._height), colours, "raw", "RGBX", 0, 1)
