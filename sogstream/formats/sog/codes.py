"""SOG's codes and tables, whether they are in images or in a packed store."""

from __future__ import annotations

from abc import abstractmethod
from itertools import product

import numpy as np

from sogstream.formats.sog import tables
from sogstream.formats.sog.decoders import (
    Bytes,
    ExponentialMap,
    Means,
    SmallestThree,
    check_is_readable,
    guarded,
)
from sogstream.formats.sog.palette import Harmonics
from sogstream.formats.sog.tables import Tables
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Decoder
from sogstream.model.derived import operands
from sogstream.model.fields import STORED
from sogstream.model.parts import Codes, Part, Piece
from sogstream.model.rows import Selection
from sogstream.model.view import View


class SogCodes(Codes, Part):
    """A part whose stored fields are SOG's codes."""

    tables: Tables

    @abstractmethod
    def image(self, role: str, rows: Selection) -> Buffer:
        """Return a buffer of the texels of this role, which covers at least these rows."""

    def codes(self, name: str) -> SogCodes | None:
        return self if name in STORED else None

    @property
    def are_finite(self) -> bool:
        return bool(np.isfinite(self.tables.by_byte).all())

    @property
    def largest_scale(self) -> float:
        if not self.codes("log_scales"):
            return super().largest_scale
        with np.errstate(over="ignore"):
            return float(np.exp(np.fmax.reduce(self.tables.by_byte[tables.LOG_SCALES], axis=None)))

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        def image(role: str) -> Buffer:
            return self.image(role, rows)

        by_byte = self.tables.by_byte
        match name:
            case "means":
                return Means(image("means_low"), image("means_high"), self.tables.position_range)
            case "quats" if self.tables.version >= 3:
                return ExponentialMap(image("quats"))
            case "quats":
                return SmallestThree(image("quats"))
            case "opacities":
                return Bytes(image("sh0"), by_byte[tables.OPACITY], first=3)
            case "log_scales":
                return self._guarded(name, Bytes(image("scales"), by_byte[tables.LOG_SCALES]))
            case "sh0":
                return self._guarded(name, Bytes(image("sh0"), by_byte[tables.SH0]))
            case "shN":
                return self._guarded(
                    name, Harmonics(image("labels"), image("centroids"), self.tables)
                )
        return None

    def _guarded(self, name: str, decoder: Decoder) -> Decoder:
        return guarded(decoder, name, self.tables, self.name)


def codes_of(piece: Piece, name: str) -> SogCodes | None:
    """Return the codes of a stored field, if its values still are SOG's codes and a table."""
    codes = piece.part.codes(name)
    return codes if isinstance(codes, SogCodes) else None


def check_codebooks(view: View) -> None:
    """Refuse to copy the codes of a field that could never be read."""
    names = {stored for name in view.fields for stored in operands(name)}
    for piece, name in product(view.pieces, names):
        if codes := codes_of(piece, name):
            check_is_readable(name, codes.tables, codes.name)
