"""Splats as structured arrays, whose rows move as one, and the scene that such arrays make."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from sogstream.model.arrays import Array, Rows, pick
from sogstream.model.boxes import UNKNOWN, Box, bounds_of
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Buffers, Decoder
from sogstream.model.fields import Schema
from sogstream.model.parts import Part, Piece
from sogstream.model.rows import Selection
from sogstream.model.view import View


def row_type(view: View, names: Iterable[str]) -> np.dtype[Any]:
    fields = map(view.field, names)
    return np.dtype([(field.name, field.dtype, field.shape) for field in fields], align=True)


class StructuredPart(Part):
    """Splats whose one buffer is a structured array. The buffer's key ends in the part's token."""

    is_merged = False  # if so, its harmonics are new values, even where the source had a palette

    def __init__(
        self, like: View, buffer: Buffer, count: int, dtype: np.dtype[Any], bounds: Box = UNKNOWN
    ) -> None:
        self.name, self.count, self.sh_bands = like.name, count, like.info.sh_bands
        self.fingerprint = self.token = buffer.key[-1]
        self.names = dtype.names or ()
        self._buffer, self._type, self._bounds = buffer, dtype, bounds

    @property
    def bounds(self) -> Box:
        return self._bounds

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        if name not in self.names:
            return None
        field = self._type[name]
        return _Column(self._buffer, name, field.shape, field.base.name)


def has_merged_splats(view: View) -> bool:
    parts = (piece.part.original for piece in view.pieces)
    return any(isinstance(part, StructuredPart) and part.is_merged for part in parts)


def view_of_parts(like: View, parts: Sequence[StructuredPart]) -> View:
    """A scene of these parts, with the fields and metadata of `like`."""
    names = parts[0].names
    starts = accumulate((part.count for part in parts), initial=0)
    bounds = bounds_of(np.array(part.bounds) for part in parts)
    schema = Schema({name: like.field(name) for name in names}, like.fields)
    schema = schema if like.info.sh_bands else schema.with_bands(0)
    empty = replace(like, info=replace(like.info, bounds=bounds, lod_counts=None), schema=schema)
    return empty.with_pieces(
        Piece.of(part, range(part.count), start) for part, start in zip(parts, starts, strict=False)
    )


class _Column(Decoder):
    def __init__(self, buffer: Buffer, name: str, shape: tuple[int, ...], dtype: str) -> None:
        self.needs, self._key, self._name = (buffer,), buffer.key, name
        self.shape, self.dtype = shape, dtype

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        out[...] = pick(buffers[self._key][self._name], rows)
