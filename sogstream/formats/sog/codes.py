"""SOG's codes and tables, whether they are in images or in a packed store."""

from __future__ import annotations

from abc import abstractmethod
from typing import Literal

from sogstream.formats.sog import tables
from sogstream.formats.sog.decoders import Bytes, ExponentialMap, Means, SmallestThree, guarded
from sogstream.formats.sog.palette import HarmonicCounts, Harmonics, Palette
from sogstream.formats.sog.tables import Tables
from sogstream.model.buffers import Buffer, Use
from sogstream.model.decoders import Decoder
from sogstream.model.parts import Part
from sogstream.model.rows import Selection


class CodedPart(Part):
    """A part that still has SOG's codes: in images, or in a packed store."""

    tables: Tables

    @abstractmethod
    def image(self, role: str, rows: Selection) -> Buffer:
        """The image of this role, good for these rows at least."""

    def has_codes(self, name: str) -> bool:
        return True

    def decoder(self, name: str, rows: Selection, use: Use) -> Decoder | None:
        def image(role: str) -> object:
            return use(self.image(role, rows))

        by_byte = self.tables.by_byte
        match name:
            case "means":
                low, high = image("means_low"), image("means_high")
                return Means(low, high, self.tables.position_range)
            case "quats" if self.tables.version >= 3:
                return ExponentialMap(image("quats"))
            case "quats":
                return SmallestThree(image("quats"))
            case "log_scales":
                return self._guarded(name, Bytes(image("scales"), by_byte[tables.LOG_SCALES]))
            case "sh0":
                return self._guarded(name, Bytes(image("sh0"), by_byte[tables.SH0]))
            case "opacities":
                return Bytes(image("sh0"), by_byte[tables.OPACITY], first=3)
            case "shN":
                return self.harmonics(rows, use, "values")
        return None

    def harmonics(
        self, rows: Selection, use: Use, form: Literal["values", "planar", "counts"]
    ) -> Decoder:
        planar, entries = form == "planar", self.image("centroids", rows)
        if form != "counts":
            entries = Palette(entries, self.tables, planar=planar)
        kind = HarmonicCounts if form == "counts" else Harmonics
        entries_key, labels_key = use(entries), use(self.image("labels", rows))
        return self._guarded("shN", kind(labels_key, entries_key, self.tables, planar=planar))

    def _guarded(self, name: str, decoder: Decoder) -> Decoder:
        return guarded(decoder, name, self.tables, self.name)
