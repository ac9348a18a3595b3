"""A picture of a scene, in bounded memory and in any order of the splats.

Each splat scatters opaque points, as densely as it is opaque, and each sub-pixel keeps its nearest
point. On average that is alpha blending, without sorting anything.
"""

from __future__ import annotations

import threading
from collections import deque
from functools import cache
from itertools import pairwise

import numpy as np
from PIL import Image

from sogstream.analysis.framing import DIRECTIONS, LARGEST_SIZE, SUBPIXELS, Frame, frame_of
from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.view import View
from sogstream.errors import OptionError
from sogstream.format import derived
from sogstream.format.tables import Array

_FIELDS = ("means", "quats", "scales", "opacities", "colors")
_BACKGROUND = 0x1E1A18  # blue, green, red
_DILATION = 0.3  # the variance that trainers add to each splat on screen
_COARSEST = 6  # a point of a huge splat covers up to 2**6 sub-pixels a side
_POINTS_AT_ONCE = 2**16
_OFFSETS = 2**16


def preview(view: View, direction: str, size: int, monitor: Monitor) -> Image.Image:
    if direction not in DIRECTIONS:
        raise OptionError(f"the view is {direction!r}; expected {', '.join(DIRECTIONS)}")
    if not 1 <= size <= LARGEST_SIZE:
        raise OptionError(f"the size is {size}; expected 1 to {LARGEST_SIZE} pixels")
    names = view.names(_FIELDS)
    canvas = _Canvas(
        frame_of(view, direction, size), most_points=max(256, 2**28 // max(1, len(view)))
    )

    def draw(block: bulk.Block) -> None:
        with np.errstate(all="ignore"):  # splats of absurd size come out as NaN, and are dropped
            canvas.draw(block)
        monitor.advance(len(block.rows) / len(view))

    deque(bulk.stream(bulk.by_row(view, names, 2**14), draw), maxlen=0)
    return canvas.image()


@cache
def _normal_offsets() -> Array:
    """Standard normal points, (2, n), of which any run is spread evenly."""
    steps = np.arange(_OFFSETS)
    radii = np.sqrt(-2 * np.log(1 - 0.995 * ((0.5 + steps * 0.7548776662466927) % 1)))
    angles = 2 * np.pi * ((0.5 + steps * 0.5698402909980532) % 1)
    return np.array([radii * np.cos(angles), radii * np.sin(angles)], np.float32)


class _Canvas:
    """Each sub-pixel holds a depth above a colour, so the least value is the nearest point."""

    def __init__(self, frame: Frame, most_points: int) -> None:
        self._frame, self._most_points = frame, most_points
        self._lock = threading.Lock()
        empty = np.uint64(0xFFFFFFFF << 32 | _BACKGROUND)
        # Each level is half as fine as the last, with a border that catches what misses.
        self._levels = [
            np.full(((frame.height >> level) + 3, (frame.width >> level) + 3), empty)
            for level in range(_COARSEST + 1)
        ]

    def draw(self, block: bulk.Block) -> None:
        frame = self._frame
        x, y, depth = (
            block.values("means").T[frame.axes] * frame.signs - frame.corner
        ) * frame.zoom
        axes = derived.axes(block.values("quats"), block.values("scales"))
        right, down = axes[frame.axes[:2]] * (frame.signs[:2, :, None] * frame.zoom)
        # The Cholesky factor of the covariance on screen.
        xx = np.sqrt((right * right).sum(axis=0) + _DILATION)
        yx = (right * down).sum(axis=0) / xx
        yy = np.sqrt((down * down).sum(axis=0) + _DILATION - yx * yx)
        opacity = block.values("opacities")
        points = 2 * np.pi * xx * yy * (opacity + opacity**3)  # more where they would overlap
        reach = 3 * np.maximum(xx, yy + abs(yx))
        seen = (depth >= 0) & (points < self._most_points * 4.0 ** (_COARSEST + 2))
        seen &= (-reach < x) & (x < frame.width + reach) & (-reach < y) & (y < frame.height + reach)

        levels = np.ceil(np.log2(np.maximum(points / self._most_points, 1)) / 2).clip(max=_COARSEST)
        shuffled = np.arange(block.start, block.start + len(x)).astype(np.uint32) * 2654435761
        counts = points / 4**levels + shuffled / 2**32  # rounded up or down by chance
        values = np.empty((len(x), 8), np.uint8)
        values[:, :3], values[:, 3] = np.rint(255 * block.values("colors")), 0
        values.view("<f4")[:, 1] = abs(depth)
        shapes = np.array([x, y, xx, yx, yy], np.float32)
        seen &= counts >= 1
        for level in np.unique(levels[seen]).astype(int):
            chosen = np.flatnonzero(seen & (levels == level))
            ends = counts[chosen].astype(np.intp).cumsum() // _POINTS_AT_ONCE
            for batch in np.split(chosen, np.flatnonzero(np.diff(ends)) + 1):
                self._scatter(
                    self._levels[level],
                    shapes[:, batch] / np.float32(2**level),
                    counts[batch].astype(np.intp),
                    shuffled[batch] >> 8,
                    values.view("<u8")[batch, 0],
                )

    def _scatter(
        self, target: Array, shapes: Array, counts: Array, seeds: Array, values: Array
    ) -> None:
        firsts = counts.cumsum() - counts
        steps = (np.repeat(seeds - firsts, counts) + np.arange(counts.sum())) & (_OFFSETS - 1)
        u, v = _normal_offsets().take(steps, axis=1, mode="clip")
        x, y, xx, yx, yy = np.repeat(shapes, counts, axis=1)
        height, width = target.shape
        columns = (x + xx * u + 1).clip(0, width - 1).astype(np.intp)
        rows = (y + yx * u + yy * v + 1).clip(0, height - 1).astype(np.intp)
        places, points = rows * width + columns, np.repeat(values, counts)
        with self._lock:
            np.minimum.at(target.reshape(-1), places, points)

    def image(self) -> Image.Image:
        levels = [level[1:, 1:] for level in self._levels]
        for coarse, fine in pairwise(reversed(levels)):
            doubled = coarse.repeat(2, axis=0).repeat(2, axis=1)
            np.minimum(fine, doubled[: fine.shape[0], : fine.shape[1]], out=fine)
        colours = levels[0][: self._frame.height, : self._frame.width].astype("<u4")
        pixels = colours.view(np.uint8).reshape(*colours.shape, 4)
        return Image.fromarray(pixels[..., :3]).reduce(SUBPIXELS)
