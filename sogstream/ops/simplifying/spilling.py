"""Sorting a scene of any size and order into cells of space, each small enough for one task.

A sample of the centres places the cuts. Each run of rows is then sorted by cell and spilled to a
scratch file, and a cell is one range of each file. So the source is read twice, whatever its order.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.engine.running import chosen_scheduler
from sogstream.engine.sharing import requiring
from sogstream.errors import OptionError
from sogstream.io.background import gather
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location
from sogstream.io.scratch import scratch_folder
from sogstream.io.writing import remove, write
from sogstream.model.arrays import STEP, Array
from sogstream.model.buffers import FileBuffer
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import STORED
from sogstream.model.view import View, rows_of
from sogstream.ops import cells
from sogstream.ops.cells import Cut, Points
from sogstream.ops.invalid import SHAPE_FIELDS, counting_invalid, require_finite, require_valid
from sogstream.ops.ordering import ascending
from sogstream.ops.simplifying.structured import StructuredPart, row_type

CELL_ROWS = 62_500  # at most, on average; merging gains nothing from larger cells
_MOST_SAMPLES = 2**20  # one process sorts them, so a city's cells make do with fewer
_CELL_BYTES = 14_000_000  # merging a cell takes about five times its size
_RUN_BYTES = 24_000_000


@dataclass(frozen=True, eq=False)
class Spilled:
    """Splats in the numbered files of a scratch folder."""

    folder: Location
    dtype: np.dtype[Any]
    ranges: Array  # (n, 3): a file's number, its first row that counts, and how many do

    def __len__(self) -> int:
        return int(self.ranges[:, 2].sum())

    def read(self) -> Array:
        """Join the ranges into one array, which may be read-only."""

        def read_range(numbers: list[int]) -> Array:
            number, start, count = numbers
            size = self.dtype.itemsize
            data = self.folder.child(str(number)).read_range(start * size, (start + count) * size)
            return np.frombuffer(data, np.uint8, count * size)

        first, *others = gather(read_range, self.ranges.tolist(), at=self.folder)
        return (np.concatenate([first, *others]) if others else first).view(self.dtype)

    def as_part(self, like: View, *, is_merged: bool) -> StructuredPart:
        """A part with the fields of `like`. Each job over it reads the scratch files anew."""
        part = StructuredPart(like, _SpilledBuffer(self), len(self), self.dtype)
        part.is_merged = is_merged
        return part


class _SpilledBuffer(FileBuffer):
    def __init__(self, splats: Spilled) -> None:
        token, nbytes = os.urandom(16).hex(), len(splats) * splats.dtype.itemsize
        super().__init__(("splats", token), nbytes, splats.folder, token)
        self._splats = splats

    def fetch(self) -> Array:
        return self._splats.read()

    def decode(self, data: Array) -> Array:
        return data


def spill(folder: Location, number: int, arrays: Iterable[Array]) -> None:
    write(folder.child(str(number)), (splats.view(np.uint8) for splats in arrays))


@contextmanager
def local_scratch() -> Iterator[Location]:
    with scratch_folder() as path:
        yield locate_destination(path, None)


def runs_here(view: View, drafts: Location) -> bool:
    """Whether the cells' tasks stay in this process, and off any cluster."""
    return drafts.in_process or view.in_process or not chosen_scheduler()


@contextmanager
def scratch_for(drafts: Location, *, here: bool) -> Iterator[Location]:
    """A cluster's workers share only the destination. One machine need not upload its scratch."""
    if here and not drafts.is_local:
        with local_scratch() as scratch:
            yield scratch
    else:
        with requiring(drafts=drafts):
            yield (scratch := drafts.child("scratch"))
        remove(drafts, [f"scratch/{path}" for path in scratch.files()])


def carried_fields(view: View) -> list[str]:
    """The fields that cells hold: a splat's shape, and all that the scene's fields are made of."""
    if missing := [name for name in SHAPE_FIELDS if name not in view.schema.offered]:
        raise OptionError(f"{view.name}: merging splats needs their {', '.join(missing)} too")
    names: list[str] = list(SHAPE_FIELDS)
    for name in view.fields:
        stored = FORMULAS[name][1] if name in FORMULAS else ()
        names += stored if stored and view.schema.held.keys() >= set(stored) else [name]
    return list(dict.fromkeys(names))


def cut_into_cells(
    view: View, folder: Location, progress: Progress, *, here: bool, most_rows: int | None = None
) -> tuple[list[Spilled], tuple[float, float]]:
    """Return the cells, and the least and the greatest opacity.

    Neighbours in the list are near in space. Neither chunks nor threads change the cells.
    """
    names = carried_fields(view)
    dtype, decoders = row_type(view, names), view.decoders(names)
    cell_rows = min(CELL_ROWS, most_rows or CELL_ROWS, _CELL_BYTES // dtype.itemsize)
    with counting_invalid(view):
        cuts = _sampled_cuts(view, cell_rows, share(progress, 0, 0.3), here=here)
        job = Job(view, here=here)
        rows = min(_RUN_BYTES // dtype.itemsize, max(CELL_ROWS, job.run_rows(len(view))))
        keys = []
        for number, run in enumerate(view.runs_of_about(rows)):
            scatter = partial(_scatter, rows_of(run), dtype, cuts, folder, number)
            keys.append(job.over("scatter", scatter, run, decoders))
        counts, opacities = map(np.array, zip(*job.run(keys, share(progress, 0.3, 1)), strict=True))
    numbers, starts = np.arange(len(counts)), counts.cumsum(axis=1) - counts
    spilled = [
        Spilled(folder, dtype, np.column_stack([numbers, start, count])[count > 0])
        for start, count in zip(starts.T, counts.T, strict=True)
        if count.any()
    ]
    return spilled, (opacities.min(), opacities.max())


def _sampled_cuts(view: View, cell_rows: int, progress: Progress, *, here: bool) -> Cut | None:
    if (count := math.ceil(len(view) / cell_rows)) == 1:
        return None
    samples = max(min(cells.SAMPLES * count, _MOST_SAMPLES), cells.SAMPLES // 8 * count)
    draw = partial(_sample, samples / len(view))
    runs = Job(view, here=here).map("sample", draw, view.decoders(["means"]), progress)
    return cells.plan(Points.joined([points for run in runs for points in run]), count)


def _sample(fraction: float, blocks: Iterator[Block]) -> list[Points]:
    samples = []
    for block in blocks:
        if len(
            chosen := np.flatnonzero(cells.is_sampled(np.arange(block.start, block.stop), fraction))
        ):
            centres = require_finite(block.only(chosen).columns("means"), "means")
            samples.append(Points(centres, block.start + chosen))
    return samples


def _scatter(
    span: range,
    dtype: np.dtype[Any],
    cuts: Cut | None,
    folder: Location,
    number: int,
    blocks: Iterator[Block],
) -> tuple[list[int], list[float]]:
    """Spill a run of rows, cell after cell. Return each cell's count, and the opacities' ends."""
    splats = np.zeros(len(span), dtype)
    for block in split(blocks, STEP):
        for name in block.decoders:
            values = block.values(name)
            if name in STORED:
                require_valid(values, name)
            splats[name][block.start - span.start : block.stop - span.start] = values
    points = Points(splats["means"].T, np.arange(span.start, span.stop))
    by_cell = [cell.rows for cell in cells.divided(points, cuts)]
    order = np.concatenate(by_cell) - span.start
    spill(folder, number, (splats.take(order[at : at + STEP]) for at in range(0, len(span), STEP)))
    return [len(rows) for rows in by_cell], [splats["opacities"].min(), splats["opacities"].max()]


def in_morton_order(splats: Array, leaves: Sequence[Array]) -> Array:
    """Leaf after leaf. Neighbours are found faster in this order, and images compress better."""
    ordered = [rows[ascending(cells.morton_codes_of(splats["means"][rows].T))] for rows in leaves]
    order: Array = np.concatenate(ordered)
    return splats.take(order)
