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
from typing import Any, NamedTuple

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.errors import OptionError
from sogstream.io.background import gather
from sogstream.io.locating import locate_destination
from sogstream.io.location import Location
from sogstream.io.scratch import scratch_folder
from sogstream.io.writing import write
from sogstream.model.arrays import STEP, Array
from sogstream.model.buffers import FileBuffer
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import STORED
from sogstream.model.view import View, rows_of
from sogstream.ops.invalid import SHAPE_FIELDS, counting_invalid, require_finite, require_valid
from sogstream.ops.ordering import ascending, morton_codes
from sogstream.ops.simplifying.structured import StructuredPart, row_type

CELL_ROWS = 125_000  # at most, on average; merging gains nothing from larger cells
_SAMPLES = 2048  # for each cell or leaf, whose sizes then differ by about 2%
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
    view: View, folder: Location, progress: Progress, *, here: bool
) -> tuple[list[Spilled], tuple[float, float]]:
    """Return the cells, and the least and the greatest opacity.

    Neighbours in the list are near in space. Neither chunks nor threads change the cells.
    """
    names = carried_fields(view)
    dtype, decoders = row_type(view, names), view.decoders(names)
    cell_rows = min(CELL_ROWS, _CELL_BYTES // dtype.itemsize)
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
    cells = [
        Spilled(folder, dtype, np.column_stack([numbers, start, count])[count > 0])
        for start, count in zip(starts.T, counts.T, strict=True)
        if count.any()
    ]
    return cells, (opacities.min(), opacities.max())


class _Cuts(NamedTuple):
    """A k-d tree. Ties go by row, so that even copies of one centre are divided."""

    axis: int
    plane: float
    row: int
    lower: _Cuts | None
    upper: _Cuts | None

    def is_lower(self, centres: Array, rows: Array) -> Array:
        values = centres[self.axis]
        return np.asarray((values < self.plane) | ((values == self.plane) & (rows < self.row)))


def _plan(centres: Array, rows: Array, regions: int) -> _Cuts | None:
    """Cuts that give each of so many regions an equal share of a sample's centres, (3, n)."""
    if regions <= 1 or len(rows) < regions:
        return None
    low, high = _quantiles(centres, 0.1)  # the ends would be strays
    axis, half = int(np.argmax(high - low)), regions // 2
    order = np.lexsort((rows, centres[axis]))
    lower, upper = np.split(order, [len(order) * half // regions])
    return _Cuts(
        axis,
        float(centres[axis, upper[0]]),
        int(rows[upper[0]]),
        _plan(centres[:, lower], rows[lower], half),
        _plan(centres[:, upper], rows[upper], regions - half),
    )


def _divided(centres: Array, rows: Array, cuts: _Cuts | None) -> list[Array]:
    """The rows in each region."""
    if cuts is None:
        return [rows]
    lower = cuts.is_lower(centres, rows)
    return [
        *_divided(centres.compress(lower, axis=1), rows[lower], cuts.lower),
        *_divided(centres.compress(~lower, axis=1), rows[~lower], cuts.upper),
    ]


def _quantiles(centres: Array, tail: float) -> Array:
    some = centres[:, :: centres.shape[1] // _SAMPLES + 1].astype(np.float64)
    return np.asarray(np.quantile(some, [tail, 1 - tail], axis=1))


def _is_sampled(rows: Array, fraction: float) -> Array:
    """Steps of the golden ratio spread evenly, and fall in with no period that the rows have."""
    return np.asarray(rows.astype(np.uint32) * np.uint32(0x9E37_79B1) < fraction * 2**32)


def _sampled_cuts(view: View, cell_rows: int, progress: Progress, *, here: bool) -> _Cuts | None:
    if (cells := math.ceil(len(view) / cell_rows)) == 1:
        return None
    samples = max(min(_SAMPLES * cells, _MOST_SAMPLES), _SAMPLES // 8 * cells)
    job, draw = Job(view, here=here), partial(_sample, samples / len(view))
    keys = [job.over("sample", draw, run, view.decoders(["means"])) for run in job.runs()]
    centres, rows = zip(*(one for run in job.run(keys, progress) for one in run), strict=True)
    return _plan(np.concatenate(centres).T, np.concatenate(rows), cells)


def _sample(fraction: float, blocks: Iterator[Block]) -> list[tuple[Array, Array]]:
    samples = []
    for block in blocks:
        if len(chosen := np.flatnonzero(_is_sampled(np.arange(block.start, block.stop), fraction))):
            centres = block.only(chosen).values("means")
            samples.append((require_finite(centres, "means"), block.start + chosen))
    return samples


def _scatter(
    span: range,
    dtype: np.dtype[Any],
    cuts: _Cuts | None,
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
    cells = _divided(splats["means"].T, np.arange(span.start, span.stop), cuts)
    order = np.concatenate(cells) - span.start
    spill(folder, number, (splats.take(order[at : at + STEP]) for at in range(0, len(span), STEP)))
    return [len(rows) for rows in cells], [splats["opacities"].min(), splats["opacities"].max()]


def leaves_of(splats: Array, most: int) -> list[Array]:
    """A cell's rows in compact groups of up to about `most`.

    A viewer picks a leaf's level by the distance to its box. One floater, or one splat of the sky,
    would stretch that box to the camera, so such strays get leaves of their own.
    """
    centres = np.ascontiguousarray(splats["means"].T)
    sizes = np.exp(np.ascontiguousarray(splats["log_scales"].T).max(axis=0).clip(None, 80))

    def regions(rows: Array) -> list[Array]:
        count = math.ceil(len(rows) / most)
        sample = rows[_is_sampled(np.arange(len(rows)), _SAMPLES / most)]
        found = _divided(centres[:, rows], rows, _plan(centres[:, sample], sample, count))
        return [region for region in found if len(region)]

    leaves, strays = [], []
    for rows in regions(np.arange(len(splats))):
        own, reach = centres[:, rows], 3 * sizes[rows]
        low, high = _quantiles(own, 0.2)[..., None]
        margin = 2 * (high - low).max() + 2 * np.median(reach)
        is_stray = (np.maximum(low - own, own - high).max(axis=0) + reach) > margin
        leaves.append(rows[~is_stray])
        strays.append(rows[is_stray])
    return [rows for rows in leaves if len(rows)] + regions(np.concatenate(strays))


def in_morton_order(splats: Array, leaves: Sequence[Array]) -> Array:
    """Leaf after leaf. Neighbours are found faster in this order, and images compress better."""
    ordered = []
    for rows in leaves:
        centres = splats["means"][rows].T
        low, high = _quantiles(centres, 0.01)[..., None]
        steps = (centres - low) / max((high - low).max(), 1e-30) * 2**15 + 2**14
        ordered.append(rows[ascending(morton_codes(steps.clip(0, 2**16 - 1).astype(np.uint16)))])
    order: Array = np.concatenate(ordered)
    return splats.take(order)
