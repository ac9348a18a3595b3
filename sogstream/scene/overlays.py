"""A user's array laid over a view's pieces, whatever its chunks and their rows."""

from __future__ import annotations

import math
import os
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import dask.array as da
import numpy as np

from sogstream.errors import OptionError
from sogstream.scene.images import Image, Use
from sogstream.scene.joining import Joined, Segment
from sogstream.scene.pieces import Piece
from sogstream.scene.rows import Selection, cut, ends
from sogstream.scene.view import CHUNKS, View
from sogstream.sog.copying import Rows
from sogstream.sog.decoders import Copy, Decoder, Images
from sogstream.sog.fields import (
    Field,
)
from sogstream.sog.tables import Array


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

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        values, wanted = images[self.image], (self.count, *self.shape)
        if np.shape(values) != wanted:
            raise OptionError(
                f"a block of {self.name} has the shape {np.shape(values)}, "
                f"but its array's chunks say {wanted}"
            )
        if np.ma.is_masked(values):
            raise OptionError(
                f"{self.name} has masked values, which a field cannot hold; fill them"
            )
        super()._fill(out, images, rows)


class _ArrayBlock(Image):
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
