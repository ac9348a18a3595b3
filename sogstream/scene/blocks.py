"""A Block is what a task works on: some rows of one piece, with their decoders and images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sogstream.sog.copying import Rows, narrowed, scratch
from sogstream.sog.decoders import Decoder, Images, Tally
from sogstream.sog.tables import Array

_SLICE_BYTES = 2**20


class Block(NamedTuple):
    start: int  # in the scene
    rows: Rows  # of the part
    decoders: dict[str, Decoder]
    images: Images

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    def split(self, size: int, *, aligned: bool = False) -> Iterator[Block]:
        """Smaller blocks. `aligned` ones end where the scene's row is a multiple of `size`."""
        for offset in range(-(self.start % size) if aligned else 0, len(self.rows), size):
            first = max(0, offset)
            yield self._replace(start=self.start + first, rows=self.rows[first : offset + size])

    def only(self, indices: Array) -> Block:
        """Some of its rows. `start` stays the whole block's."""
        return self._replace(rows=narrowed(self.rows, indices))

    def fill(self, name: str, out: Array) -> None:
        self.decoders[name].fill(out, self.images, self.rows)

    def values(self, name: str) -> Array:
        return self.decoders[name].evaluate(self.images, self.rows)

    def component(self, name: str, index: int) -> Array:
        return self.decoders[name].component(self.images, self.rows, index)

    def tally(self, name: str) -> Iterator[Tally]:
        return self.decoders[name].tally(self.images, self.rows)

    def columns(self, name: str) -> Array:
        """The values with a contiguous row for each column."""
        decoder = self.decoders[name]
        out = np.empty((math.prod(decoder.shape), len(self.rows)), decoder.dtype)
        self.fill(name, out.T.reshape(len(self.rows), *decoder.shape, copy=False))
        return out

    def slices(self, name: str) -> Iterator[Array]:
        """The values, a megabyte at a time in scratch memory: each is good until the next."""
        decoder = self.decoders[name]
        row_bytes = np.dtype(decoder.dtype).itemsize * math.prod(decoder.shape)
        for block in self.split(-(-_SLICE_BYTES // row_bytes)):
            out = scratch("slice", (len(block.rows), *decoder.shape), decoder.dtype)
            block.fill(name, out)
            yield out


def split(blocks: Iterator[Block], size: int, *, aligned: bool = False) -> Iterator[Block]:
    return (small for block in blocks for small in block.split(size, aligned=aligned))
