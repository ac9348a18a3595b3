"""A Block is what a task works on: some rows of one part, with their decoders and buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sogstream.engine.loading import Loader
from sogstream.io.background import check_cancelled
from sogstream.model.arrays import Array, Rows, narrowed, scratch
from sogstream.model.buffers import Buffer, Key
from sogstream.model.decoders import Buffers, Decoder, Tally
from sogstream.model.parts import MakeDecoder, Piece
from sogstream.model.rows import Selection, unpacked

_SLICE_BYTES = 2**20


class Block(NamedTuple):
    start: int  # the block's first row, counted in the scene
    rows: Rows  # counted in the part
    decoders: dict[str, Decoder]
    buffers: Buffers

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    def split(self, size: int, *, aligned: bool = False) -> Iterator[Block]:
        """Smaller blocks. `aligned` ones end where the scene's row is a multiple of `size`."""
        for offset in range(-(self.start % size) if aligned else 0, len(self.rows), size):
            first = max(0, offset)
            yield self._replace(start=self.start + first, rows=self.rows[first : offset + size])

    def only(self, indices: Array) -> Block:
        """Return a block of only some of the rows. Its `start` is still the whole block's."""
        return self._replace(rows=narrowed(self.rows, indices))

    def fill(self, name: str, out: Array) -> None:
        self.decoders[name].fill(out, self.buffers, self.rows)

    def values(self, name: str) -> Array:
        return self.decoders[name].evaluate(self.buffers, self.rows)

    def component(self, name: str, index: int) -> Array:
        return self.decoders[name].component(self.buffers, self.rows, index)

    def tally(self, name: str) -> Iterator[Tally]:
        return self.decoders[name].tally(self.buffers, self.rows)

    def columns(self, name: str) -> Array:
        """Return a field's values as (columns, rows), so that each column is contiguous."""
        decoder = self.decoders[name]
        out = np.empty((math.prod(decoder.shape), len(self.rows)), decoder.dtype)
        self.fill(name, out.T.reshape(len(self.rows), *decoder.shape, copy=False))
        return out

    def slices(self, name: str) -> Iterator[Array]:
        """Yield a field's values, a megabyte at a time. Each slice overwrites the one before."""
        decoder = self.decoders[name]
        row_bytes = np.dtype(decoder.dtype).itemsize * max(1, math.prod(decoder.shape))
        for block in self.split(math.ceil(_SLICE_BYTES / row_bytes)):
            out = scratch("slice", (len(block.rows), *decoder.shape), decoder.dtype)
            block.fill(name, out)
            yield out


def split(blocks: Iterator[Block], size: int, *, aligned: bool = False) -> Iterator[Block]:
    return (small for block in blocks for small in block.split(size, aligned=aligned))


class Plan(NamedTuple):
    """A block before its buffers are loaded."""

    start: int
    rows: Selection
    decoders: dict[str, Decoder]
    needs: dict[str, list[Key]]  # the buffers of each field

    @classmethod
    def of(cls, start: int, piece: Piece, decoders: Mapping[str, MakeDecoder]) -> Plan:
        made = {name: make(piece) for name, make in decoders.items()}
        needs = {name: [buffer.key for buffer in decoder.needs] for name, decoder in made.items()}
        return cls(start, piece.rows, made, needs)

    @property
    def keys(self) -> dict[Key, None]:
        return dict.fromkeys(key for keys in self.needs.values() for key in keys)

    def only(self, names: Sequence[str]) -> Plan:
        return self._replace(
            decoders={name: self.decoders[name] for name in names},
            needs={name: self.needs[name] for name in names},
        )


def field_groups(plans: list[Plan]) -> list[tuple[str, ...]]:
    """Return the smallest groups of the fields such that no buffer serves two groups."""
    groups: list[tuple[tuple[str, ...], set[Key]]] = []
    for name in plans[0].decoders:
        names: tuple[str, ...] = (name,)
        buffers = {key for plan in plans for key in plan.needs[name]}
        for group in [group for group in groups if group[1] & buffers]:
            groups.remove(group)
            names, buffers = group[0] + names, group[1] | buffers
        groups.append((names, buffers))
    return [names for names, _ in groups]


def blocks_of(
    plans: list[Plan], buffers: dict[Key, Array], unshared: dict[Key, Buffer], loader: Loader
) -> Iterator[Block]:
    """Yield a task's blocks. Load each `unshared` buffer when needed, and free it after use."""
    last_use = {key: plan.start for plan in plans for key in plan.keys}
    for plan in plans:
        check_cancelled()
        buffers.update({key: loader.load(unshared[key]) for key in plan.keys if key not in buffers})
        yield Block(plan.start, unpacked(plan.rows), plan.decoders, buffers)
        buffers = {key: array for key, array in buffers.items() if last_use[key] > plan.start}
