"""A choice of a part's rows: a range, or picked ones in ascending or descending order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from sogstream.fingerprints import fingerprint
from sogstream.model.arrays import Array, Rows


class Picked:
    """Rows that are no range. They are held as a bit mask, or as a list if that is smaller."""

    def __init__(self, rows: Array) -> None:
        self.first, self.last, self._count = int(rows[0]), int(rows[-1]), len(rows)
        least, span = min(self.first, self.last), abs(self.last - self.first) + 1
        if 32 * len(rows) < span:  # a listed row takes 32 bits, and a masked row one
            self._data: Array = rows.astype(np.uint32)
        else:
            mask = np.zeros(span, bool)
            mask[rows - least] = True
            self._data = np.packbits(mask)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.first, self.last, self._count, self._data.tobytes())

    def unpack(self) -> Array:
        if self._data.dtype != np.uint8:
            return self._data.astype(np.intp)
        rows = np.flatnonzero(np.unpackbits(self._data).view(bool))
        rows += min(self.first, self.last)
        return rows if self.first <= self.last else rows[::-1]


Selection: TypeAlias = range | Picked


def packed(rows: Rows) -> Selection:
    if isinstance(rows, range):
        return rows if len(rows) != 1 else range(rows[0], rows[0] + 1)  # a step may overflow
    if not len(rows):
        return range(0)
    first, last = int(rows[0]), int(rows[-1])
    return range(first, last + 1) if last - first + 1 == len(rows) else Picked(rows)


def unpacked(rows: Selection) -> Rows:
    return rows if isinstance(rows, range) else rows.unpack()


def as_array(rows: Rows) -> Array:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def ends(rows: Selection) -> tuple[int, int]:
    """Return the least and the greatest row."""
    first, last = (rows[0], rows[-1]) if isinstance(rows, range) else (rows.first, rows.last)
    return min(first, last), max(first, last)


def cut(rows: Selection, stops: Sequence[int]) -> list[Selection]:
    """Cut the rows into consecutive runs, which end at the positions `stops`."""
    if list(stops) == [len(rows)]:
        return [rows]
    whole = unpacked(rows)
    return [packed(whole[start:stop]) for start, stop in zip([0, *stops], stops, strict=False)]


def positions(among: Selection, rows: Rows) -> Rows:
    """Return the position of each of `rows` in `among`, which must include them all."""
    if isinstance(among, range):
        if isinstance(rows, range) and among.step == 1:
            return range(rows.start - among.start, rows.stop - among.start, rows.step)
        return (as_array(rows).astype(np.intp) - among.start) // among.step
    if among.first <= among.last:
        return among.unpack().searchsorted(as_array(rows))
    return len(among) - 1 - among.unpack()[::-1].searchsorted(as_array(rows))
