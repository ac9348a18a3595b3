"""A store as a scene: each chunk of rows is a part, so slices and crops skip the others."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sogstream.chunks.finding import Document
from sogstream.chunks.inputs import Input
from sogstream.chunks.parts import CodedPart, Part, Recipe
from sogstream.chunks.view import MOST_BANDS, Piece, View
from sogstream.errors import FormatError
from sogstream.format import blind, kernels
from sogstream.format.derived import FORMULAS
from sogstream.format.fields import SHN_COUNTED, SHN_PLANAR, is_known, known_field
from sogstream.format.images import copy_channels
from sogstream.format.tables import COEFFICIENTS, Array, Box, Tables, as_box
from sogstream.limits import Limits
from sogstream.sources.files import Data, File
from sogstream.store import packing
from sogstream.store.arrays import ArraySpec
from sogstream.store.metadata import BOXES, parse_root
from sogstream.text import brief, digest
from sogstream.threads import gather

_CHUNKS_PER_PART = 10  # a store may have so many more chunks than a scene may have parts
_WIDEST_ROW = 4 * 3 * COEFFICIENTS[-1]


def store_view(document: Document, limits: Limits, chunks: int) -> View:
    store = _Store(document, limits)
    packed = store.own.layout == "packed"
    if packed:
        held = {
            name
            for name, roles in packing.IMAGES.items()
            if all(f"{packing.CODES}/{role}" in store.arrays for role in roles)
        }
    else:
        held = {name for name in store.arrays if is_known(name)}
    scalars = {
        name: store.arrays[name].dtype
        for name in store.own.fields
        if name in store.arrays and not is_known(name)
    }
    for name in store.own.fields:
        needs = FORMULAS[name][1] if packed and name in FORMULAS else (name,)
        store.expect(name in scalars or held.issuperset(needs), f"it lacks the field {brief(name)}")
    return View(
        name=store.name,
        origins=(document.place.address,),
        pieces=tuple(store.packed_pieces() if packed else store.float_pieces()),
        info=store.info,
        fields=store.own.fields,
        held=frozenset(held),
        scalars=scalars,
        chunks=chunks,
        bright=store.own.bright,
    )


class _Chunk(Input):
    shared = True  # a packed chunk can span two parts

    def __init__(self, store: _Store, path: str, index: int) -> None:
        self._array = store.arrays[path]
        self._file: File = store.place.neighbour(store.opened, self._array.key(index))
        self.key = f"load-{path}-{digest(store.token, index)}"
        self.nbytes, self.remote = self._array.chunk_bytes, self._file.remote

    def fetch(self) -> Data:
        return self._file.read(2 * self._array.chunk_bytes + 1024).data

    def decode(self, data: Data) -> Array:
        return self._array.decode(data, self._file.name)


class _Texels(_Chunk):
    def decode(self, data: Data) -> Array:
        channels = super().decode(data)
        return copy_channels(channels, np.zeros((len(channels), 4), np.uint8))


class _Centroids(_Chunk):
    def __init__(self, store: _Store, index: int, tables: Tables) -> None:
        super().__init__(store, packing.CENTROIDS, index)
        self._entries = min(tables.palette_count, self._array.shape[1])
        self._coefficients = COEFFICIENTS[tables.sh_bands]
        self.nbytes = 3 * self._entries * self._coefficients

    def decode(self, data: Data) -> Array:
        return np.ascontiguousarray(super().decode(data)[0, : self._entries, : self._coefficients])


class _Store:
    def __init__(self, document: Document, limits: Limits) -> None:
        self.place, self.opened = document.place, document.opened
        self.name = self.place.parent.name.rstrip("/")
        self.token = os.urandom(
            16
        ).hex()  # nothing tells whether a chunk changed since another open
        self.info, self.own, self.arrays = parse_root(document.content, self.place.name, limits)
        self.expect(0 <= self.info.sh_bands <= MOST_BANDS, "its number of bands is out of range")
        columns = [array for array in self.arrays.values() if self._is_column(array)]
        sizes = {(array.shape[0], array.chunk_rows) for array in columns}
        self.expect(
            len(sizes) == 1 and min(sizes)[0] == self.info.count, "its arrays differ in length"
        )
        self.chunk_rows, self.chunk_count = columns[0].chunk_rows, columns[0].chunk_count
        limits.check("splats", self.chunk_rows, self.name, "splats in a chunk")
        limits.check("parts", self.chunk_count / _CHUNKS_PER_PART, self.name, "tens of chunks")
        for array in self.arrays.values():
            self.expect(
                self._fits(array, limits),
                f"the array {brief(array.path)} has a wrong shape or type",
            )

    def expect(self, condition: bool, otherwise: str) -> None:
        if not condition:
            raise FormatError(f"{self.name} is not as sogstream wrote it: {otherwise}")

    def _is_column(self, array: ArraySpec) -> bool:
        return "/" not in array.path or array.path.startswith(f"{packing.CODES}/")

    def _fits(self, array: ArraySpec, limits: Limits) -> bool:
        group, _, name = array.path.rpartition("/")
        row = array.shape[1:], array.dtype
        if not group and is_known(name):
            return row == (known_field(name, self.info.sh_bands).shape, "float32")
        if not group:
            return blind.is_plain(name) and row in (((), "uint32"), ((), "float32"))
        if group == packing.CODES:
            return blind.is_plain(name) and row in [((width,), "uint8") for width in (2, 3, 4)]
        if array.path == packing.CENTROIDS:
            small = array.chunk_bytes <= limits.palette * _WIDEST_ROW
            return small and len(array.shape) == 4 and (array.shape[3], array.dtype) == (3, "uint8")
        rows = self.chunk_count if array.path == BOXES else min(array.shape[0], limits.parts)
        known = {
            BOXES: ((2, 3), "float32"),
            packing.PARTS: ((4,), "int64"),
            packing.RANGES: ((2, 3), "float64"),
            packing.BY_BYTE: ((8, 256), "float32"),
        }
        return row == known.get(array.path) and (array.shape[0], array.chunk_rows) == (
            rows,
            max(1, rows),
        )

    @cached_property
    def boxes(self) -> Array | None:
        return _Chunk(self, BOXES, 0).load() if BOXES in self.arrays else None

    def float_pieces(self) -> Iterator[Piece]:
        for index in range(self.chunk_count):
            rows = min(self.chunk_rows, self.info.count - index * self.chunk_rows)
            yield Piece(_FloatPart(self, index), range(rows))

    def packed_pieces(self) -> Iterator[Piece]:
        if not self.info.count:
            return
        paths = packing.PARTS, packing.RANGES, packing.BY_BYTE
        self.expect(set(paths) <= set(self.arrays), "its tables are missing")
        loaded = gather(lambda path: _Chunk(self, path, 0).load(), paths, remote=self.place.remote)
        counts = loaded[0][:, 0]
        self.expect(len(set(map(len, loaded))) == 1, "its tables differ in length")
        self.expect(counts.min() > 0 and counts.sum() == self.info.count, "its parts do not add up")
        start, size = 0, self.chunk_rows
        for number, (row, position_range, by_byte) in enumerate(zip(*loaded, strict=True)):
            count, version, bands, palette_count = row.tolist()
            tables = Tables(version, position_range, by_byte, bands, palette_count)
            for index in range(start // size, (start + count - 1) // size + 1):
                rows = range(max(0, start - index * size), min(size, start + count - index * size))
                yield Piece(_PackedPart(self, index, number, tables), rows)
            start += count


class _StorePart(Part):
    def __init__(self, store: _Store, index: int, number: int = 0) -> None:
        self._store, self._index = store, index
        self.name, self.count, self.remote = store.name, store.chunk_rows, store.place.remote
        self.sh_bands = store.info.sh_bands
        self.identity = f"{store.opened.digest}-{index}-{number}"
        self.token = f"{store.token}-{index}-{number}"

    @property
    def bounds(self) -> Box:
        boxes = self._store.boxes
        return self._store.info.bounds if boxes is None else as_box(boxes[self._index])

    def scalar(self, name: str) -> Recipe | None:
        array = self._store.arrays.get(name)
        if array is None:
            return None
        kernel = kernels.Copy(name, array.shape[1:], array.dtype)
        return Recipe(kernel, {name: _Chunk(self._store, name, self._index)})


class _FloatPart(_StorePart):
    def stored(self, name: str) -> Recipe | None:
        recipe = self.scalar("shN" if name in (SHN_PLANAR, SHN_COUNTED) else name)
        if recipe is None or name != SHN_PLANAR:
            return recipe
        transposed = kernels.Formula(
            np.matrix_transpose, (recipe.kernel,), recipe.kernel.shape[::-1]
        )
        return Recipe(transposed, recipe.inputs)


class _PackedPart(_StorePart, CodedPart):
    """The rows of one chunk that came from one part of the source."""

    def __init__(self, store: _Store, index: int, number: int, tables: Tables) -> None:
        super().__init__(store, index, number)
        self._number, self.tables, self.sh_bands = number, tables, tables.sh_bands

    def image(self, role: str) -> Input:
        if role == "centroids":
            return _Centroids(self._store, self._number, self.tables)
        return _Texels(self._store, f"{packing.CODES}/{role}", self._index)
