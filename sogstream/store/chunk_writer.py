"""What the tasks of a conversion do: decode their parts and write the chunks.

Parts do not end where chunks do. A task writes the chunks that lie within its rows, and returns
the rest as edges, which a small task joins with its neighbour's. So no image leaves its task.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, Unit
from sogstream.destinations.folders import SCRATCH, Folder
from sogstream.sog.copying import scratch
from sogstream.sog.tables import Array
from sogstream.store.arrays import ArraySpec


class Edge(NamedTuple):
    """Rows of one field that do not fill their chunk."""

    name: str
    start: int
    length: int
    slices: list[Array]


Edges = dict[int, list[Edge]]  # by chunk


def box_key(index: int) -> str:
    """Each chunk's box is saved at once, so that a resumed conversion need not decode it again."""
    return f"{SCRATCH}/box-{index}"


@dataclass(frozen=True, repr=False)
class ChunkWriter:
    folder: Folder
    columns: dict[str, ArraySpec]
    with_boxes: bool
    count: int
    chunk_rows: int

    def keys(self, name: str, index: int) -> list[str]:
        """What writing one chunk of one field leaves in the folder."""
        keys = [self.columns[name].key(index)] if name in self.columns else []
        return [*keys, box_key(index)] if name == "means" and self.with_boxes else keys

    def write_units(self, units: Iterable[Unit], monitor: Monitor | None = None) -> Edges:
        sizes = {name: array.chunk_bytes for name, array in self.columns.items()}
        total = self.count * sum(sizes.values())

        def write(block: Block) -> tuple[list[Edge], float]:
            share = len(block.rows) * sum(sizes.get(name, 0) for name in block.sources) / total
            return self._write_block(block), share

        written = bulk.stream(units, write, uploads=self.folder.remote)

        def edges() -> Iterator[Edge]:
            for found, share in written:
                yield from found
                if monitor is not None:
                    monitor.advance(share)

        with closing(written):  # if joining fails, no block may go on writing
            return self._join(edges())

    def stitch(self, *sides: list[Edge]) -> None:
        self._join(edge for side in sides for edge in side)

    def _write_block(self, block: Block) -> list[Edge]:
        index = block.start // self.chunk_rows
        if len(block.rows) < self._length(index):
            return [
                Edge(name, block.start, len(block.rows), _lasting(block.slices(name)))
                for name in block.sources
            ]
        for name in block.sources:
            self._write_chunk(name, index, block.slices(name))
        return []

    def _join(self, found: Iterable[Edge]) -> Edges:
        """Write each chunk that these edges complete, as soon as they do, and return the rest."""
        waiting: dict[tuple[str, int], list[Edge]] = {}
        rows: Counter[tuple[str, int]] = Counter()
        for edge in found:
            chunk = edge.name, edge.start // self.chunk_rows
            waiting.setdefault(chunk, []).append(edge)
            rows[chunk] += edge.length
            if rows[chunk] == self._length(chunk[1]):
                self._write_chunk(*chunk, _in_order(waiting.pop(chunk)))
        left: Edges = {}
        for (_, index), edges in waiting.items():
            left.setdefault(index, []).extend(edges)
        return left

    def _write_chunk(self, name: str, index: int, slices: Iterable[Array]) -> None:
        if name == "means" and self.with_boxes:
            slices = _lasting(slices)
            self.folder.write(box_key(index), [_box(slices).tobytes()])
        if array := self.columns.get(name):
            self.folder.write(array.key(index), array.encode(slices))

    def _length(self, index: int) -> int:
        return min(self.chunk_rows, self.count - index * self.chunk_rows)


def _lasting(slices: Iterable[Array]) -> list[Array]:
    """A block's slices share their memory, so those that are kept are copied."""
    return [values.copy() for values in slices]


def _box(slices: list[Array]) -> Array:
    """Slice by slice, because scratch memory is kept and a chunk can have any size."""
    corners = []
    for centres in slices:
        axes = scratch("axes", centres.shape[::-1], centres.dtype)
        axes[...] = centres.T
        corners += [axes.min(axis=1), axes.max(axis=1)]
    return np.array([np.min(corners, axis=0), np.max(corners, axis=0)], "<f4")


def _in_order(edges: list[Edge]) -> list[Array]:
    return [part for edge in sorted(edges, key=lambda edge: edge.start) for part in edge.slices]
