"""A store as a scene. Each file of rows is a part, so slices and crops skip the others."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from sogstream.engine.loading import load
from sogstream.formats.sog.codes import SogCodes
from sogstream.formats.sog.tables import Tables
from sogstream.formats.table import SceneFile
from sogstream.formats.zarr.chunks import Centroids, Chunk, Shard
from sogstream.formats.zarr.contents import Contents
from sogstream.formats.zarr.layout import CODES, TABLES
from sogstream.formats.zarr.metadata import AS_ARRAYS, BOXES, CENTROIDS
from sogstream.io.background import gather
from sogstream.io.changes import for_single_file
from sogstream.io.origins import origin_of
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.boxes import Box, as_box, reaches
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Copy, Decoder
from sogstream.model.fields import SCENE_ID, Schema
from sogstream.model.joining import sources_apply
from sogstream.model.parts import Part, Piece
from sogstream.model.rows import Selection, as_array, ends, packed, unpacked
from sogstream.model.view import View
from sogstream.text import brief, printable

C = TypeVar("C", bound=Chunk)


class OpenStore:
    """What the parts of one store share."""

    def __init__(self, document: SceneFile, contents: Contents) -> None:
        self.folder = document.location.parent
        self.root = document.snapshot
        self.contents = contents
        self.token = os.urandom(16).hex()  # each `open` looks at the chunks anew
        if self.folder.remote and contents.rows.sharded_rows and contents.rows.compress:
            # Compressed shards cost a query two more round trips, so fetch the boxes now.
            _ = self.boxes

    def file(self, kind: type[C], path: str, index: int) -> C:
        array, listed = self.contents.arrays[path], self.contents.root.checksums
        chunks = array.chunks_of(index)
        checksums = listed[path][chunks.start : chunks.stop].tolist() if listed else None
        location = for_single_file(self.folder.child(array.key(index)), self.root)
        return kind(location, array, self.root, checksums, f"{self.token}-{index}")

    def rows(self, path: str, index: int, rows: Selection) -> Chunk:
        """Return a buffer of only the chunks of a file that hold these rows."""
        array = self.contents.arrays[path]
        if not array.sharded_rows:
            return self.file(Chunk, path, index)
        if isinstance(rows, range) and abs(rows.step) <= array.chunk_rows:
            first, last = (row // array.chunk_rows for row in ends(rows))
            wanted = list(range(first, last + 1))
        else:
            wanted = np.flatnonzero(
                np.bincount(as_array(unpacked(rows)) // array.chunk_rows)
            ).tolist()
        is_all = len(wanted) == len(array.chunks_of(index))
        return self.file(Shard, path, index).only(wanted, is_all=is_all)

    def table(self, path: str) -> Array:
        """Read an array that has only one chunk."""
        return load(self.file(Chunk, path, 0))

    @cached_property
    def boxes(self) -> Array | None:
        """The box around the centres of each chunk, if the store has centres."""
        return self.table(BOXES) if BOXES in self.contents.arrays else None

    @cached_property
    def file_boxes(self) -> list[Box]:
        rows = self.contents.rows
        if self.boxes is None:
            return [self.contents.info.bounds] * rows.file_count
        starts = np.arange(rows.file_count) * rows.chunks_per_file
        least = np.minimum.reduceat(self.boxes[:, 0], starts)
        greatest = np.maximum.reduceat(self.boxes[:, 1], starts)
        return [as_box(corners) for corners in zip(least, greatest, strict=True)]


class StorePart(Part):
    """The rows of one file of each array."""

    def __init__(self, store: OpenStore, index: int, number: int = 0) -> None:
        self.store, self.index = store, index
        contents = store.contents
        self.name, self.count = contents.name, contents.rows.file_rows
        self.location = store.folder
        self.sh_bands = contents.info.sh_bands
        self.fingerprint = f"{store.root.fingerprint}-{index}-{number}"
        self.token = f"{store.token}-{index}-{number}"

    @property
    def bounds(self) -> Box:
        return self.store.file_boxes[self.index]

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        if (array := self.store.contents.arrays.get(name)) is None:
            return None
        return Copy(self.store.rows(name, self.index, rows), array.shape[1:], array.dtype)

    def near(self, rows: Selection, low: Array, high: Array) -> Selection:
        array, boxes = self.store.contents.rows, self.store.boxes
        if boxes is None or not array.sharded_rows:
            return rows
        chunks, chosen = array.chunks_of(self.index), as_array(unpacked(rows))
        is_near = reaches(boxes[chunks.start : chunks.stop], low, high)
        return packed(chosen[is_near[chosen // array.chunk_rows]]) if is_near.any() else range(0)


class PackedPart(StorePart, SogCodes):
    """The rows of one file that came from one part of the source."""

    def __init__(self, store: OpenStore, index: int, number: int, tables: Tables) -> None:
        super().__init__(store, index, number)
        self.number, self.tables = number, tables
        if self.codes("shN"):
            self.sh_bands = tables.sh_bands

    def codes(self, name: str) -> SogCodes | None:
        """A field that is stored as a plain array has no codes, even if codes are stored too."""
        return None if name in self.store.contents.arrays else super().codes(name)

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        if self.codes(name):
            return SogCodes.decoder(self, name, rows)
        return StorePart.decoder(self, name, rows)

    def image(self, role: str, rows: Selection) -> Buffer:
        if role == "centroids":
            return self.store.file(Centroids, CENTROIDS, self.number).of(self.tables)
        return self.store.rows(f"{CODES}/{role}", self.index, rows)


def store_view(document: SceneFile, limits: Limits) -> View:
    contents = Contents(document, limits)
    advice = ""
    if others := contents.root.others:
        added = f"another program added {brief(others)}; to have those as fields, {AS_ARRAYS}"
        warnings.warn(printable(f"{contents.name}: {added}"), stacklevel=1)
        advice = f"; {added}"
    held = Schema.of(
        sorted(contents.present), contents.info.sh_bands, contents.custom.values()
    ).held
    pieces = _packed_pieces if contents.packed else _float_pieces
    return View(
        name=contents.name,
        pieces=tuple(pieces(OpenStore(document, contents))) if contents.info.count else (),
        info=contents.info,
        schema=Schema(held, contents.attributes.fields, advice),
        sources=_sources(contents),
        origins=(origin_of(document.location, [""]),),
        opacity_above_one=contents.attributes.opacity_above_one,
        unordered=contents.attributes.unordered,
    )


def _sources(contents: Contents) -> tuple[str, ...]:
    """Format 1 kept no names, but a collection's extras have an entry for each scene."""
    sources = contents.attributes.sources
    if sources_apply(sources, contents.custom):
        return sources
    if SCENE_ID in contents.custom and isinstance(extras := contents.info.extras, list):
        return tuple(f"{contents.name}, scene {number}" for number in range(len(extras)))
    return (contents.name,)


def _float_pieces(store: OpenStore) -> Iterator[Piece]:
    count, size = store.contents.info.count, store.contents.rows.file_rows
    for index, start in enumerate(range(0, count, size)):
        yield Piece.of(StorePart(store, index), range(min(size, count - start)), start)


def _packed_pieces(store: OpenStore) -> Iterator[Piece]:
    parts, ranges, by_byte = gather(store.table, TABLES, at=store.folder)
    store.contents.check_parts(parts)
    size = store.contents.rows.file_rows
    start = 0
    for number, (count, version, bands, palette_count) in enumerate(parts.tolist()):
        tables = Tables(version, ranges[number], by_byte[number], bands, palette_count)
        for index in range(start // size, (start + count - 1) // size + 1):
            rows = range(max(0, start - index * size), min(size, start + count - index * size))
            yield Piece.of(
                PackedPart(store, index, number, tables), rows, index * size + rows.start
            )
        start += count
