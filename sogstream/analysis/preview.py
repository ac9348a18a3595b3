"""A picture of a scene, in bounded memory and in any order of the splats."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np
from PIL import Image

from sogstream.analysis import framing, painting
from sogstream.analysis.framing import DIRECTIONS, LARGEST_SIZE
from sogstream.chunks import bulk
from sogstream.chunks.holding import holding
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, by_row
from sogstream.chunks.view import View
from sogstream.errors import OptionError
from sogstream.threads import CORES

_KEPT_BYTES = 2**28  # of the images that both framing and painting need; more are decoded twice


def preview(view: View, direction: str, size: int, monitor: Monitor) -> Image.Image:
    if direction not in DIRECTIONS:
        raise OptionError(f"the view is {direction!r}; expected {', '.join(DIRECTIONS)}")
    if size not in range(1, LARGEST_SIZE + 1):
        raise OptionError(f"the size is {size!r}; expected 1 to {LARGEST_SIZE} pixels")
    # Few splats are large ones, each of many points, so their blocks are smaller.
    rows = min(2**18, 2**12 + len(view) // (4 * CORES))
    units = list(by_row(view, view.names(painting.FIELDS), rows))
    units = holding(units, framing.FIELDS, _KEPT_BYTES)
    frame = framing.frame_of(units, len(view), direction, int(size))
    painter = painting.Painter(frame, len(view))

    def paint(block: Block) -> int:
        painter.paint(block)
        return len(block.rows)

    for painted in bulk.stream(units, paint):
        monitor.advance(painted / len(view))
    return painter.canvas.image().reduce(frame.subpixels).convert("RGB")


def write_png(picture: Image.Image, file: BinaryIO) -> None:
    """A grainy picture gains little from a thorough search, which takes three times as long."""
    from imagecodecs import PNG, png_encode

    pixels, runs = np.asarray(picture), PNG.STRATEGY.RLE
    file.write(png_encode(pixels, level=1, strategy=runs, filter=PNG.FILTER.SUB))
