"""Splats as structured arrays, whose rows move as one, and the scene that such arrays make."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from sogstream.model.arrays import STEP, Array, Rows, pick
from sogstream.model.boxes import Box, as_bounds, as_box, box_of, union
from sogstream.model.buffers import Buffer, Key, Use
from sogstream.model.decoders import Buffers, Decoder
from sogstream.model.fields import is_known
from sogstream.model.parts import Part
from sogstream.model.pieces import Piece
from sogstream.model.rows import Selection
from sogstream.model.view import View


def row_type(view: View, names: Iterable[str]) -> np.dtype[Any]:
    fields = map(view.field, names)
    return np.dtype([(one.name, one.dtype, one.shape) for one in fields], align=True)


class Splats(Protocol):
    """A structured array, in memory or not."""

    def __array__(self) -> Array: ...


class StructuredPart(Part):
    def __init__(self, like: View, splats: Array, kept: Splats) -> None:
        """The part holds on to `kept` alone, which is the array or gives it again."""
        self.name, self.count, self.sh_bands = like.name, len(splats), like.info.sh_bands
        self.fingerprint = self.token = os.urandom(16).hex()
        self._type = splats.dtype
        self._buffer = _Whole(self.token, kept, splats.nbytes)
        steps = range(0, len(splats), STEP)
        self._bounds = as_box(union(box_of(splats["means"][at : at + STEP]) for at in steps))

    @property
    def bounds(self) -> Box:
        return self._bounds

    def decoder(self, name: str, rows: Selection, use: Use) -> Decoder | None:
        if name not in (self._type.names or ()):
            return None
        field = self._type[name]
        return _Column(use(self._buffer), name, field.shape, field.base.name)


def view_of_parts(like: View, parts: Sequence[StructuredPart], names: Sequence[str]) -> View:
    """A scene with another's metadata, whose parts hold the fields of these names."""
    starts = accumulate((part.count for part in parts), initial=0)
    bounds = as_bounds(union(np.array(part.bounds) for part in parts))
    empty = View(
        name=like.name,
        pieces=(),
        info=replace(like.info, bounds=bounds, lod_counts=None),
        fields=like.fields,
        present=frozenset(filter(is_known, names)),
        own={name: like.field(name) for name in names if not is_known(name)},
        sources=like.sources,
        origins=like.origins,
        chunks=like.chunks,
        level=like.level,
        opacity_above_one=like.opacity_above_one,
        in_batch=like.in_batch,
    )
    return empty.with_pieces(
        Piece.of(part, range(part.count), start) for part, start in zip(parts, starts, strict=False)
    )


class _Whole(Buffer):
    def __init__(self, token: str, splats: Splats, nbytes: int) -> None:
        self.key, self.nbytes, self._splats = ("splats", token), nbytes, splats

    def fetch(self) -> Splats:
        return self._splats


@dataclass
class _Column(Decoder):
    buffer: Key
    name: str
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        out[...] = pick(buffers[self.buffer][self.name], rows)
