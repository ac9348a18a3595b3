"""The bounds of centres that were assigned, which takes a pass over them."""

from collections.abc import Iterator
from dataclasses import replace

from sogstream.scene.blocks import Block, split
from sogstream.scene.job import Job
from sogstream.scene.view import View
from sogstream.sog.boxes import as_bounds, finite_box_of, union
from sogstream.sog.copying import STEP
from sogstream.sog.info import Info
from sogstream.sog.tables import Array


def measured_info(view: View) -> Info:
    job, decoders = Job(view), view.decoders(["means"])
    runs = job.runs()
    boxes = job.run([job.over("bounds", _box, run, decoders) for run in runs])
    return replace(view.info, bounds=as_bounds(union(boxes)))


def _box(blocks: Iterator[Block]) -> Array:
    return union(finite_box_of(block.values("means")) for block in split(blocks, STEP))
