"""Filling a folder with a store: keep what is whole, write the rest, and then the root."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from sogstream.errors import DestinationError
from sogstream.fingerprints import fingerprint
from sogstream.io.folders import SCRATCH
from sogstream.io.location import Location
from sogstream.scene.job import Job
from sogstream.scene.progress import Progress
from sogstream.sog.boxes import as_bounds, union
from sogstream.store import destination, documents
from sogstream.store.destination import Marker, Survey
from sogstream.store.files import Files
from sogstream.store.layout import Layout
from sogstream.store.metadata import FORMAT, ROOT, Attributes
from sogstream.store.resuming import whole_files
from sogstream.store.spatial import spans_of
from sogstream.store.tasks import Written, write_files


class Filling:
    def __init__(self, layout: Layout, job: str, folder: Location, progress: Progress) -> None:
        self.layout, self.job, self._progress, view = layout, job, progress, layout.view
        self._name, self._stays_here = folder.name, folder.in_process
        self.paths = tuple(array.path for array in layout.arrays)
        # A file of rows depends on the spans that it overlaps.
        spans = spans_of(view) if layout.spatial else [[piece] for piece in view.pieces]
        self._starts = [0, *accumulate(sum(len(piece.rows) for piece in span) for span in spans)]
        chosen = [piece.rows for piece in view.pieces if piece.rows != range(piece.part.count)]
        options = layout.kind, layout.compress, layout.spatial, view.chunk_rows, view.info.sh_bands
        # Without a lock, two writers of other arrays under the same names must not share a folder.
        arrays = view.fingerprint if view.assigned and not folder.is_local else None
        self.marker = Marker(
            sources=list(view.sources[:10]),
            request=fingerprint(
                FORMAT, view.origins, view.level, chosen, view.fields, options, arrays
            ),
            shapes=fingerprint(layout.arrays, self._starts),
            pieces=[
                fingerprint([(piece.part.fingerprint, piece.choice) for piece in span])
                for span in spans
            ],
            arrays=list(self.paths),
            run=os.urandom(8).hex(),
        )

    def keys(self) -> set[str]:
        """Of the finished store."""
        layout = self.layout
        nodes = [f"{path}/{ROOT}" for path in documents.nodes_of(layout.arrays)]
        return {ROOT, *nodes} | {
            array.key(index)
            for array in layout.arrays
            for index in (layout.palettes if array is layout.centroids else range(array.file_count))
        }

    def fill(self, found: Survey) -> None:
        """It leaves the marker, for the caller to remove."""
        folder, layout = found.folder, self.layout
        kept = self._keep_what_fits(found)
        drafts = destination.open_drafts(folder, self.marker.run)
        files, job = Files(folder, drafts, self._name), Job(layout.view, here=self._stays_here)
        try:
            if not folder.via.keeps_scratch:  # Icechunk wants an array before its chunks
                self._write_nodes(files)
            written = write_files(job, layout, files, kept, self._progress)
            destination.check_is_claimed(folder, self.marker)
            if job.scheduler is not None:
                self._check_arrived(folder, written)
            self._write_tables(files, written)
            if folder.via.keeps_scratch:
                self._write_nodes(files)
            files.finish()
            destination.check_is_claimed(folder, self.marker)
            files.write(ROOT, [self._root(written)])
            files.finish()
        finally:
            files.settle()
            destination.close_drafts(folder)

    def _keep_what_fits(self, found: Survey) -> Written:
        """Remove what this run would not have written, and mark the folder as its own."""
        folder, old, new, kept = found.folder, found.marker, self.marker, Written()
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
            kept = whole_files(self.layout, folder, found.ours, same)
        arrays = {array.path: array for array in self.layout.arrays}
        keys = {arrays[path].key(index) for path, index in kept.checksums}
        stale = [key for key in found.ours if key not in keys and not key.startswith(SCRATCH)]
        destination.clear(folder, stale)
        destination.claim(replace(found, root=None), new)
        return kept

    def _check_arrived(self, folder: Location, written: Written) -> None:
        arrays, there = {array.path: array for array in self.layout.arrays}, folder.files()
        keys = (arrays[path].key(index) for path, index in written.checksums)
        if missing := [key for key in keys if key not in there]:
            raise DestinationError(
                f"{folder.name} lacks {len(missing)} chunks that were written, such as "
                f"{min(missing)}; on a cluster, every worker must reach the same destination"
            )

    def _write_tables(self, files: Files, written: Written) -> None:
        tables = dict(self.layout.tables)
        if self.layout.boxes is not None and written.boxes:
            tables[self.layout.boxes] = np.concatenate(
                [one for _, one in sorted(written.boxes.items())]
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
            job=self.job,
            opacity_above_one=view.opacity_above_one,
            sources=view.sources,
            reordered=layout.spatial,
            batch=view.in_batch,
            checksums=np.array(checksums, "<u4").tobytes(),
        )
        info = view.info
        if "means" in view.assigned and layout.boxes:
            info = replace(info, bounds=as_bounds(union(written.extents.values())))
        return documents.root_of(info, attributes, layout.arrays)
