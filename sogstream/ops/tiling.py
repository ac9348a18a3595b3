"""Cutting a scene into the cells of a grid, in one pass over its centres."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.cache import keep_remote_chunks
from sogstream.engine.job import Job
from sogstream.errors import OptionError
from sogstream.model.arrays import Array, narrowed
from sogstream.model.boxes import as_box, union
from sogstream.model.rows import Selection, packed
from sogstream.model.view import View, by_piece, narrowed_to
from sogstream.text import brief

Cell = tuple[int, int, int]

_BLOCK_ROWS = 2**19


class _Fragment(NamedTuple):
    """The rows of one block that are in one cell."""

    cell: Cell
    start: int  # of the block
    rows: Selection
    box: Array


def tiles(view: View, size: float | Sequence[float]) -> dict[Cell, View]:
    cut = partial(_fragments, _sides(size))
    job, decoders = Job(view, keep=keep_remote_chunks), view.decoders(view.names("means"))
    by_cell: dict[Cell, list[_Fragment]] = {}
    for fragment in chain.from_iterable(job.map("tiles", cut, decoders)):
        by_cell.setdefault(fragment.cell, []).append(fragment)
    return {cell: _tile(view, by_cell[cell]) for cell in sorted(by_cell)}


def _sides(size: float | Sequence[float]) -> Array:
    try:
        sides = np.broadcast_to(np.array(size, np.float64), 3)
    except (TypeError, ValueError):
        sides = np.zeros(3)
    if not (sides > 0).all():
        raise OptionError(
            f"the size of a tile is {brief(size)}; expected one or three numbers above 0"
        )
    return sides


def _tile(view: View, fragments: list[_Fragment]) -> View:
    rows = by_piece(view, [(fragment.start, fragment.rows) for fragment in fragments])
    tile, box = narrowed_to(view, rows.items()), union(fragment.box for fragment in fragments)
    return replace(tile, info=replace(tile.info, bounds=as_box(box)))


def _fragments(sides: Array, blocks: Iterator[Block]) -> list[_Fragment]:
    found = []
    for block in split(blocks, _BLOCK_ROWS):
        centres = block.columns("means")
        cells = np.floor(centres / sides[:, None])
        if not np.isfinite(cells).all():
            raise OptionError("a centre that is not finite is in no tile; mask such splats first")
        order = _order(cells)
        cells, centres = cells[:, order], centres[:, order]
        starts = np.flatnonzero(np.append(True, (cells[:, 1:] != cells[:, :-1]).any(axis=0)))
        boxes = np.stack(
            [ends.reduceat(centres, starts, axis=1).T for ends in (np.minimum, np.maximum)], 1
        )
        for cell, places, box in zip(
            cells[:, starts].T.tolist(), np.split(order, starts[1:]), boxes, strict=True
        ):
            i, j, k = map(int, cell)
            rows = packed(narrowed(block.rows, places))
            found.append(_Fragment((i, j, k), block.start, rows, box))
    return found


def _order(cells: Array) -> Array:
    """Return an order that puts each cell's rows together, and keeps their order in the cell."""
    offsets = cells - cells.min(axis=1, keepdims=True)
    spans = offsets.max(axis=1) + 1
    if spans.prod() > 2**16:
        return np.lexsort(cells)
    keys = (offsets[0] * spans[1] + offsets[1]) * spans[2] + offsets[2]
    return np.asarray(keys.astype(np.uint16).argsort(kind="stable"))  # a radix sort, for 16 bits
