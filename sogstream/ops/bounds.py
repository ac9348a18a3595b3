"""The bounds of centres that were assigned, which takes a pass over them."""

from collections.abc import Iterator
from dataclasses import replace

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.model.arrays import STEP, Array
from sogstream.model.boxes import as_bounds, finite_box_of, union
from sogstream.model.info import Info
from sogstream.model.view import View


def measured_info(view: View) -> Info:
    job, decoders = Job(view), view.decoders(["means"])
    runs = job.runs()
    boxes = job.run([job.over("bounds", _box, run, decoders) for run in runs])
    return replace(view.info, bounds=as_bounds(union(boxes)))


def _box(blocks: Iterator[Block]) -> Array:
    return union(finite_box_of(block.values("means")) for block in split(blocks, STEP))
