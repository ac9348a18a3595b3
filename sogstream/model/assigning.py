"""Fields that come from a user's arrays, laid over a scene's parts."""

from __future__ import annotations

import os
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array, Rows
from sogstream.model.boxes import UNKNOWN
from sogstream.model.buffers import ArrayGraph, Buffer, DaskBuffer, MemoryBuffer
from sogstream.model.decoders import Buffers, Copy, Decoder, Joined, Segment
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import (
    CUSTOM_DTYPES,
    SCENE_ID,
    Field,
    custom_field,
    is_known,
    is_plain,
    is_reserved,
    known_field,
)
from sogstream.model.parts import Edit, Part
from sogstream.model.rows import Selection, cut, ends
from sogstream.model.user_arrays import user_array
from sogstream.model.view import CHUNK_ROWS, View
from sogstream.text import brief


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
    view = with_array(view, field, array.astype(field.dtype, copy=False))
    if name == "means":
        return replace(view, info=replace(view.info, bounds=UNKNOWN))
    if name == "shN":
        return view.with_pieces(piece._replace(bands=view.info.sh_bands) for piece in view.pieces)
    return view


def _checked_field(view: View, name: str, array: Array | da.Array) -> Field:
    if not isinstance(name, str) or not is_plain(name):
        raise OptionError(
            f"{brief(name)} cannot name a field; expected up to 64 letters, digits and underscores"
        )
    if array.dtype.name not in CUSTOM_DTYPES:
        raise OptionError(f"{name} is of type {array.dtype}; expected booleans or real numbers")
    if is_known(name):
        field = known_field(name, view.info.sh_bands)
    else:
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise OptionError(
                f"{name} has the shape {array.shape}; expected (splats,) or (splats, k)"
            )
        field = custom_field(name, array.dtype.name, array.shape[1:])
        _check_names_are_free(view, field)
    wanted = (len(view), *field.shape)
    if array.shape != wanted:
        raise OptionError(f"{name} has the shape {array.shape}; expected {wanted}")
    return field


def _check_names_are_free(view: View, field: Field) -> None:
    """Names are compared without case, because they become folders and SQL columns."""
    if field.name == SCENE_ID:
        if (field.dtype, field.shape) != ("uint32", ()):
            raise OptionError(f"{SCENE_ID} is {field.dtype}; expected one uint32 for each splat")
        return
    others = [other for other in view.schema.custom.values() if other.name != field.name]
    taken = {name.lower() for other in others for name in other.all_names}
    for name in field.all_names:
        if name.lower() in taken or is_reserved(name):
            raise OptionError(
                f"{field.name} cannot name a field: another field, a column or a dimension "
                f"is called {name}"
            )


def with_array(view: View, field: Field, array: Array | da.Array) -> View:
    """Give each piece the blocks of an array that hold its rows, however the array is cut."""
    # The token is random, so no write resumes: a dask array may change yet keep its name.
    token = os.urandom(16).hex()
    blocks: list[Buffer]
    if isinstance(array, da.Array):
        graph = ArrayGraph(array.rechunk(dict.fromkeys(range(1, array.ndim), -1)))
        starts = [0, *accumulate(graph.array.chunks[0])]
        blocks = [DaskBuffer(graph, index) for index in range(len(starts) - 1)]
    else:
        starts = [*range(0, len(array), CHUNK_ROWS), len(array)]
        blocks = [
            MemoryBuffer((f"array-{token}", start), array[start:stop])
            for start, stop in pairwise(starts)
        ]
    pieces = []
    for piece, (start, stop) in zip(view.pieces, pairwise(view.starts), strict=True):
        indices = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        spans = {
            index: span
            for index in indices
            if (span := range(max(start, starts[index]), min(stop, starts[index + 1])))
        }
        chosen = cut(piece.rows, [span.stop - start for span in spans.values()])
        shares = [
            _Share(
                rows,
                blocks[index],
                starts[index + 1] - starts[index],
                range(span.start - starts[index], span.stop - starts[index]),
            )
            for rows, (index, span) in zip(chosen, spans.items(), strict=True)
        ]
        pieces.append(piece.edited({field.name: _Assigned(token, field, shares)}))
    return replace(view.with_pieces(pieces), schema=view.schema.with_field(field))


class _Share(NamedTuple):
    """The rows of a part whose values are in one block of the array."""

    rows: Selection
    block: Buffer
    block_length: int
    rows_in_block: range


class _Assigned(Edit):
    def __init__(self, token: str, field: Field, shares: list[_Share]) -> None:
        self._token, self._field = token, field
        self._shares = sorted(shares, key=lambda share: ends(share.rows))
        self._firsts = [ends(share.rows)[0] for share in self._shares]

    @property
    def is_assigned(self) -> bool:
        return True

    @property
    def has_graph(self) -> bool:
        return isinstance(self._shares[0].block, DaskBuffer)

    def __repr__(self) -> str:
        return self._token

    def decoder(self, original: Part, rows: Selection) -> Decoder:
        first, last = (bisect_right(self._firsts, row) - 1 for row in ends(rows))
        return Joined(
            [
                Segment(share.rows, _CheckedCopy(share, self._field), share.rows_in_block)
                for share in self._shares[first : last + 1]
            ]
        )


class _CheckedCopy(Copy):
    """Checks each block's shape: dask does not, and NumPy would broadcast a wrong shape."""

    def __init__(self, share: _Share, field: Field) -> None:
        super().__init__(share.block, field.shape, field.dtype)
        self._name, self._length = field.name, share.block_length

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values, wanted = buffers[self._key], (self._length, *self.shape)
        if np.shape(values) != wanted:
            raise OptionError(
                f"a block of {self._name} has the shape {np.shape(values)}, "
                f"but its array's chunks say {wanted}"
            )
        if np.ma.is_masked(values):
            raise OptionError(
                f"{self._name} has masked values, which a field cannot hold; fill them"
            )
        super()._fill(out, buffers, rows)
