"""A picture of a scene, in bounded memory and in any order of the splats.

Each splat scatters opaque points, as densely as it is opaque, and each sub-pixel keeps its nearest
point. On average that is alpha blending, without sorting anything.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

from sogstream.analysis.canvas import COARSEST, OFFSETS, Canvas, Footprints
from sogstream.analysis.framing import DIRECTIONS, LARGEST_SIZE, Frame, frame_of
from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, block_size, by_row
from sogstream.chunks.view import View
from sogstream.errors import OptionError
from sogstream.format import derived
from sogstream.format.copying import copy_channels
from sogstream.format.tables import Array
from sogstream.threads import CORES

_FIELDS = ("means", "quats", "scales", "opacities", "colors")
_DILATION = 1 / 30  # a variance in pixels, added so that the tiniest splats still show
_KEPT_BYTES = 2**26  # of several parts' images, which are held from framing to drawing
_POINTS = 2**28  # in all; a splat with more than its share of them gets coarser ones
_GOLDEN_RATIO = 2654435761  # of 2**32


def preview(view: View, direction: str, size: int, monitor: Monitor) -> Image.Image:
    if direction not in DIRECTIONS:
        raise OptionError(f"the view is {direction!r}; expected {', '.join(DIRECTIONS)}")
    if not 1 <= size <= LARGEST_SIZE:
        raise OptionError(f"the size is {size}; expected 1 to {LARGEST_SIZE} pixels")
    # Few splats are large ones, each of many points, so their blocks are smaller.
    rows = min(block_size(view), 2**12 + len(view) // (4 * CORES))
    units = list(by_row(view, view.names(_FIELDS), rows))
    if len(units) == 1 or sum(unit.nbytes for unit in units) <= _KEPT_BYTES:
        units = bulk.loaded(units)
    frame = frame_of(units, len(view), direction, size)
    canvas = Canvas(frame.width, frame.height)
    most_points = min(max(256, _POINTS // max(1, len(view))), OFFSETS)

    def draw(block: Block) -> int:
        with np.errstate(all="ignore"):  # splats of absurd size come out as NaN, and are dropped
            canvas.draw(_footprints(block, frame, most_points))
        return len(block.rows)

    for drawn in bulk.stream(units, draw):
        monitor.advance(drawn / len(view))
    return canvas.image().reduce(frame.subpixels).convert("RGB")


def _footprints(block: Block, frame: Frame, most_points: int) -> Footprints:
    shapes, depth = _on_screen(block, frame)
    x, y, xx, yx, yy = shapes
    opacity = block.values("opacities")
    points = 2 * np.pi * xx * yy * opacity * (1 + opacity * opacity)  # more where they overlap
    reach = 3 * np.maximum(xx, yy + abs(yx))
    seen = (depth >= 0) & (points < most_points * 4.0**COARSEST)
    seen &= (-reach < x) & (x < frame.width + reach) & (-reach < y) & (y < frame.height + reach)
    points = np.where(seen, points, 0)

    levels, huge = np.zeros(len(x), np.uint8), np.flatnonzero(points > most_points)
    wanted, needed = np.ceil(np.log2(points[huge] / [[most_points], [OFFSETS]]) / 2)
    levels[huge] = wanted.clip(max=COARSEST - 2).clip(needed, COARSEST)  # the last two are blocky
    shapes[:, huge] /= 2.0 ** levels[huge]
    points[huge] /= 4.0 ** levels[huge]

    chance = _lots(block.start, len(x))
    counts = (points + chance.astype(np.float32) / 2**24).astype(np.intp)
    values = np.zeros((len(x), 8), np.uint8)
    copy_channels((block.columns("colors") * 255 + 0.5).T, values)
    values.view("<f4")[:, 1] = abs(depth)
    return Footprints(shapes, levels, counts, chance, values.view("<u8")[:, 0])


def _on_screen(block: Block, frame: Frame) -> tuple[Array, Array]:
    """The `shapes` of `Footprints`, and the depths."""
    x, y, depth = frame.project(block.columns("means"))
    deviations, dilation = block.columns("scales") * frame.zoom, _DILATION * frame.subpixels**2
    right, down = derived.axes(block.columns("quats"), deviations, frame.axes[:2])
    xx = np.sqrt(_dot(right, right) + dilation)
    yx = _dot(right, down) / xx * int(frame.signs[:2].prod())
    yy = np.sqrt(np.maximum(_dot(down, down) - yx * yx, 0) + dilation)
    return np.array([x, y, xx, yx, yy]), depth


def _lots(start: int, count: int) -> Array:
    """24 bits for each row of the scene that look random, whichever block it is in."""
    return (np.arange(count, dtype=np.uint32) + start % 2**32) * _GOLDEN_RATIO >> 8


def _dot(a: Array, b: Array) -> Array:
    return np.asarray(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])
