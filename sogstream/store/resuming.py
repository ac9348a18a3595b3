"""Which files of an unfinished store are whole. A power cut can leave them empty, or zeroed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from sogstream.errors import FormatError, LimitError, NotFoundError
from sogstream.io.background import gather
from sogstream.io.location import Location
from sogstream.io.via import Entry
from sogstream.sog.tables import Array
from sogstream.store.arrays import CHECKSUM_BYTES, ArraySpec, checksum_of
from sogstream.store.layout import Layout
from sogstream.store.tasks import Written


def whole_files(
    layout: Layout, folder: Location, files: Mapping[str, Entry], indices: Sequence[int]
) -> Written:
    """Of these files of rows, and of the palettes if those are all of them."""
    kept = Written()

    def check(array: ArraySpec, index: int, *, needs_rows: bool = False) -> Array | None:
        entry, file = files.get(array.key(index)), folder.child(array.key(index))
        if entry is None or not array.may_have_size(index, entry.size):
            return None
        with suppress(FormatError, LimitError, NotFoundError):
            # An object store has a file whole or not at all, so its checksum is all it takes.
            if folder.via.is_object_store and entry.size and not (needs_rows or array.sharded_rows):
                end = file.read_range(entry.size - CHECKSUM_BYTES, entry.size)
                kept.checksums[array.path, index] = [checksum_of(end)]
                return None
            chunks = array.split(file.read(array.most_bytes()).data, index, file.name)
            rows = [array.decode(chunk, file.name) for chunk in chunks]
            kept.checksums[array.path, index] = [checksum_of(chunk) for chunk in chunks]
            return np.concatenate(rows) if needs_rows else None
        return None

    def check_rows(index: int) -> None:
        start, of_centres = index * layout.file_rows, layout.centre_arrays if layout.boxes else []
        centres = {
            path: rows[: len(layout.view) - start]
            for path, array in layout.columns.items()
            if (rows := check(array, index, needs_rows=path in of_centres)) is not None
        }
        if centres and len(centres) == len(of_centres):
            kept.add_boxes(index, layout.centres(start, centres), layout.chunk_rows)

    gather(check_rows, indices, remote=folder.remote)
    if layout.centroids and len(indices) == layout.file_count:
        gather(partial(check, layout.centroids), layout.palettes, remote=folder.remote)
    return kept
