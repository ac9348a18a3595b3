"""A Piece is a part with a choice of its rows, and with the fields that were laid over it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from sogstream.formats.sog.codes import CodedPart
from sogstream.formats.sog.decoders import Bytes
from sogstream.model.arrays import Array, Rows
from sogstream.model.buffers import Use
from sogstream.model.decoders import Buffers, Constant, Decoder, Formula, Rebanded
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import COEFFICIENTS, SPLAT_ID, Field, known_field
from sogstream.model.parts import Part
from sogstream.model.rows import Selection, as_array, positions

# Gives the decoder of one field for any piece.
MakeDecoder: TypeAlias = "Callable[[Piece, Use], Decoder]"


@dataclass
class RowNumbers(Decoder):
    """Counts on from `first` along the rows that a piece had when its scene was opened."""

    first: int
    rows: Selection
    dtype = "int64"

    def _fill(self, out: Array, images: Buffers, rows: Rows) -> None:
        out[...] = self.first + as_array(positions(self.rows, rows))


class Piece(NamedTuple):
    part: Part
    rows: Selection  # never empty
    bands: int  # that it gives; any more are zeros, so bands once cut stay cut
    numbers: RowNumbers
    overlays: Mapping[str, MakeDecoder] = {}  # their reprs tell them apart

    @classmethod
    def of(cls, part: Part, rows: range, first: int = 0) -> Piece:
        return cls(part, rows, part.sh_bands, RowNumbers(first, rows))

    @property
    def choice(self) -> object:
        """All that tells it from another piece of the same part, for fingerprints."""
        return self.rows, self.bands, self.numbers, self.overlays

    def stored(self, name: str, use: Use) -> Decoder | None:
        if overlay := self.overlays.get(name):
            return overlay(self, use)
        return self.part.decoder(name, self.rows, use)

    def decoder(self, field: Field, use: Use) -> Decoder:
        """For a stored or derived field, with zeros for what the piece lacks."""
        if field.name == "shN":
            return self.harmonics(field.shape[0], "values", use)
        function, operands = FORMULAS.get(field.name, (None, ()))
        # A derived field that the part holds is stale once one of its operands is assigned.
        is_stale = field.name not in self.overlays and any(one in self.overlays for one in operands)
        if not is_stale and (found := self.stored(field.name, use)):
            return found
        if field.name == SPLAT_ID and not field.shape:  # only other scenes have one of their own
            return Formula(np.asarray, (self.numbers,), (), field.dtype)
        if function is None:
            return Constant(0, field.shape, field.dtype)
        decoders = tuple(self.decoder(known_field(operand, 0), use) for operand in operands)
        if len(decoders) == 1 and isinstance(decoders[0], Bytes):
            return decoders[0].mapped(function)
        return Formula(function, decoders, field.shape)

    def harmonics(
        self, width: int, form: Literal["values", "planar", "counts"], use: Use
    ) -> Decoder:
        """`width` coefficients: as (K, 3) values, as (3, K) for PLY, or only to be counted."""
        planar, kept, decoder = form == "planar", min(COEFFICIENTS[self.bands], width), None
        if kept and isinstance(self.part, CodedPart) and self.has_codes("shN"):
            decoder = self.part.harmonics(self.rows, use, form)
        elif kept and (decoder := self.stored("shN", use)) and planar:
            decoder = Formula(np.matrix_transpose, (decoder,), decoder.shape[::-1])
        if decoder is None:
            return Constant(0, (3, width) if planar else (width, 3), "float32")
        if kept == width == decoder.shape[planar]:
            return decoder
        return Rebanded(decoder, kept, width, planar=planar)

    def has_codes(self, name: str) -> bool:
        """Whether this stored field still is SOG's codes and a table."""
        return (
            isinstance(self.part, CodedPart)
            and self.part.has_codes(name)
            and name not in self.overlays
        )
