"""A picture of a scene, in bounded memory and in any order of the splats."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from PIL import Image

from sogstream.engine.blocks import Block, split
from sogstream.engine.cache import holding
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.model.view import View
from sogstream.ops.drawing import painting
from sogstream.ops.drawing.canvas import Canvas
from sogstream.ops.drawing.framing import DIRECTIONS, LARGEST_SIZE, Frame, frame_of
from sogstream.ops.drawing.painting import Painter

_BLOCK_ROWS = 2**18


def preview(view: View, direction: str, size: int, progress: Progress) -> Image.Image:
    if direction not in DIRECTIONS:
        raise OptionError(f"the view is {direction!r}; expected {', '.join(DIRECTIONS)}")
    if size not in range(1, LARGEST_SIZE + 1):
        raise OptionError(f"the size is {size!r}; expected 1 to {LARGEST_SIZE} pixels")
    decoders = view.decoders(view.names(painting.FIELDS))
    with holding():  # framing needs some buffers too
        frame, job = frame_of(view, direction, int(size)), Job(view)
    if job.scheduler is None:  # all threads paint on one canvas
        painter = Painter(frame, len(view))
        # Few splats are large ones, each of many points, so their runs are shorter.
        runs = view.runs_of_about(2**12 + job.run_rows(len(view)))
        job.run(
            [job.over("paint", partial(_paint, painter), run, decoders) for run in runs], progress
        )
        canvas = painter.canvas
    else:
        paint = partial(_paint_alone, frame, len(view))
        runs = view.runs_of_about(max(2**20, len(view) // (2 * job.threads)))
        keys = job.merge(
            "merge", Canvas.merged, [job.over("paint", paint, run, decoders) for run in runs]
        )
        canvas = Canvas(frame.width, frame.height).merged(*job.run(keys, progress))
    return canvas.image().reduce(frame.subpixels).convert("RGB")


def _paint(painter: Painter, blocks: Iterator[Block]) -> None:
    for block in split(blocks, _BLOCK_ROWS):
        painter.paint(block)


def _paint_alone(frame: Frame, count: int, blocks: Iterator[Block]) -> Canvas:
    _paint(painter := Painter(frame, count), blocks)
    return painter.canvas
