"""The tasks that write a store's files. Each task writes whole files, so tasks never clash."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
from sogstream.formats.zarr.arrays import ArraySpec
from sogstream.formats.zarr.layout import Layout
from sogstream.formats.zarr.spatial import Reordering, reordered
from sogstream.io.background import in_background
from sogstream.io.location import Location
from sogstream.io.writing import joined, write
from sogstream.model.arrays import Array
from sogstream.model.boxes import box_of, finite_box_of, union
from sogstream.model.buffers import Key

_UPLOADS = 8  # the most uploads that are under way at once


class Files:
    """Writes a store's files: at once on a disk, and in the background over a network."""

    def __init__(self, folder: Location, drafts: Location, name: str) -> None:
        """Errors give the store's `name`, because `folder` may be only its staging folder."""
        self.folder, self._drafts, self._name = folder, drafts, name
        self._uploads: deque[Future[None]] = deque()

    def without_uploads(self) -> Files:
        """Return a copy for another process, with a separate and empty queue of uploads."""
        return Files(self.folder, self._drafts, self._name)

    def write(self, key: str, pieces: Iterable[object]) -> None:
        draft = self._drafts.child(os.urandom(8).hex())
        save = partial(write, self.folder.child(key), draft=draft, name=self._name)
        if not self.folder.remote:
            return save(pieces)
        self._uploads.append(in_background(save, [joined(pieces)]))
        self.finish(but=_UPLOADS)

    def write_rows(self, array: ArraySpec, index: int, slices: Iterable[Array]) -> list[int]:
        """Write one file of an array, and return the checksums of its chunks."""
        checksums: list[int] = []
        self.write(array.key(index), array.encode(slices, checksums))
        return checksums

    def finish(self, but: int = 0) -> None:
        """Wait for all uploads `but` the last few, and raise the first failure."""
        while len(self._uploads) > but:
            with suppress(IndexError):  # another thread took the last upload
                self._uploads.popleft().result()

    def settle(self) -> None:
        """Wait for the uploads after a failure, so that none lands in a cleared folder."""
        wait(self._uploads)


@dataclass
class Written:
    """What the root records of the files that have been written."""

    checksums: dict[tuple[str, int], list[int]] = field(default_factory=dict)  # by array and file
    boxes: dict[int, Array] = field(default_factory=dict)  # of each file's chunks
    extents: dict[int, Array] = field(default_factory=dict)  # around each file's finite centres

    def update(self, other: Written) -> None:
        self.checksums.update(other.checksums)
        self.boxes.update(other.boxes)
        self.extents.update(other.extents)

    def add_boxes(self, index: int, centres: Array, chunk_rows: int) -> None:
        starts = range(0, len(centres), chunk_rows)
        boxes = [box_of(centres[start : start + chunk_rows]) for start in starts]
        self.boxes[index] = np.array(boxes)
        is_finite = np.isfinite(self.boxes[index]).all()
        self.extents[index] = union(boxes) if is_finite else finite_box_of(centres)


def write_files(
    job: Job, layout: Layout, files: Files, kept: Written, progress: Progress
) -> Written:
    """Write the files that `kept` lacks, and return the record of all files."""
    count, size = len(layout.view), layout.file_rows
    with_boxes = layout.boxes is not None
    elsewhere = job.scheduler is not None
    writer = _Writer(
        files.without_uploads() if elsewhere else files,
        elsewhere,
        layout.columns,
        count,
        size,
        layout.chunk_rows,
        with_boxes,
    )
    order = Reordering(job, layout.view, layout.chunk_rows) if layout.spatial else None
    lacking = [_lacking(layout, kept, index) for index in range(layout.file_count)]
    # A task takes a run of files that lack the same arrays.
    step = -(-job.run_rows(count) // size)
    firsts = [
        index
        for index in range(layout.file_count)
        if index % step == 0 or lacking[index] != lacking[index - 1]
    ]
    keys: list[Key] = []
    stops = [*(index * size for index in firsts[1:]), count]
    for first, run in zip(firsts, (order.view if order else layout.view).runs(stops), strict=False):
        if decoders := {name: layout.decoders[name] for name in lacking[first]}:
            orders = order.orders(run) if order else []
            decoders = order.decoders(run, decoders) if order else decoders
            keys += job.by_buffer("write", writer.write_rows, run, decoders, *orders).values()
    for index, (buffer, coefficients) in layout.palettes.items():
        if layout.centroids and (layout.centroids.path, index) not in kept.checksums:
            task = partial(writer.write_palette, layout.centroids, index, coefficients)
            keys.append(job.add("write-palette", task, job.use(buffer)))
    written = Written()
    for result in (kept, *job.run(keys, progress)):
        written.update(result)
    files.finish()
    return written


def _lacking(layout: Layout, kept: Written, index: int) -> list[str]:
    """The decoders that one file of rows still needs, the widest first."""
    names = [name for name in layout.columns if (name, index) not in kept.checksums]
    names.sort(key=lambda name: -layout.columns[name].chunk_bytes)
    needs_boxes = layout.boxes and index not in kept.boxes and "means" not in names
    return [*names, "means"] if needs_boxes else names


@dataclass(frozen=True, repr=False)
class _Writer:
    files: Files
    elsewhere: bool  # tasks run in another process, so each must wait for its uploads
    columns: dict[str, ArraySpec]
    count: int
    file_rows: int
    chunk_rows: int
    with_boxes: bool

    def write_rows(self, blocks: Iterator[Block], *orders: Array) -> Written:
        files, written = self._files(), Written()
        pending: list[Block] = []
        for block in reordered(blocks, orders) if orders else blocks:
            for part in block.split(self.file_rows, aligned=True):
                pending.append(part)
                if part.stop % self.file_rows == 0 or part.stop == self.count:
                    self._write_file(files, pending, written)
                    pending.clear()
        return self._finished(files, written)

    def write_palette(self, array: ArraySpec, index: int, kept: int, codes: Array) -> Written:
        files, padded = self._files(), np.zeros(array.chunk_shape, np.uint8)
        padded[0, : len(codes), :kept] = codes[:, :kept]
        checksums = files.write_rows(array, index, [padded])
        return self._finished(files, Written({(array.path, index): checksums}))

    def _write_file(self, files: Files, blocks: list[Block], written: Written) -> None:
        index = blocks[0].start // self.file_rows
        for name in blocks[0].decoders:
            slices: Iterable[Array] = (rows for block in blocks for rows in block.slices(name))
            if name == "means" and self.with_boxes:
                values = [block.values(name) for block in blocks]
                centres = values[0] if len(values) == 1 else np.concatenate(values)
                slices = [centres]
                written.add_boxes(index, centres, self.chunk_rows)
            if array := self.columns.get(name):
                written.checksums[name, index] = files.write_rows(array, index, slices)

    def _files(self) -> Files:
        return self.files.without_uploads() if self.elsewhere else self.files

    def _finished(self, files: Files, written: Written) -> Written:
        if self.elsewhere:
            files.finish()
        return written
