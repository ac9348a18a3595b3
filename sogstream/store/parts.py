"""A store's chunks as inputs, and its chunks of rows as parts."""

from __future__ import annotations

import os
from functools import cached_property

import numpy as np

from sogstream.chunks.finding import Document
from sogstream.chunks.inputs import Input
from sogstream.chunks.parts import CodedPart, Part, Recipe
from sogstream.errors import NotFoundError
from sogstream.sog import kernels
from sogstream.sog.copying import copy_channels
from sogstream.sog.fields import SHN_COUNTED, SHN_PLANAR
from sogstream.sog.tables import COEFFICIENTS, Array, Box, Tables, as_box
from sogstream.sources.files import Data, File
from sogstream.store import packing
from sogstream.store.contents import Contents
from sogstream.store.metadata import BOXES


class OpenStore:
    """What the parts of one store share."""

    def __init__(self, document: Document, contents: Contents) -> None:
        self.place, self.opened, self.contents = document.place, document.opened, contents
        self.token = os.urandom(16).hex()  # nothing tells if a chunk changed since another `open`

    def table(self, path: str) -> Array:
        """An array of one chunk."""
        return _Chunk(self, path, 0).load()

    @cached_property
    def boxes(self) -> Array | None:
        return self.table(BOXES) if BOXES in self.contents.arrays else None


class _Chunk(Input):
    def __init__(self, store: OpenStore, path: str, index: int, *, shared: bool = False) -> None:
        self._array = store.contents.arrays[path]
        self._file: File = store.place.neighbour(store.opened, self._array.key(index))
        self.key = f"load-{path}-{store.token}{index}"
        self.nbytes, self.remote = self._array.chunk_bytes, self._file.remote
        self.shared, self.light = shared, not (shared or self.remote)

    def fetch(self) -> Data:
        try:
            return self._file.read(2 * self._array.chunk_bytes + 1024).data
        except NotFoundError as error:
            raise NotFoundError(
                f"{error}; the store lacks a chunk, so delete it and convert again"
            ) from None

    def decode(self, data: Data) -> Array:
        return self._array.decode(data, self._file.name)


class _Labels(_Chunk):
    def decode(self, data: Data) -> Array:
        channels = super().decode(data)
        return copy_channels(channels, np.zeros((len(channels), 4), np.uint8))


class _Centroids(_Chunk):
    def __init__(self, store: OpenStore, index: int, tables: Tables) -> None:
        super().__init__(store, packing.CENTROIDS, index, shared=True)
        self._entries = min(tables.palette_count, self._array.shape[1])
        self._coefficients = COEFFICIENTS[tables.sh_bands]
        self.nbytes = 3 * self._entries * self._coefficients

    def decode(self, data: Data) -> Array:
        return np.ascontiguousarray(super().decode(data)[0, : self._entries, : self._coefficients])


class StorePart(Part):
    _shares_chunk = False  # with other parts

    def __init__(self, store: OpenStore, index: int, number: int = 0) -> None:
        self.store, self._index = store, index
        contents = store.contents
        self.name, self.count, self.remote = contents.name, contents.chunk_rows, store.place.remote
        self.sh_bands = contents.info.sh_bands
        self.identity = f"{store.opened.digest}-{index}-{number}"
        self.token = f"{store.token}-{index}-{number}"

    @property
    def bounds(self) -> Box:
        boxes = self.store.boxes
        return self.store.contents.info.bounds if boxes is None else as_box(boxes[self._index])

    def scalar(self, name: str) -> Recipe | None:
        array = self.store.contents.arrays.get(name)
        if array is None:
            return None
        kernel = kernels.Copy(name, array.shape[1:], array.dtype)
        return Recipe(
            kernel, {name: _Chunk(self.store, name, self._index, shared=self._shares_chunk)}
        )


class FloatPart(StorePart):
    """One chunk of rows."""

    def stored(self, name: str) -> Recipe | None:
        recipe = self.scalar("shN" if name in (SHN_PLANAR, SHN_COUNTED) else name)
        if recipe is None or name != SHN_PLANAR:
            return recipe
        transposed = kernels.Formula(
            np.matrix_transpose, (recipe.kernel,), recipe.kernel.shape[::-1]
        )
        return Recipe(transposed, recipe.inputs)


class PackedPart(StorePart, CodedPart):
    """The rows of one chunk that came from one part of the source."""

    def __init__(
        self, store: OpenStore, index: int, number: int, tables: Tables, rows: range
    ) -> None:
        super().__init__(store, index, number)
        self._shares_chunk = len(rows) < self.count
        self._number, self.tables, self.sh_bands = number, tables, tables.sh_bands

    def image(self, role: str) -> Input:
        if role == "centroids":
            return _Centroids(self.store, self._number, self.tables)
        kind = _Labels if role == "labels" else _Chunk
        return kind(self.store, f"{packing.CODES}/{role}", self._index, shared=self._shares_chunk)
