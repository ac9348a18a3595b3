"""Arithmetic from bytes to values that PLY, SPZ and .splat share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sogstream.model.arrays import Array, scratch
from sogstream.model.derived import SH0_TO_COLOUR

FRACTIONS = np.arange(256) / 255
BYTE_TO_OPACITY = FRACTIONS.astype(np.float32)
BYTE_TO_SH0 = ((FRACTIONS - 0.5) / SH0_TO_COLOUR).astype(np.float32)


class Columns:
    """Some numbers of each record, in a chosen order."""

    def __init__(self, columns: Sequence[tuple[np.dtype[Any], int]]) -> None:
        """Each column is a type and an offset."""
        self._columns, (self._dtype, _) = columns, columns[0]
        offsets, size = np.array([offset for _, offset in columns]), self._dtype.itemsize
        self._span = slice(int(offsets.min()), int(offsets.max()) + size)
        self._places, gaps = np.divmod(offsets - offsets.min(), size)
        self._is_uniform = not gaps.any() and all(dtype == self._dtype for dtype, _ in columns)
        self._is_run = self._is_uniform and bool((np.diff(self._places) == 1).all())

    @classmethod
    def named(cls, record: np.dtype[Any], names: Sequence[str]) -> "Columns":
        assert record.fields
        return cls([record.fields[name][:2] for name in names])

    @classmethod
    def run(cls, dtype: str, offset: int, count: int) -> "Columns":
        size = np.dtype(dtype).itemsize
        return cls([(np.dtype(dtype), offset + size * index) for index in range(count)])

    def __call__(self, out: Array, records: Array) -> None:
        """Copy the columns into `out`, which is contiguous."""
        out = out.reshape(len(out), -1)
        if not self._is_uniform or (out.shape[1] <= 4 and not self._is_run):
            for column, (dtype, offset) in zip(out.T, self._columns, strict=True):
                column[...] = records[:, offset : offset + dtype.itemsize].view(dtype)[:, 0]
        elif out.dtype != self._dtype:
            out[...] = self.stored(records)
        elif self._is_run:  # as one item a row, for NumPy would run a short loop for each
            item = f"V{out[0].nbytes}"
            out.view(item)[...] = records[:, self._span].view(item)
        else:
            skipped, gap = divmod(self._span.start, out.itemsize)
            if gap or records.shape[1] % out.itemsize:
                records, skipped = np.ascontiguousarray(records[:, self._span]), 0
            records.view(out.dtype).take(self._places + skipped, axis=1, out=out, mode="wrap")

    def stored(self, records: Array) -> Array:
        """Return (records, columns) in the first column's type, in scratch memory or as a view."""
        if self._is_run and self._span == slice(0, records.shape[1]):
            return records.view(self._dtype)
        values = scratch("stored", (len(records), len(self._columns)), self._dtype)
        self(values, records)
        return values


def look_up(table: Array, columns: Columns, out: Array, records: Array) -> None:
    """Give each of some byte columns its value in a table."""
    table.take(columns.stored(records).reshape(out.shape), out=out, mode="wrap")


def bits(words: Array, shift: int, width: int) -> Array:
    return np.asarray((words >> shift) & (2**width - 1))


def smallest_three(components: Array, order: Sequence[int], out: Array, words: Array) -> None:
    """Unit quaternions from the place of an omitted component, and three codes of `components`.

    `order` has the column of `out` for each place.
    """
    wide, flat, starts = words.astype(np.intp), out.reshape(-1), np.arange(0, out.size, 4)
    places = np.array([[*(other for other in order if other != place), place] for place in order]).T
    omitted, squares = wide >> 30, np.zeros(len(out))
    for place, shift in zip(places, (20, 10, 0, None), strict=True):
        if shift is None:
            values = np.sqrt(np.maximum(0, 1 - squares))
        else:
            values = components.take(bits(wide, shift, 10), mode="wrap")
            squares += values * values
        flat[starts + place.take(omitted, mode="wrap")] = values.astype(np.float32)
