"""A Part is a run of splats that share their images. It gives a decoder for each of its fields."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Literal

from sogstream.fingerprints import fingerprint
from sogstream.io.changes import Snapshot
from sogstream.limits import Limits
from sogstream.scene.images import Centroids, Image, ImageFile, Palette, SogImage, Texels, Use
from sogstream.scene.rows import Selection
from sogstream.sog import harmonics, lookups, tables
from sogstream.sog.decoders import Blind, Decoder
from sogstream.sog.meta import Meta
from sogstream.sog.tables import Array, Box, Tables
from sogstream.sog.unreadable import guarded


class Part(ABC):
    name: str
    count: int
    sh_bands: int
    remote: bool = False
    in_process: bool = False  # no other process can reach it
    fingerprint: str  # the same at each `open` of the same contents; for resuming and skipping
    token: str  # never the same for other contents; for dask keys

    @property
    @abstractmethod
    def bounds(self) -> Box:
        """A box that holds every centre."""

    @abstractmethod
    def decoder(self, name: str, rows: Selection, use: Use) -> Decoder | None:
        """For these rows of a field, if the part holds that field itself."""

    def near(self, rows: Selection, low: Array, high: Array) -> Selection:
        """Those of the rows that may be in a box, as far as is known without decoding."""
        return rows


class CodedPart(Part):
    """A part that still has SOG's codes: in images, or in a packed store."""

    tables: Tables

    @abstractmethod
    def image(self, role: str, rows: Selection) -> Image:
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
                return lookups.Means(low, high, self.tables.position_range)
            case "quats" if self.tables.version >= 3:
                return lookups.ExponentialMap(image("quats"))
            case "quats":
                return lookups.SmallestThree(image("quats"))
            case "log_scales":
                return self._guarded(
                    name, lookups.Bytes(image("scales"), by_byte[tables.LOG_SCALES])
                )
            case "sh0":
                return self._guarded(name, lookups.Bytes(image("sh0"), by_byte[tables.SH0]))
            case "opacities":
                return lookups.Bytes(image("sh0"), by_byte[tables.OPACITY], first=3)
            case "shN":
                return self.harmonics(rows, use, "values")
        return None

    def harmonics(
        self, rows: Selection, use: Use, form: Literal["values", "planar", "counts"]
    ) -> Decoder:
        planar, entries = form == "planar", self.image("centroids", rows)
        if form != "counts":
            entries = Palette(entries, self.tables, planar=planar)
        kind = harmonics.HarmonicCounts if form == "counts" else harmonics.Harmonics
        entries_key, labels_key = use(entries), use(self.image("labels", rows))
        return self._guarded("shN", kind(labels_key, entries_key, self.tables, planar=planar))

    def _guarded(self, name: str, decoder: Decoder) -> Decoder:
        return guarded(decoder, name, self.tables, self.name)


class SogPart(CodedPart):
    """One `meta.json` and its images."""

    def __init__(
        self, document: Snapshot, meta: Meta, files: dict[str, ImageFile], limits: Limits
    ) -> None:
        location = document.location
        self.name, self.meta, self.files, self._limits = location.name, meta, files, limits
        self.count, self.tables, self.sh_bands = meta.count, meta.tables, meta.tables.sh_bands
        self.remote, self.in_process = location.remote, location.in_process
        stamps = [file.stamp for file in files.values()]
        if None in stamps:  # nothing tells whether an image was replaced since another `open`
            self.fingerprint = fingerprint(self.name, document.fingerprint, document.stamp)
            self.token = os.urandom(16).hex()
        else:
            self.fingerprint = fingerprint(document.fingerprint, stamps)
            self.token = fingerprint(self.name, self.fingerprint, limits)

    @property
    def bounds(self) -> Box:
        return self.tables.bounds

    def image(self, role: str, rows: Selection = range(0)) -> SogImage:
        if role == "centroids":
            return Centroids(self.token, self.files[role], self.tables, self._limits)
        return Texels(role, self.token, self.files[role], self.count, self._limits)

    def decoder(self, name: str, rows: Selection, use: Use) -> Decoder | None:
        if field := self.meta.blind.get(name):
            return Blind(use(self.image(field.role)), field)
        return super().decoder(name, rows, use)
