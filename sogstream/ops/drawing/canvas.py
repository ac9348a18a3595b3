"""A depth buffer onto which splats scatter opaque points. Each sub-pixel keeps its nearest."""

from __future__ import annotations

import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from sogstream.model.arrays import Array, as_indices, scratch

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
    values: Array  # of their points


@cache
def _normal_offsets() -> Array:
    """Standard normal points, (2, n), of which any run is spread evenly."""
    steps = np.arange(OFFSETS)
    radii = np.sqrt(-2 * np.log(1 - 0.995 * ((0.5 + steps * 0.7548776662466927) % 1)))
    angles = 2 * np.pi * ((0.5 + steps * 0.5698402909980532) % 1)
    return np.array([radii * np.cos(angles), radii * np.sin(angles)], np.float32)


def point_values(colors: Array, depths: Array) -> Array:
    """A depth above a colour in one word, so the least is the nearest. `colors` is (3, n)."""
    red, green, blue = (np.nan_to_num(colors, nan=0.5) * 255 + 0.5).astype(np.uint32)
    values = np.empty((len(depths), 2), "<u4")
    values[:, 0] = red | green << 8 | blue << 16
    values.view("<f4")[:, 1] = abs(depths)
    return values.view("<u8")[:, 0]


def _batches(chosen: Array, counts: Array) -> list[Array]:
    """These splats, in runs of about `_POINTS_AT_ONCE` points. None has as many as a run."""
    if not len(chosen):
        return []
    ends = counts.take(chosen).cumsum()
    cuts = np.arange(_POINTS_AT_ONCE, ends[-1], _POINTS_AT_ONCE)
    return np.split(chosen, ends.searchsorted(cuts, "right"))


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._lock = threading.Lock()
        # With a border that catches what misses.
        self._levels = [
            np.full(((height >> level) + 3, (width >> level) + 3), _EMPTY, np.uint64)
            for level in range(COARSEST + 1)
        ]

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_lock": None}  # a finished one travels

    def merged(self, *others: Canvas) -> Canvas:
        whole = Canvas(self._width, self._height)
        for canvas in (self, *others):
            for level, points in zip(whole._levels, canvas._levels, strict=True):
                np.minimum(level, points, out=level)
        return whole

    def draw(self, splats: Footprints) -> None:
        for level in range(int(splats.levels.max(initial=0)) + 1):
            chosen = np.flatnonzero((splats.levels == level) & (splats.counts > 0))
            for batch in _batches(chosen, splats.counts):
                self._scatter(splats, batch, level)

    def _scatter(self, splats: Footprints, chosen: Array, level: int) -> None:
        counts = splats.counts.take(chosen)
        owners = np.arange(len(chosen)).repeat(counts)
        steps = self._take("steps", splats.seeds.take(chosen) + counts - counts.cumsum(), owners)
        steps += np.arange(len(owners))
        steps &= OFFSETS - 1
        u, v = self._take("offsets", _normal_offsets(), steps)
        x, y, xx, yx, yy = self._take("shapes", splats.shapes.take(chosen, axis=1), owners)
        x += xx * u
        y += yx * u
        y += yy * v
        self.plot(x, y, self._take("points", splats.values.take(chosen), owners), level)

    def _take(self, purpose: str, columns: Array, indices: Array) -> Array:
        """Into scratch memory, or page faults would take longer than the drawing."""
        out = scratch(purpose, (*columns.shape[:-1], len(indices)), columns.dtype)
        return columns.take(indices, axis=-1, out=out, mode="wrap")  # the quickest mode

    def plot(self, x: Array, y: Array, values: Array, level: int = 0) -> None:
        """Add points. Their coordinates are used up."""
        height, width = self._levels[level].shape
        for coordinates, length in (x, width), (y, height):
            coordinates += 1
            coordinates.clip(0, length - 1, out=coordinates)
        places = y.astype(np.int32) * width + x.astype(np.int32)
        with self._lock:
            np.minimum.at(self._levels[level].reshape(-1), as_indices(places), values)

    def image(self) -> Image.Image:
        """A pixel for each sub-pixel."""
        merged, *finer = (level[1:, 1:] for level in reversed(self._levels))
        for fine in finer:
            for quarter in fine[::2, ::2], fine[::2, 1::2], fine[1::2, ::2], fine[1::2, 1::2]:
                np.minimum(quarter, merged[: len(quarter), : quarter.shape[1]], out=quarter)
            merged = fine
        colours = merged[: self._height, : self._width].astype("<u4")
        return Image.frombuffer("RGBX", (self._width, self._height), colours, "raw", "RGBX", 0, 1)
