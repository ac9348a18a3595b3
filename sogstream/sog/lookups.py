"""The decoders of the centres, rotations, scales, colours and opacities."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache
from itertools import cycle

import numpy as np

from sogstream.sog import rotations
from sogstream.sog.copying import STEP, Rows, as_indices, pick, scratch, take
from sogstream.sog.decoders import Decoder, Images, Tally
from sogstream.sog.tables import Array, positions


@cache
def _table_starts(columns: int, length: int) -> Array:
    """For `STEP` rows, because adding one short row to each would be slow."""
    return np.tile(length * np.arange(columns), (STEP, 1))


class Lookup(Decoder):
    """Each value is a code and a table."""

    @abstractmethod
    def coded(self, images: Images, rows: Rows) -> tuple[Array, Array]:
        """A column of codes for each value; and a table for each column, or one for all.

        The codes may be in scratch memory, so they are good only until the next call.
        """

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        codes, tables = self.coded(images, rows)
        out = out if self.shape else out[:, None]
        if out.strides[0] == out.itemsize:  # each column is contiguous
            for target, column, table in zip(out.T, codes.T, cycle(tables), strict=False):
                take(table, as_indices(column), target)
            return
        indices = as_indices(codes)
        if len(tables) > 1:
            indices += _table_starts(*tables.shape)[: len(indices)]
        take(tables.reshape(-1), indices, out)

    def component(self, images: Images, rows: Rows, index: int) -> Array:
        codes, tables = self.coded(images, rows)
        values = np.empty(len(rows), self.dtype)
        take(tables[index % len(tables)], as_indices(codes[:, index]), values)
        return values

    def tally(self, images: Images, rows: Rows) -> Iterator[Tally]:
        totals: list[Array] = []
        for start in range(0, len(rows), STEP):
            codes, tables = self.coded(images, rows[start : start + STEP])
            totals = totals or [np.zeros(tables.shape[1], np.intp) for _ in codes.T]
            for total, column in zip(totals, codes.T, strict=True):
                total += np.bincount(column, minlength=len(total))
        return zip(cycle(tables), totals, strict=False)


class Bytes(Lookup):
    """Channels of one image, from `first` on, each through its row of a table."""

    def __init__(self, image: Hashable, table: Array, first: int = 0) -> None:
        self._image, self._table, self._first = image, table, first
        self._distinct = table[:1] if table.tobytes() == table[0].tobytes() * len(table) else table
        self.shape = (len(table),) if len(table) > 1 else ()

    def coded(self, images: Images, rows: Rows) -> tuple[Array, Array]:
        channels = slice(self._first, self._first + len(self._table))
        return pick(images[self._image], rows)[:, channels], self._distinct

    def mapped(self, function: Callable[[Array], Array]) -> Bytes:
        """A function of these values is the same codes with another table."""
        with np.errstate(over="ignore"):
            return Bytes(self._image, function(self._table).astype(np.float32), self._first)


@lru_cache(maxsize=8)
def _positions(position_range: bytes) -> Array:
    return positions(np.frombuffer(position_range).reshape(2, 3))


class Means(Lookup):
    shape = (3,)

    def __init__(self, low: Hashable, high: Hashable, position_range: Array) -> None:
        self._low, self._high, self._range = low, high, position_range.tobytes()

    def coded(self, images: Images, rows: Rows) -> tuple[Array, Array]:
        codes = scratch("codes", (len(rows), 3), np.uint16)
        codes[...] = pick(images[self._high], rows)
        codes *= 256
        codes |= pick(images[self._low], rows)
        return codes, _positions(self._range)


class SmallestThree(Lookup):
    shape = (4,)

    def __init__(self, image: Hashable) -> None:
        self._image = image

    def coded(self, images: Images, rows: Rows) -> tuple[Array, Array]:
        codes = rotations.smallest_three_codes(pick(images[self._image], rows))
        return codes, rotations.smallest_three_table()[None]


class ExponentialMap(Decoder):
    shape = (4,)

    def __init__(self, image: Hashable) -> None:
        self._image = image

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        rotations.exponential_map(pick(images[self._image], rows), out)
