"""Writing a store so that nothing is lost: in what order, and what may be replaced or resumed."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sogstream.chunks.monitor import Monitor
from sogstream.chunks.view import View
from sogstream.destinations.folders import MARKER, SCRATCH, Chunk, Folder, holds_any
from sogstream.digests import digest
from sogstream.errors import DestinationError, ExistsError, FormatError
from sogstream.store.chunk_writer import ChunkWriter, box_key
from sogstream.store.layout import Layout
from sogstream.store.metadata import FORMAT, ROOT, Own, documents
from sogstream.store.packing import PackedLayout
from sogstream.store.parts import StorePart
from sogstream.store.scheduling import write_chunks
from sogstream.store.survey import Marker, Survey, survey
from sogstream.store.work import Work
from sogstream.text import brief
from sogstream.threads import gather


def write_store(
    view: View,
    folder: Folder,
    monitor: Monitor,
    *,
    packed: bool,
    compress: bool,
    overwrite: bool,
    skip_finished: bool = False,
) -> bool:
    """Whether anything had to be written."""
    if holds_any(folder.address, view.origins):
        raise ExistsError(f"{folder.name} is the source, or holds it; write elsewhere")
    if any(
        origin.endswith(ROOT) and holds_any(origin[: -len(ROOT) - 1], [folder.address])
        for origin in view.origins
    ):
        raise ExistsError(f"{folder.name} is inside the source; write elsewhere")
    conversion = _Conversion((PackedLayout if packed else Layout)(view, compress=compress), monitor)
    with folder.exclusively():
        found = survey(folder)
        interrupted = found.marker == conversion.marker
        if (interrupted or skip_finished) and conversion.made(found):
            _remove_scratch(folder, found.ours)
            return False
        _check_may_write(found, conversion.marker, overwrite=overwrite)
        if found.finished is None:
            try:
                conversion.fill(folder, found)
            except FormatError:
                if len(view.pieces) == 1:  # nothing of a damaged part will serve a later run
                    folder.discard(survey(folder).ours)
                raise
            return True
        with folder.replacement() as new:
            if new is folder or view.remote:
                _check_is_not_source(view, found)
            conversion.fill(new, survey(new))
            survey(folder).refuse_foreign()
        return True


def _check_may_write(found: Survey, marker: Marker, *, overwrite: bool) -> None:
    if found.finished and not overwrite:
        raise ExistsError(f"{found.name} exists; pass overwrite to replace it")
    if not found.finished and found.marker and found.marker.request == marker.request:
        return
    found.refuse_foreign()
    if found.marker and found.chunks and not overwrite:
        raise ExistsError(
            f"{found.name} is an unfinished store of another source or other options "
            f"({brief(found.marker.sources)}); finish that conversion, or pass overwrite"
        )


def _check_is_not_source(view: View, found: Survey) -> None:
    """One store can have many addresses, such as a bucket's and its CDN's, but has one root."""
    parts = (piece.part for piece in view.pieces if isinstance(piece.part, StorePart))
    if any(part.store.opened.digest == found.root_digest for part in parts):
        raise ExistsError(
            f"{found.name} is the source, or a copy that cannot be told from it; write elsewhere"
        )


def _remove_scratch(folder: Folder, keys: list[str]) -> None:
    folder.discard([key for key in keys if key.startswith(f"{SCRATCH}/")])


class _Conversion:
    def __init__(self, layout: Layout, monitor: Monitor) -> None:
        self.layout, self.monitor, view = layout, monitor, layout.view
        options = layout.kind, layout.compress
        paths = [array.path for array in layout.arrays]
        self.own = Own(
            FORMAT,
            layout.kind,
            view.fields,
            tuple(paths),
            view.job(*options),
            view.opacity_above_one,
        )
        selections = [piece.selection for piece in view.pieces] if view.narrowed else None
        self.marker = Marker(
            sources=list(view.origins[:10]),
            request=digest(
                FORMAT,
                view.origins,
                view.level,
                selections,
                view.fields,
                view.chunks,
                options,
                view.info.sh_bands,
                view.kept_bands,
            ),
            shapes=digest(layout.arrays, view.starts),
            pieces=[piece.contents for piece in view.pieces],
            arrays=paths,
        )

    def made(self, found: Survey) -> bool:
        """Whether what was found is this conversion's result, with all of its chunks."""
        if found.finished is None or found.finished.job != self.own.job:
            return False
        layout = self.layout
        needed = {
            array.key(index)
            for array in layout.arrays
            for index in (
                layout.palettes if array is layout.centroids else range(array.chunk_count)
            )
        }
        return needed.issubset(found.ours)

    def fill(self, folder: Folder, found: Survey) -> None:
        layout, view = self.layout, self.layout.view
        writer = ChunkWriter(
            folder, layout.columns, bool(layout.boxes), len(view), layout.chunk_rows
        )
        present = self._keep_what_fits(folder, found, writer)
        write_chunks(Work(layout, writer, present), self.monitor)

        keys = folder.keys()
        if MARKER not in keys or folder.read(MARKER) != self.marker.text():  # only disks lock
            raise DestinationError(f"{folder.name} was taken over by another conversion")
        if missing := self._keys(writer, range(layout.chunk_count)).difference(keys):
            raise DestinationError(
                f"{folder.name} lacks {len(missing)} chunks that were written, such as "
                f"{min(missing)}; on a cluster, every worker must reach the same destination"
            )
        tables = dict(layout.tables)
        if layout.boxes is not None:
            saved = [box_key(index) for index in range(layout.chunk_count)]
            boxes = b"".join(gather(folder.read, saved, remote=folder.remote))
            tables[layout.boxes] = np.frombuffer(boxes, "<f4").reshape(-1, 2, 3)
        *nodes, (_, root) = documents(view.info, self.own, layout.arrays).items()
        files: list[tuple[str, Iterable[Chunk]]] = [
            *((array.key(0), array.encode([rows])) for array, rows in tables.items() if len(rows)),
            *((key, [text]) for key, text in nodes),
        ]
        gather(lambda file: folder.write(*file), files, remote=folder.remote)
        folder.write(ROOT, [root])
        _remove_scratch(folder, keys)

    def _keep_what_fits(self, folder: Folder, found: Survey, writer: ChunkWriter) -> set[str]:
        """Remove what this conversion would not have written, then mark the folder as its own."""
        old, new, starts = found.marker, self.marker, self.layout.view.starts
        kept: set[str] = set()
        if old and not found.finished and old.is_resumed_by(new):
            size = self.layout.chunk_rows
            changed = {
                chunk
                for index, (before, now) in enumerate(zip(old.pieces, new.pieces, strict=True))
                if before != now
                for chunk in range(starts[index] // size, (starts[index + 1] - 1) // size + 1)
            }
            unchanged = set(range(self.layout.chunk_count)) - changed
            kept = self._keys(writer, unchanged, palettes=not changed).intersection(found.ours)
        if found.finished:  # once the root is gone, only a marker tells whose files these are
            arrays = list(found.finished.arrays)
            Marker(sources=[], request="", shapes="", pieces=[], arrays=arrays).save(folder)
            folder.remove([ROOT])
        gone = {MARKER, ROOT} if found.finished else {MARKER}
        stale = [key for key in found.ours if key not in kept and key not in gone]
        # Metadata first: an array that has lost chunks would read as fill values.
        folder.remove([key for key in stale if key.endswith(ROOT)])
        folder.remove([key for key in stale if not key.endswith(ROOT)])
        new.save(folder)
        return kept

    def _keys(self, writer: ChunkWriter, chunks: Iterable[int], palettes: bool = True) -> set[str]:
        """What the tasks write for these chunks of rows."""
        layout, names = self.layout, self.layout.names
        keys = {key for chunk in chunks for name in names for key in writer.keys(name, chunk)}
        if palettes and layout.centroids is not None:
            keys.update(map(layout.centroids.key, layout.palettes))
        return keys
