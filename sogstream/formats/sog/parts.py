"""One `meta.json` and its images, as a part and its buffers."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass

from sogstream.fingerprints import fingerprint
from sogstream.formats.sog import images, palette
from sogstream.formats.sog.blind import Blind
from sogstream.formats.sog.codes import SogCodes
from sogstream.formats.sog.meta import Meta
from sogstream.formats.sog.tables import Tables
from sogstream.io.changes import Snapshot, read_unchanged
from sogstream.io.filesystem import Data
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.boxes import Box
from sogstream.model.buffers import FileBuffer
from sogstream.model.decoders import Decoder
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.rows import Selection

_LARGEST_INSPECTED = images.most_bytes(Limits().splats)


def fetch_header(file: Location) -> tuple[images.Header, int]:
    """Return an image's header and its file's size, fetching as few bytes as possible."""
    head, size, *_ = file.head(images.HEAD_BYTES)
    if not images.has_short_header(head) and len(head) < size:
        head = file.read_range(0, 2**16)
        if len(head) < size and not images.has_header(head):  # a TIFF's header may come last
            head = file.read(_LARGEST_INSPECTED).data
    return images.read_header(head, file.name), size


@dataclass(frozen=True)
class ImageFile:
    """One image file of a scene, with the means to detect that the file was replaced."""

    location: Location
    stamp: str | None  # as it was when the scene was opened
    document: Snapshot | None  # for a file without a stamp

    @property
    def has_crc(self) -> bool:
        return self.location.filesystem.has_checksums

    def read(self, limit: int) -> Data:
        if self.stamp is None or self.has_crc:
            return self.location.read(limit).data
        return read_unchanged(self.location, limit, self.stamp)


class SogImage(FileBuffer, ABC):
    is_costly = True

    def __init__(
        self, role: str, token: str, file: ImageFile, most_texels: int, nbytes: int
    ) -> None:
        super().__init__((f"decode-{role}", token), nbytes, file.location, token, file.document)
        self.role, self.file, self.name = role, file, file.location.name
        self._most_bytes = images.most_bytes(most_texels)

    def fetch(self) -> Data:
        return self.file.read(self._most_bytes)

    def decode(self, data: Data) -> Array:
        channels = images.channels_of(self.role)
        return images.decode(data, self.name, channels, self.check, has_crc=self.file.has_crc)

    @abstractmethod
    def check(self, header: images.Header) -> None: ...


class Texels(SogImage):
    """An image with a texel for each splat."""

    def __init__(self, role: str, token: str, file: ImageFile, count: int, limits: Limits) -> None:
        nbytes = images.channels_of(role) * count
        super().__init__(role, token, file, images.most_texels(count), nbytes)
        self._count, self._limits = count, limits

    def check(self, header: images.Header) -> None:
        images.check_splat_image(header, self.name, self.role, self._count, self._limits)

    def decode(self, data: Data) -> Array:
        return super().decode(data)[: self._count]


class Centroids(SogImage):
    """The palette's codes, (entries, K, 3)."""

    def __init__(self, token: str, file: ImageFile, tables: Tables, limits: Limits) -> None:
        coefficients = COEFFICIENTS[tables.sh_bands]
        nbytes = 3 * coefficients * min(tables.palette_count, limits.palette)
        super().__init__("centroids", token, file, limits.palette * coefficients, nbytes)
        self._tables, self._limits = tables, limits

    def check(self, header: images.Header) -> None:
        images.check_centroid_image(header, self.name, self._tables, self._limits)

    def decode(self, data: Data) -> Array:
        return palette.centroid_codes(super().decode(data), self._tables)


class SogPart(SogCodes):
    """One `meta.json` and its images."""

    def __init__(
        self, document: Snapshot, meta: Meta, files: dict[str, ImageFile], limits: Limits
    ) -> None:
        location = document.location
        self.name, self.meta, self.files, self._limits = location.name, meta, files, limits
        self.count, self.tables, self.sh_bands = meta.count, meta.tables, meta.tables.sh_bands
        self.location: Location = location
        stamps = [file.stamp for file in files.values()]
        if None in stamps:  # an image may have been replaced, unseen, since another `open`
            self.fingerprint = fingerprint(self.name, document.fingerprint, document.version)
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

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        if field := self.meta.blind.get(name):
            return Blind(self.image(field.role), field)
        return super().decoder(name, rows)
