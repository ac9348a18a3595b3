"""Choosing rows by their values: by a mask, by a box, or by comparisons such as `opacity>0.1`."""

from __future__ import annotations

import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.progress import Progress
from sogstream.errors import FieldError, OptionError
from sogstream.model.arrays import STEP, Array, narrowed
from sogstream.model.boxes import as_box, reaches
from sogstream.model.fields import custom_field
from sogstream.model.rows import Selection, packed
from sogstream.model.view import View, by_piece, kept_by_mask, narrowed_to
from sogstream.text import brief

if TYPE_CHECKING:
    import dask.array as da

_MASK = custom_field("a mask", "bool")  # no field of a scene has a space in its name


def masked(view: View, mask: Array | da.Array, progress: Progress | None = None) -> View:
    if mask.dtype != bool or mask.shape != (len(view),):
        raise OptionError(
            f"{view.name}: the mask is {mask.dtype} of shape {mask.shape}; "
            f"expected bool of shape ({len(view)},)"
        )
    if not isinstance(mask, np.ndarray):
        from sogstream.model.assigning import with_array

        marked = with_array(view, _MASK, mask)
        test = partial(Block.values, name=_MASK.name)
        return narrowed_to(view, passing(marked, [_MASK.name], test, progress).items())
    return view.with_pieces(
        piece._replace(rows=kept_by_mask(piece.rows, mask[start : start + len(piece.rows)]))
        for piece, start in zip(view.pieces, view.starts, strict=False)
    )


def passing(
    view: View, names: list[str], test: Callable[[Block], Array], progress: Progress | None = None
) -> dict[int, Selection]:
    """For each piece, by index, the rows for which `test` of their block is true."""
    from sogstream.engine.cache import keep_remote_chunks
    from sogstream.engine.job import Job

    job = Job(view, keep=keep_remote_chunks, hold=True)
    runs = job.map("select", partial(_passing, test), view.decoders(names), progress)
    return by_piece(view, (found for run in runs for found in run))


def _passing(
    test: Callable[[Block], Array], blocks: Iterator[Block]
) -> list[tuple[int, Selection]]:
    found = []
    for block in blocks:
        mask = np.concatenate([test(small) for small in block.split(STEP)])
        found.append((block.start, packed(narrowed(block.rows, np.flatnonzero(mask)))))
    return found


def cropped(view: View, lo: Sequence[float], hi: Sequence[float]) -> View:
    """Only parts that a face of the box cuts are decoded: the rest are all in or all out."""
    low, high = corner(lo), corner(hi)  # float64, so centres are compared in float64
    view.field("means")  # raises if the scene has no centres
    boxes = view.boxes()
    touched = np.flatnonzero(reaches(boxes, low, high)).tolist()
    is_cut = ~((low <= boxes[:, 0]) & (boxes[:, 1] <= high))  # on each axis
    rows = {index: view.pieces[index].rows for index in touched}
    for index in touched:
        if is_cut[index].any():
            rows[index] = view.pieces[index].part.near(rows[index], low, high)
    cut = [index for index in touched if is_cut[index].any() and len(rows[index])]
    if cut:
        tested = narrowed_to(view, [(index, rows[index]) for index in cut])
        test = partial(_inside, low, high, np.array(tested.starts), is_cut[cut])
        rows.update(zip(cut, passing(tested, ["means"], test).values(), strict=True))
    result = narrowed_to(view, rows.items())
    if not result:
        return result
    first, last = np.array(view.info.bounds)
    box = as_box([np.maximum(low, first), np.minimum(high, last)])
    return replace(result, info=replace(result.info, bounds=box))


def _inside(low: Array, high: Array, starts: Array, is_cut: Array, block: Block) -> Array:
    within = np.ones(len(block.rows), bool)
    for axis in np.flatnonzero(is_cut[bisect_right(starts, block.start) - 1]).tolist():
        centres = block.component("means", axis)
        within &= low[axis] <= centres
        within &= centres <= high[axis]
    return within


def corner(point: Sequence[float]) -> Array:
    try:
        found = np.array(point, np.float64)
    except (TypeError, ValueError, OverflowError):
        found = np.full(3, np.nan)
    if found.shape != (3,) or np.isnan(found).any():
        raise OptionError(f"a corner of the box is {brief(point)}; expected three numbers, x y z")
    return found


_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON = re.compile(rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*(\S+)\s*")


class Comparison(NamedTuple):
    column: str
    operator: str
    number: float


def parse_where(where: str | Iterable[str] | None) -> tuple[Comparison, ...]:
    return tuple(map(_parse, [where] if isinstance(where, str) else where or ()))


def filtered(view: View, comparisons: Iterable[Comparison]) -> View:
    """Keep the rows that pass every comparison. Columns compare in their dtype, as in NumPy."""
    places = {
        column: (name, index)
        for name in view.schema.offered
        for index, column in enumerate(view.field(name).columns)
    }
    tests = []
    for comparison in comparisons:
        if comparison.column not in places:
            near = get_close_matches(comparison.column, places, n=1)
            raise FieldError(
                f"{view.name} has no column {brief(comparison.column)}; "
                + (f"did you mean {near[0]!r}?" if near else "expected one such as x or opacity")
            )
        tests.append((*places[comparison.column], comparison))
    if not tests:
        return view
    names = list(dict.fromkeys(name for name, _, _ in tests))
    return narrowed_to(view, passing(view, names, partial(_holds, tests)).items())


def _parse(text: str) -> Comparison:
    if match := _COMPARISON.fullmatch(str(text)):
        for number in int, float:  # a float could not tell large integers apart
            with suppress(ValueError):
                value = number(match[3])
                if value == value:  # NaN is refused
                    return Comparison(match[1], match[2], value)
    raise OptionError(
        f"where is {brief(text)}; expected a column, one of {' '.join(sorted(_OPERATORS))}, "
        "and a number, as in 'opacity>0.1'"
    )


def _holds(tests: list[tuple[str, int, Comparison]], block: Block) -> Array:
    mask = np.ones(len(block.rows), bool)
    with np.errstate(over="ignore"):
        for name, index, comparison in tests:
            mask &= _OPERATORS[comparison.operator](block.component(name, index), comparison.number)
    return mask
