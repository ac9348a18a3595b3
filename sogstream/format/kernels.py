"""Kernels turn rows of decoded images into a field's values.

Dask blocks, `read`, the writers, statistics and both kinds of store all go through them,
so a field's arithmetic stands once. A kernel is small and pickles; the images come by role.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from typing import TypeAlias

import numpy as np

from sogstream.format import palette, rotations
from sogstream.format.blind import BlindField
from sogstream.format.images import copy_channels
from sogstream.format.scratch import STEP, scratch
from sogstream.format.tables import COEFFICIENTS, HARMONICS, Array, Tables

Rows: TypeAlias = range | Array
Arrays: TypeAlias = Mapping[str, Array]
Tally: TypeAlias = tuple[Array, Array | None]  # values, and how often each occurs if not once


def pick(array: Array, rows: Rows) -> Array:
    """These rows, contiguous; a view where that is possible."""
    if not isinstance(rows, range):
        return array.take(rows, axis=0)
    return np.ascontiguousarray(
        array[rows.start : rows.stop if rows.stop >= 0 else None : rows.step]
    )


def as_items(rows: Array) -> Array:
    """Contiguous rows as one item each. To copy them, NumPy would run a short loop for each."""
    flat = rows.reshape(len(rows), -1, copy=False)
    return flat.view(f"V{flat[0].nbytes}")


def _take(table: Array, codes: Array, out: Array) -> None:
    """`take` copies its `out` back and forth if that is strided, or if the mode is "raise"."""
    if out.flags.c_contiguous:
        table.take(codes, axis=0, out=out, mode="wrap")
        return
    values = table.take(codes, axis=0, out=scratch("values", out.shape, out.dtype), mode="wrap")
    out[...] = values


def _indices(codes: Array) -> Array:
    """The codes as `take` wants them."""
    indices = scratch("codes", codes.shape, np.intp)
    if codes.ndim > 1 and not codes.flags.c_contiguous:
        return copy_channels(codes, indices)
    indices[...] = codes
    return indices


@cache
def _table_starts(columns: int, length: int) -> Array:
    """For `STEP` rows, because adding one short row to each would be slow."""
    return np.tile(length * np.arange(columns), (STEP, 1))


class Kernel(ABC):
    shape: tuple[int, ...] = ()  # of one splat's value
    dtype: str = "float32"

    @abstractmethod
    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None: ...

    def fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        """Write the values of these rows into `out`, which may be strided."""
        for start in range(0, len(rows), STEP):
            self._fill(out[start : start + STEP], arrays, rows[start : start + STEP])

    def evaluate(self, arrays: Arrays, rows: Rows) -> Array:
        out = np.empty((len(rows), *self.shape), self.dtype)
        self.fill(out, arrays, rows)
        return out

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        """Each column's values, for statistics."""
        for column in self.evaluate(arrays, rows).reshape(len(rows), -1).T:
            yield column, None


class Lookup(Kernel):
    """Each value is a code and a table."""

    @abstractmethod
    def coded(self, arrays: Arrays, rows: Rows) -> tuple[Array, Array]:
        """A column of codes for each value; and a table for each column, or one for all."""

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        codes, tables = self.coded(arrays, rows)
        out = out if self.shape else out[:, None]
        if out.flags.f_contiguous or out.strides[0] == out.itemsize:
            for target, column, table in zip(out.T, codes.T, cycle(tables), strict=False):
                _take(table, _indices(column), target)
            return
        indices = _indices(codes)
        if len(tables) > 1:
            indices += _table_starts(*tables.shape)[: len(indices)]
        _take(tables.reshape(-1), indices, out)

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        totals: list[Array] = []
        for start in range(0, len(rows), STEP):
            codes, tables = self.coded(arrays, rows[start : start + STEP])
            totals = totals or [np.zeros(tables.shape[1], np.intp) for _ in codes.T]
            for total, column in zip(totals, codes.T, strict=True):
                total += np.bincount(column, minlength=len(total))
        return zip(cycle(tables), totals, strict=False)


class Bytes(Lookup):
    """Channels of one image, from `first` on, each through its row of a table."""

    def __init__(self, role: str, table: Array, first: int = 0) -> None:
        self._role, self._table, self._first = role, table, first
        self._distinct = table[:1] if table.tobytes() == table[0].tobytes() * len(table) else table
        self.shape = (len(table),) if len(table) > 1 else ()

    def coded(self, arrays: Arrays, rows: Rows) -> tuple[Array, Array]:
        channels = slice(self._first, self._first + len(self._table))
        return pick(arrays[self._role], rows)[:, channels], self._distinct

    def mapped(self, function: Callable[[Array], Array]) -> Bytes:
        """A function of these values is the same codes with another table."""
        with np.errstate(over="ignore"):
            return Bytes(self._role, function(self._table).astype(np.float32), self._first)


class Means(Lookup):
    shape = (3,)

    def coded(self, arrays: Arrays, rows: Rows) -> tuple[Array, Array]:
        codes = scratch("words", (len(rows), 3), np.uint16)
        codes[...] = pick(arrays["means_high"], rows)
        codes *= 256
        codes |= pick(arrays["means_low"], rows)
        return codes, arrays["positions"]


class SmallestThree(Lookup):
    shape = (4,)

    def coded(self, arrays: Arrays, rows: Rows) -> tuple[Array, Array]:
        codes = rotations.smallest_three_codes(pick(arrays["quats"], rows))
        return codes, rotations.smallest_three_table()[None]


class ExponentialMap(Kernel):
    shape = (4,)

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        rotations.exponential_map(pick(arrays["quats"], rows), out)


class Harmonics(Kernel):
    """Whole palette entries, by label. `planar` ones are (3, K), as PLY has them."""

    def __init__(self, tables: Tables, *, planar: bool = False) -> None:
        self._tables = tables
        self.shape = (COEFFICIENTS[tables.sh_bands], 3)[:: -1 if planar else 1]

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        values = arrays["palette"]
        entries = palette.palette_rows(pick(arrays["labels"], rows), self._tables, len(values) - 2)
        step = STEP if out.flags.c_contiguous else STEP // 8  # these rows are wide
        for start in range(0, len(out), step):
            _take(values, entries[start : start + step], out[start : start + step])


class HarmonicCounts(Harmonics):
    """Only tallies: it counts the centroids' codes, so its recipe has no palette of floats."""

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        codes = arrays["centroids"]
        entries = palette.palette_rows(pick(arrays["labels"], rows), self._tables, len(codes))
        uses = np.bincount(entries, minlength=len(codes) + 2)
        weights = uses[:-2].astype(np.float64)
        values = np.append(self._tables.by_byte[HARMONICS], np.float32(0))
        for column in codes.reshape(len(codes), -1).T:
            counts = np.bincount(column, weights, minlength=257).astype(np.int64)
            counts[[0, -1]] += uses[-2:]
            yield values, counts


class Blind(Kernel):
    def __init__(self, field: BlindField) -> None:
        self._field, self.dtype = field, field.dtype

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        out[...] = self._field.decode(pick(arrays[self._field.role], rows).view("<u4")[:, 0])


class Channels(Kernel):
    """An image's own bytes: its first channels."""

    dtype = "uint8"

    def __init__(self, role: str, width: int) -> None:
        self._role, self.shape = role, (width,)

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        texels = pick(arrays[self._role], rows)
        if texels.shape == out.shape:
            out[...] = texels
        else:
            copy_channels(texels, out)


class Entries(Kernel):
    """A whole palette as one row: its first coefficients, padded with zeros to `shape`."""

    dtype = "uint8"

    def __init__(self, kept: int, shape: tuple[int, ...]) -> None:
        self._kept, self.shape = kept, shape

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        codes = arrays["centroids"]
        out[...] = 0
        out[:, : len(codes), : self._kept] = codes[:, : self._kept]


@dataclass
class Copy(Kernel):
    """Values that are stored as they are."""

    role: str
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        if isinstance(rows, range):
            out[...] = pick(arrays[self.role], rows)
        else:
            _take(arrays[self.role], rows, out)


@dataclass
class Constant(Kernel):
    value: int
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        out[...] = self.value

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        for _ in np.ndindex(self.shape):
            yield np.array([self.value], self.dtype), np.array([len(rows)])


@dataclass
class Formula(Kernel):
    """A function of other kernels' values."""

    function: Callable[..., Array]
    operands: tuple[Kernel, ...]
    shape: tuple[int, ...]

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        with np.errstate(over="ignore"):
            out[...] = self.function(*(kernel.evaluate(arrays, rows) for kernel in self.operands))


class Rebanded(Kernel):
    """The first `kept` coefficients of some harmonics, padded with zeros to `width`."""

    def __init__(self, harmonics: Kernel, kept: int, width: int, *, planar: bool) -> None:
        self._harmonics, self._kept, self._planar = harmonics, kept, planar
        self.shape = (3, width) if planar else (width, 3)

    def _fill(self, out: Array, arrays: Arrays, rows: Rows) -> None:
        values = self._harmonics.evaluate(arrays, rows)
        if self._planar:
            out, values = out.swapaxes(1, 2), values.swapaxes(1, 2)
        out[:, : self._kept] = values[:, : self._kept]
        out[:, self._kept :] = 0

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        yield from islice(self._harmonics.tally(arrays, rows), 3 * self._kept)
        yield from Constant(0, (self.shape[0] - self._kept, 3), self.dtype).tally(arrays, rows)
