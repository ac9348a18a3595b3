"""A store as a scene."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

from sogstream.io.background import gather
from sogstream.limits import Limits
from sogstream.scene.finding import Document
from sogstream.scene.merging import sources_apply
from sogstream.scene.pieces import Piece
from sogstream.scene.view import View
from sogstream.sog.fields import SCENE_ID
from sogstream.sog.tables import Tables
from sogstream.store import packing
from sogstream.store.contents import Contents
from sogstream.store.metadata import AS_ARRAYS
from sogstream.store.parts import OpenStore, PackedPart, StorePart
from sogstream.text import brief, printable


def store_view(document: Document, limits: Limits) -> View:
    contents, advice = Contents(document, limits), ""
    if others := contents.root.others:
        added = f"another program added {brief(others)}; to have those as fields, {AS_ARRAYS}"
        warnings.warn(printable(f"{contents.name}: {added}"), stacklevel=1)
        advice = f"; {added}"
    pieces = _packed_pieces if contents.packed else _float_pieces
    return View(
        name=contents.name,
        pieces=tuple(pieces(OpenStore(document, contents))) if contents.info.count else (),
        info=contents.info,
        fields=contents.attributes.fields,
        present=contents.present,
        own=contents.own,
        sources=_sources(contents),
        origins=(document.location.address,),
        opacity_above_one=contents.attributes.opacity_above_one,
        advice=advice,
    )


def _sources(contents: Contents) -> tuple[str, ...]:
    """Format 1 kept no names, but a collection's extras have an entry for each scene."""
    sources = contents.attributes.sources
    if sources_apply(sources, contents.own):
        return sources
    if SCENE_ID in contents.own and isinstance(extras := contents.info.extras, list):
        return tuple(f"{contents.name}, scene {number}" for number in range(len(extras)))
    return (contents.name,)


def _float_pieces(store: OpenStore) -> Iterator[Piece]:
    count, size = store.contents.info.count, store.contents.rows.file_rows
    for index, start in enumerate(range(0, count, size)):
        yield Piece.of(StorePart(store, index), range(min(size, count - start)), start)


def _packed_pieces(store: OpenStore) -> Iterator[Piece]:
    parts, ranges, by_byte = gather(store.table, packing.TABLES, remote=store.folder.remote)
    store.contents.check_parts(parts)
    start, size = 0, store.contents.rows.file_rows
    for number, (count, version, bands, palette_count) in enumerate(parts.tolist()):
        tables = Tables(version, ranges[number], by_byte[number], bands, palette_count)
        for index in range(start // size, (start + count - 1) // size + 1):
            rows = range(max(0, start - index * size), min(size, start + count - index * size))
            yield Piece.of(
                PackedPart(store, index, number, tables), rows, index * size + rows.start
            )
        start += count
