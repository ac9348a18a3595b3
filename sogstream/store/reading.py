"""A store as a scene: each chunk of rows is a part, so slices and crops skip the others."""

from __future__ import annotations

from collections.abc import Iterator

from sogstream.chunks.finding import Document
from sogstream.chunks.view import Piece, View
from sogstream.limits import Limits
from sogstream.sog.tables import Tables
from sogstream.store import packing
from sogstream.store.contents import Contents
from sogstream.store.parts import FloatPart, OpenStore, PackedPart
from sogstream.threads import gather


def store_view(document: Document, limits: Limits, chunks: int) -> View:
    contents = Contents(document, limits)
    pieces = _packed_pieces if contents.packed else _float_pieces
    return View(
        name=contents.name,
        origins=(document.place.address,),
        pieces=tuple(pieces(OpenStore(document, contents))) if contents.info.count else (),
        info=contents.info,
        fields=contents.own.fields,
        held=contents.held,
        scalars=contents.scalars,
        chunks=chunks,
        opacity_above_one=contents.own.opacity_above_one,
    )


def _float_pieces(store: OpenStore) -> Iterator[Piece]:
    count, size = store.contents.info.count, store.contents.chunk_rows
    for index in range(store.contents.chunk_count):
        yield Piece(FloatPart(store, index), range(min(size, count - index * size)))


def _packed_pieces(store: OpenStore) -> Iterator[Piece]:
    parts, ranges, by_byte = gather(store.table, packing.TABLES, remote=store.place.remote)
    store.contents.check_parts(parts)
    start, size = 0, store.contents.chunk_rows
    for number, (count, version, bands, palette_count) in enumerate(parts.tolist()):
        tables = Tables(version, ranges[number], by_byte[number], bands, palette_count)
        for index in range(start // size, (start + count - 1) // size + 1):
            rows = range(max(0, start - index * size), min(size, start + count - index * size))
            yield Piece(PackedPart(store, index, number, tables, rows), rows)
        start += count
