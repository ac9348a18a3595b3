"""Fields that come from a user's arrays, laid over a scene's parts."""

from __future__ import annotations

import math
import os
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np

from sogstream.engine.dask_arrays import field_array
from sogstream.errors import OptionError
from sogstream.limits import Limits
from sogstream.model.arrays import Array, Rows
from sogstream.model.boxes import as_box
from sogstream.model.buffers import Buffer, Use
from sogstream.model.decoders import Buffers, Copy, Decoder, Joined, Segment
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import (
    OWN_DTYPES,
    SCENE_ID,
    Field,
    is_known,
    is_plain,
    is_reserved,
    known_field,
    own_field,
)
from sogstream.model.pieces import Piece
from sogstream.model.rows import Selection, cut, ends
from sogstream.model.user_arrays import user_array
from sogstream.model.view import CHUNKS, View
from sogstream.text import brief

_EVERYWHERE = as_box([[-np.inf] * 3, [np.inf] * 3])


def assigned(view: View, arrays: Mapping[str, Any]) -> View:
    for name, values in arrays.items():
        check_is_not_derived(name)
        view = with_field(view, name, user_array(name, values, len(view)))
    return view


def check_is_not_derived(name: str) -> None:
    if name in FORMULAS:
        stored = " and ".join(FORMULAS[name][1])
        raise OptionError(f"{name} is derived from {stored}, so it cannot be set; set {stored}")


def with_field(view: View, name: str, array: Array | da.Array) -> View:
    field = _checked_field(view, name, array)
    view = overlaid(view, field, array.astype(field.dtype, copy=False))
    if not is_known(name):
        view = replace(view, own={**view.own, name: field})
    else:
        view = _without_stale(replace(view, present=view.present | {name}), name)
    if name == "means":
        view = replace(view, info=replace(view.info, bounds=_EVERYWHERE))
    if name == "shN":
        view = view.with_pieces(piece._replace(bands=view.info.sh_bands) for piece in view.pieces)
    listed = name in view.fields or (name == "shN" and not view.info.sh_bands)
    fields = view.fields if listed else (*view.fields, name)
    return replace(view, fields=fields, assigned=view.assigned | {name})


def _without_stale(view: View, stored: str) -> View:
    """Derived fields follow a new stored one. Those that cannot be made anew are dropped."""
    derived = {name for name, (_, operands) in FORMULAS.items() if stored in operands}
    lost = {name for name in derived if not view.present.issuperset(FORMULAS[name][1])}
    pieces = (
        piece._replace(
            overlays={key: one for key, one in piece.overlays.items() if key not in derived}
        )
        for piece in view.pieces
    )
    fields = tuple(name for name in view.fields if name not in lost)
    return replace(view.with_pieces(pieces), present=view.present - lost, fields=fields)


def with_all_sources(view: View) -> View:
    """Ids that were assigned may go past the scenes that have names."""
    if SCENE_ID not in view.assigned or not view:
        return view
    unnamed = int(field_array(view, SCENE_ID).max().compute()) + 1 - len(view.sources)
    Limits().check("parts", unnamed, view.name, "scene ids")
    return replace(view, sources=(*view.sources, *[view.name] * unnamed))


def with_mask(view: View, mask: da.Array) -> tuple[View, str]:
    """The view with a mask as one more field, and that field's name."""
    field = own_field("a mask", "bool")
    return replace(overlaid(view, field, mask), own={**view.own, field.name: field}), field.name


def _checked_field(view: View, name: str, array: Array | da.Array) -> Field:
    if not isinstance(name, str) or not is_plain(name):
        raise OptionError(
            f"{brief(name)} cannot name a field; expected up to 64 letters, digits and underscores"
        )
    if array.dtype.name not in OWN_DTYPES:
        raise OptionError(f"{name} is of type {array.dtype}; expected booleans or real numbers")
    if is_known(name):
        field = known_field(name, view.info.sh_bands)
    else:
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise OptionError(
                f"{name} has the shape {array.shape}; expected (splats,) or (splats, k)"
            )
        field = own_field(name, array.dtype.name, array.shape[1:])
        _check_names_are_free(view, field)
    if array.shape != (wanted := (len(view), *field.shape)):
        raise OptionError(f"{name} has the shape {array.shape}; expected {wanted}")
    return field


def _check_names_are_free(view: View, field: Field) -> None:
    """Compared without case, because they become folders and SQL columns."""
    if field.name == SCENE_ID:
        if (field.dtype, field.shape) != ("uint32", ()):
            raise OptionError(f"{SCENE_ID} is {field.dtype}; expected one uint32 for each splat")
        return
    others = [one for one in view.own.values() if one.name != field.name]
    taken = {name.lower() for one in others for name in one.all_names}
    for name in field.all_names:
        if name.lower() in taken or is_reserved(name):
            raise OptionError(
                f"{field.name} cannot name a field: another field, a column or a dimension "
                f"is called {name}"
            )


def overlaid(view: View, field: Field, array: Array | da.Array) -> View:
    """Each piece gets the blocks of the array that hold its rows."""
    # A dask array's name need not change with its values, so nothing of it is ever resumed.
    token = os.urandom(16).hex()
    blocks: list[_ArrayBlock]
    if isinstance(array, da.Array):
        by_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        starts = [0, *accumulate(by_rows.chunks[0])]
        blocks = [_DaskBlock(by_rows, index) for index in range(len(starts) - 1)]
        view = replace(view, has_graphs=True)
    else:
        starts = [*range(0, len(array), CHUNKS), len(array)]
        blocks = [
            _NumpyBlock((token, start), array[start:stop]) for start, stop in pairwise(starts)
        ]
    pieces = []
    for piece, (start, stop) in zip(view.pieces, pairwise(view.starts), strict=True):
        indices = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        spans = {
            index: span
            for index in indices
            if (span := range(max(start, starts[index]), min(stop, starts[index + 1])))
        }
        shares = cut(piece.rows, [span.stop - start for span in spans.values()])
        found = [
            (rows, blocks[index], range(span.start - starts[index], span.stop - starts[index]))
            for rows, (index, span) in zip(shares, spans.items(), strict=True)
        ]
        overlay = _Overlay(token, field, found)
        pieces.append(piece._replace(overlays={**piece.overlays, field.name: overlay}))
    return view.with_pieces(pieces)


class _Overlay:
    """One piece's share of an array: runs of its rows, each with its block and its rows there."""

    def __init__(
        self, token: str, field: Field, runs: list[tuple[Selection, _ArrayBlock, range]]
    ) -> None:
        self._token, self._field = token, field
        self._runs = sorted(runs, key=lambda run: ends(run[0]))
        self._firsts = [ends(rows)[0] for rows, _, _ in self._runs]

    def __repr__(self) -> str:
        return self._token

    def __call__(self, piece: Piece, use: Use) -> Decoder:
        first, last = (bisect_right(self._firsts, row) - 1 for row in ends(piece.rows))
        name, shape, dtype = self._field.name, self._field.shape, self._field.dtype
        runs = self._runs[first : last + 1]
        return Joined(
            [
                Segment(
                    rows, _CheckedCopy(use(one), shape, dtype, name=name, count=one.count), inner
                )
                for rows, one, inner in runs
            ]
        )


@dataclass(kw_only=True)
class _CheckedCopy(Copy):
    """dask does not check that a block is what its array says, and NumPy would broadcast it."""

    name: str
    count: int

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values, wanted = buffers[self.buffer], (self.count, *self.shape)
        if np.shape(values) != wanted:
            raise OptionError(
                f"a block of {self.name} has the shape {np.shape(values)}, "
                f"but its array's chunks say {wanted}"
            )
        if np.ma.is_masked(values):
            raise OptionError(
                f"{self.name} has masked values, which a field cannot hold; fill them"
            )
        super()._fill(out, buffers, rows)


class _ArrayBlock(Buffer):
    count: int


class _DaskBlock(_ArrayBlock):
    """The array's own graph computes it."""

    def __init__(self, array: da.Array, index: int) -> None:
        self.array, self.key = array, (array.name, index, *[0] * (array.ndim - 1))
        self.count = array.chunks[0][index]
        self.nbytes = self.count * array.itemsize * math.prod(array.shape[1:])


class _NumpyBlock(_ArrayBlock):
    def __init__(self, key: tuple[str, int], values: Array) -> None:
        self.key, self.nbytes, self._values = (f"array-{key[0]}", key[1]), 0, values
        self.count = len(values)

    def fetch(self) -> Array:
        return self._values
