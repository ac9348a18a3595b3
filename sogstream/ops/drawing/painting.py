"""Splats as points on a canvas.

Each splat scatters opaque points, as densely as it is opaque, and each sub-pixel keeps its nearest
point. On average that is alpha blending, without sorting anything. A speck is a splat too small to
show a shape or to have more than one point, which is put at its centre.
"""

from __future__ import annotations

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.model import derived
from sogstream.model.arrays import Array
from sogstream.ops.drawing.canvas import COARSEST, OFFSETS, Canvas, Footprints, point_values
from sogstream.ops.drawing.framing import Frame

FIELDS = ("quats", "scales", "opacities", "colors", "means")  # the quickest to decode come last

_DILATION = 1 / 30  # a variance in pixels, added so that the tiniest splats still show
_SPECK = 1.0  # the sum of a splat's three variances, in sub-pixels, below which no shape shows
_POINTS = 2**28  # in all; a splat with more than its share of them gets coarser ones
_GOLDEN_RATIO = 2654435761  # of 2**32


class Painter:
    def __init__(self, frame: Frame, count: int) -> None:
        self.canvas, self._frame = Canvas(frame.width, frame.height), frame
        self._dilation = _DILATION * frame.subpixels**2
        self._most_points = min(max(256, _POINTS // max(1, count)), OFFSETS)

    def paint(self, block: Block) -> None:
        with np.errstate(all="ignore"):  # splats of absurd size come out as NaN, and are dropped
            scales, opacities = block.columns("scales"), block.values("opacities")
            variances = _dot(scales, scales) * self._frame.zoom**2
            points = _points(variances / 3 + self._dilation, opacities)
            is_speck = (variances < _SPECK) & (points <= 1)
            lots = _lots(block.start, len(block.rows))
            self._plot(block.only(np.flatnonzero(is_speck & (_fractions(lots) < points))))
            rest = np.flatnonzero(~is_speck)
            known = (values.take(rest, axis=-1) for values in (scales, opacities, lots))
            self.canvas.draw(self._footprints(block.only(rest), *known))

    def _plot(self, specks: Block) -> None:
        x, y, depth = self._frame.project(specks.columns("means"))
        # Those before the near plane, or nowhere, go to the canvas's border.
        seen = (depth >= 0) & np.isfinite(x + y)
        x[~seen] = y[~seen] = -1
        self.canvas.plot(x, y, point_values(specks.columns("colors"), depth))

    def _footprints(self, block: Block, scales: Array, opacity: Array, lots: Array) -> Footprints:
        frame, most_points = self._frame, self._most_points
        x, y, depth = frame.project(block.columns("means"))
        xx, yx, yy = self._ellipses(block.columns("quats"), scales)
        points = _points(xx * yy, opacity)
        reach = 3 * np.maximum(xx, yy + abs(yx))
        seen = (depth >= 0) & (points < most_points * 4.0**COARSEST)
        seen &= (-reach < x) & (x < frame.width + reach) & (-reach < y) & (y < frame.height + reach)
        shapes, points = np.array([x, y, xx, yx, yy]), np.where(seen, points, 0)

        levels, huge = np.zeros(len(x), np.uint8), np.flatnonzero(points > most_points)
        wanted, needed = np.ceil(np.log2(points[huge] / [[most_points], [OFFSETS]]) / 2)
        # The two coarsest levels look blocky, so a splat goes there only if it runs out of offsets.
        levels[huge] = wanted.clip(max=COARSEST - 2).clip(needed, COARSEST)
        shapes[:, huge] /= 2.0 ** levels[huge]
        points[huge] /= 4.0 ** levels[huge]

        counts = (points + _fractions(lots)).astype(np.intp)
        return Footprints(
            shapes, levels, counts, lots, point_values(block.columns("colors"), depth)
        )

    def _ellipses(self, quats: Array, scales: Array) -> tuple[Array, Array, Array]:
        """The Cholesky factors of the covariances on screen."""
        frame = self._frame
        right, down = derived.axes(quats, scales * frame.zoom, frame.axes[:2])
        xx = np.sqrt(_dot(right, right) + self._dilation)
        yx = _dot(right, down) / xx * int(frame.signs[:2].prod())
        return xx, yx, np.sqrt(np.maximum(_dot(down, down) - yx * yx, 0) + self._dilation)


def _points(area: Array, opacities: Array) -> Array:
    """For splats of this product of their deviations on screen, in sub-pixels."""
    cover = area * opacities * (2 * np.pi)
    # Opaque splats get more, as their points overlap; a single point cannot.
    return np.asarray(cover + opacities * opacities * np.maximum(cover - 1, 0))


def _lots(start: int, count: int) -> Array:
    """24 bits for each row of the scene that look random, whichever block it is in."""
    return (np.arange(count, dtype=np.uint32) + start % 2**32) * _GOLDEN_RATIO >> 8


def _fractions(lots: Array) -> Array:
    return lots.astype(np.float32) / 2**24


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])
