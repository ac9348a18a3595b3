"""A sample of a scene's valid splats, which depends only on the rows' numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.model.arrays import STEP, Array
from sogstream.model.view import View
from sogstream.ops.cells import is_sampled
from sogstream.ops.invalid import SHAPE_FIELDS, are_valid


def sample(view: View, fields: Iterable[str], count: int) -> dict[str, Array]:
    """These fields of about `count` rows, in order.

    A splat is left out if its shape or any of these fields is invalid. Flat splats get a finite
    thickness. Inside `holding`, the buffers are held for the jobs that follow.
    """
    names = view.names(fields)
    decoders = view.decoders([*names, *(name for name in SHAPE_FIELDS if name in view.schema.held)])
    job, task = Job(view, hold=True), partial(_valid_rows, count / max(len(view), 1))
    found = [block for blocks in job.map("sample", task, decoders) for block in blocks]
    empty = {name: np.empty((0, *view.field(name).shape), view.field(name).dtype) for name in names}
    return {name: np.concatenate([block[name] for block in (empty, *found)]) for name in names}


def _valid_rows(fraction: float, blocks: Iterator[Block]) -> list[dict[str, Array]]:
    found = []
    for block in split(blocks, 4 * STEP):
        if len(chosen := np.flatnonzero(is_sampled(np.arange(block.start, block.stop), fraction))):
            fields = {name: block.only(chosen).values(name) for name in block.decoders}
            is_valid = are_valid(fields.items(), len(chosen))
            found.append({name: values[is_valid] for name, values in fields.items()})
    return found
