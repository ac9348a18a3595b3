"""An Image is what is fetched and decoded once, and then serves many blocks of rows.

Most are SOG's own images. A store's chunk and a block of a user's array play the same part.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sogstream.io.changes import Snapshot, read_unchanged
from sogstream.io.location import Location
from sogstream.io.via import Data
from sogstream.limits import Limits
from sogstream.sog import images, palette
from sogstream.sog.tables import COEFFICIENTS, Array, Tables

if TYPE_CHECKING:
    import dask.array as da

Key: TypeAlias = Any  # of a dask task


class Image:
    key: Key  # its name in dask graphs and in the cache
    nbytes: int  # once decoded
    remote: bool = False
    document: Snapshot | None = None  # the JSON to confirm once the image has arrived
    batch: Key = None  # images of one batch download together, and confirm their JSON once
    source: Image | None = None  # what it is made from, if not from a file
    array: da.Array | None = None  # the dask array that it is a block of
    is_chunk: bool = False  # of a store
    keep: bool = False  # in the cache
    cached_whole: bool = True  # else it sees to the cache itself

    def fetch(self) -> Any:
        return None

    def decode(self, data: Any) -> Array:
        return np.asarray(data)


# Tells a graph that an image is needed, and gives the key under which decoders will find it.
Use: TypeAlias = Callable[[Image], Key]


@dataclass(frozen=True)
class ImageFile:
    """One image file of a scene, and what tells whether it still belongs to the scene's JSON."""

    location: Location
    stamp: str | None  # as it was when the scene was opened
    document: Snapshot | None  # for a file without a stamp

    @property
    def has_crc(self) -> bool:
        return self.location.via.has_checksums

    def read(self, limit: int) -> Data:
        if self.stamp is None or self.has_crc:
            return self.location.read(limit).data
        return read_unchanged(self.location, limit, self.stamp)


class SogImage(Image, ABC):
    def __init__(self, role: str, token: str, file: ImageFile, most_texels: int) -> None:
        self.key, self.batch = (f"decode-{role}", token), token
        self.role, self.file, self.name = role, file, file.location.name
        self.remote, self.document = file.location.remote, file.document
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
        super().__init__(role, token, file, images.most_texels(count))
        self._limits = limits
        self._count, self.nbytes = count, images.channels_of(role) * count

    def check(self, header: images.Header) -> None:
        images.check_splat_image(header, self.name, self.role, self._count, self._limits)

    def decode(self, data: Data) -> Array:
        return super().decode(data)[: self._count]


class Centroids(SogImage):
    """The palette's codes, (entries, K, 3)."""

    def __init__(self, token: str, file: ImageFile, tables: Tables, limits: Limits) -> None:
        coefficients = COEFFICIENTS[tables.sh_bands]
        super().__init__("centroids", token, file, limits.palette * coefficients)
        self._tables, self._limits = tables, limits
        self.nbytes = 3 * coefficients * min(tables.palette_count, limits.palette)

    def check(self, header: images.Header) -> None:
        images.check_centroid_image(header, self.name, self._tables, self._limits)

    def decode(self, data: Data) -> Array:
        return palette.centroid_codes(super().decode(data), self._tables)


class Palette(Image):
    """The palette's values, from its codes."""

    def __init__(self, centroids: Image, tables: Tables, *, planar: bool) -> None:
        self.key = ("planar-palette" if planar else "palette", *centroids.key[1:])
        self.source, self.nbytes = centroids, 4 * centroids.nbytes
        self._tables, self._planar = tables, planar

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "source": None}  # a worker gets the codes, not their address

    def decode(self, data: Array) -> Array:
        return palette.palette_values(data.swapaxes(1, 2) if self._planar else data, self._tables)
