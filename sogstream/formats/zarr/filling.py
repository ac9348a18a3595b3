"""Filling a folder with a store: keep the files that are whole, write the rest, then the root."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from sogstream import fingerprints
from sogstream.engine.job import Job
from sogstream.engine.sharing import requiring
from sogstream.errors import ExistsError, FormatError, LimitError, NotFoundError, SogError
from sogstream.formats.table import Request
from sogstream.formats.zarr import destination, documents
from sogstream.formats.zarr.arrays import CHECKSUM_BYTES, ArraySpec, checksum_of
from sogstream.formats.zarr.destination import MARKER, Marker, Survey
from sogstream.formats.zarr.layout import Layout
from sogstream.formats.zarr.metadata import FORMAT, ROOT, Attributes
from sogstream.formats.zarr.spatial import spans_of
from sogstream.formats.zarr.tasks import Files, Written, write_files
from sogstream.io.background import gather
from sogstream.io.filesystem import Entry
from sogstream.io.location import Location
from sogstream.io.publishing import SCRATCH, Claim, check_arrived, discard, is_scratch, text_of
from sogstream.io.writing import make_folder, remove
from sogstream.model.arrays import Array
from sogstream.model.boxes import bounds_of, is_known_box


class Filling:
    """One run's writing of a store, into the destination or into a staging folder."""

    def __init__(self, layout: Layout, folder: Location, request: Request) -> None:
        self.layout, self.fingerprint, self._request = layout, request.fingerprint, request
        view = layout.view
        self._name, self._stays_here = folder.name, folder.in_process
        self.paths = tuple(array.path for array in layout.arrays)
        # A file of rows depends on the spans that it overlaps.
        spans = spans_of(view) if layout.spatial else [[piece] for piece in view.pieces]
        self._starts = [0, *accumulate(sum(len(piece.rows) for piece in span) for span in spans)]
        chosen = [piece.rows for piece in view.pieces if piece.rows != range(piece.part.count)]
        options = layout.kind, layout.compress, layout.spatial, view.chunk_rows, view.info.sh_bands
        # Where there is no lock, writers that assign different values must count as different.
        arrays = view.fingerprint if view.assigned and not folder.is_local else None
        addresses = [origin.address for origin in view.origins]
        self.marker = Marker(
            sources=list(view.sources[:10]),
            request=fingerprints.fingerprint(
                FORMAT, addresses, view.level, chosen, view.fields, options, arrays
            ),
            shapes=fingerprints.fingerprint(layout.arrays, self._starts),
            pieces=[
                fingerprints.fingerprint([(piece.part.fingerprint, piece.choice) for piece in span])
                for span in spans
            ],
            arrays=list(self.paths),
            run=os.urandom(8).hex(),
        )

    def keys(self) -> set[str]:
        """The paths of all files of the finished store."""
        layout = self.layout
        nodes = [f"{path}/{ROOT}" for path in documents.nodes_of(layout.arrays)]
        return {ROOT, *nodes} | {
            array.key(index)
            for array in layout.arrays
            for index in (layout.palettes if array is layout.centroids else range(array.file_count))
        }

    def fill(self, found: Survey) -> None:
        """Write the store. The marker stays, for the caller to tidy away."""
        folder, layout = found.folder, self.layout
        kept = self._keep_what_fits(found)
        drafts = _open_drafts(folder, self.marker.run)
        files = Files(folder, drafts, self._name)
        job = Job(layout.view, here=self._stays_here)
        try:
            if not folder.filesystem.keeps_scratch:  # Icechunk wants an array before its chunks
                self._write_nodes(files)
            with requiring(drafts=drafts):
                written = write_files(job, layout, files, kept, self._request.progress)
            self._check_is_claimed(folder)
            if job.scheduler is not None:
                check_arrived(folder, self._keys_of(written), self._name)
            self._write_tables(files, written)
            if folder.filesystem.keeps_scratch:
                self._write_nodes(files)
            files.finish()
            self._check_is_claimed(folder)
            files.write(ROOT, [self._root(written)])
            files.finish()
        finally:
            files.settle()
            _close_drafts(folder)

    def _keep_what_fits(self, found: Survey) -> Written:
        """Remove the files that this run would not have written, and claim the folder."""
        folder = found.folder
        old, new = found.marker, self.marker
        kept = Written()
        if old and not folder.is_local:
            new.contested = old.contested or old.pieces != new.pieces or old.request != new.request
        if old and not new.contested and (old.request, old.shapes) == (new.request, new.shapes):
            size, spans = self.layout.file_rows, pairwise(self._starts)
            changed = {
                index
                for before, now, (start, stop) in zip(old.pieces, new.pieces, spans, strict=False)
                if before != now
                for index in range(start // size, (stop - 1) // size + 1)
            }
            same = [index for index in range(self.layout.file_count) if index not in changed]
            kept = _whole_files(self.layout, folder, found.ours, same)
        keys = self._keys_of(kept)
        stale = [key for key in found.ours if key not in keys and not is_scratch(key)]
        destination.clear(folder, stale)
        self._claim(folder, from_another=old is not None)
        return kept

    def _claim(self, folder: Location, *, from_another: bool) -> None:
        """Write the marker. Of two writers that both found the folder free, one fails."""
        if not folder.filesystem.keeps_scratch:
            return
        Claim(folder, MARKER, self.marker.text()).take(from_another=from_another)
        if not (from_another or folder.is_local) and text_of(folder.child(ROOT)) is not None:
            remove(folder, [MARKER])
            raise ExistsError(f"{folder.name} was just written by another conversion")

    def _check_is_claimed(self, folder: Location) -> None:
        if folder.filesystem.keeps_scratch:
            Claim(folder, MARKER, self.marker.text()).check()

    def _keys_of(self, written: Written) -> set[str]:
        arrays = {array.path: array for array in self.layout.arrays}
        return {arrays[path].key(index) for path, index in written.checksums}

    def _write_tables(self, files: Files, written: Written) -> None:
        tables = dict(self.layout.tables)
        if self.layout.boxes is not None and written.boxes:
            tables[self.layout.boxes] = np.concatenate(
                [box for _, box in sorted(written.boxes.items())]
            )
        for array, rows in tables.items():
            if len(rows):
                written.checksums[array.path, 0] = files.write_rows(array, 0, [rows])

    def _write_nodes(self, files: Files) -> None:
        for path, node in documents.nodes_of(self.layout.arrays).items():
            files.write(f"{path}/{ROOT}", [json.dumps(node).encode()])
        files.finish()

    def _root(self, written: Written) -> bytes:
        layout, view = self.layout, self.layout.view
        checksums = [
            checksum
            for array in layout.arrays
            for index in range(array.file_count)
            for checksum in written.checksums.get((array.path, index), [0])
        ]
        attributes = Attributes(
            format=FORMAT,
            layout=layout.kind,
            fields=view.fields,
            arrays=self.paths,
            fingerprint=self.fingerprint,
            opacity_above_one=view.opacity_above_one,
            sources=view.sources,
            reordered=layout.spatial,
            unordered=view.unordered,
            batch=self._request.in_batch,
            checksums=np.array(checksums, "<u4").tobytes(),
        )
        info = view.info
        if not is_known_box(info.bounds):
            info = replace(info, bounds=bounds_of(written.extents.values()))
        return documents.root_of(info, attributes, layout.arrays)


def _open_drafts(folder: Location, run: str) -> Location:
    """Make the folder where a run writes each file before renaming it into place.

    A cluster's tasks can outlive their run. Once their drafts folder is gone, they cannot write.
    """
    _close_drafts(folder)
    make_folder(drafts := folder.child(f"{SCRATCH}/drafts-{run}"))
    return drafts


def _close_drafts(folder: Location) -> None:
    scratch = folder.child(SCRATCH)
    if folder.is_local:
        with suppress(OSError):
            for name in os.listdir(scratch.path):
                if name.startswith("drafts-"):
                    closed = scratch.child(f"{name}-").path
                    os.rename(scratch.child(name).path, closed)
                    shutil.rmtree(closed)  # renamed first, because a rename takes effect at once
    elif not folder.filesystem.is_object_store:
        with suppress(SogError):
            for entry in scratch.reading(lambda fs: fs.ls(scratch.path, detail=True), fresh=True):
                name = entry["name"].rstrip("/").rpartition("/")[2]
                if name.startswith("drafts-"):
                    discard(scratch.child(name))


def _whole_files(
    layout: Layout, folder: Location, files: Mapping[str, Entry], indices: Sequence[int]
) -> Written:
    """Find the files of rows at `indices` that are whole. Given all indices, check palettes too."""
    kept = Written()

    def check(array: ArraySpec, index: int, *, needs_rows: bool = False) -> Array | None:
        entry, file = files.get(array.key(index)), folder.child(array.key(index))
        if entry is None or not array.may_have_size(index, entry.size):
            return None
        with suppress(FormatError, LimitError, NotFoundError):
            # An object store has a file whole or not at all, so the checksum is enough.
            if (
                folder.filesystem.is_object_store
                and entry.size
                and not (needs_rows or array.sharded_rows)
            ):
                end = file.read_range(entry.size - CHECKSUM_BYTES, entry.size)
                kept.checksums[array.path, index] = [checksum_of(end)]
                return None
            chunks = array.split(file.read(array.most_bytes()).data, index, file.name)
            rows = [array.decode(chunk, file.name) for chunk in chunks]
            kept.checksums[array.path, index] = [checksum_of(chunk) for chunk in chunks]
            return np.concatenate(rows) if needs_rows else None
        return None

    def check_rows(index: int) -> None:
        start = index * layout.file_rows
        centre_arrays = layout.centre_arrays if layout.boxes else []
        centres = {
            path: rows[: len(layout.view) - start]
            for path, array in layout.columns.items()
            if (rows := check(array, index, needs_rows=path in centre_arrays)) is not None
        }
        if centres and len(centres) == len(centre_arrays):
            kept.add_boxes(index, layout.centres(start, centres), layout.chunk_rows)

    gather(check_rows, indices, at=folder)
    if layout.centroids and len(indices) == layout.file_count:
        gather(partial(check, layout.centroids), layout.palettes, at=folder)
    return kept
