"""A Decoder turns rows of decoded buffers into a field's values.

Dask blocks, `read`, the writers and statistics all go through decoders, so a field's arithmetic
is written once. These are the general ones; each format adds its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sogstream.model.arrays import STEP, Array, Rows, narrowed, pick, take
from sogstream.model.rows import Selection, as_array, ends, positions, unpacked

Buffers: TypeAlias = Mapping[Any, Array]  # by key
Tally: TypeAlias = tuple[Array, Array | None]  # values, and how often each occurs if not once


class Decoder(ABC):
    shape: tuple[int, ...] = ()  # of one splat's value
    dtype: str = "float32"

    @abstractmethod
    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None: ...

    def fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        """Write the values of these rows into `out`, which may be strided."""
        for start in range(0, len(rows), STEP):
            self._fill(out[start : start + STEP], buffers, rows[start : start + STEP])

    def evaluate(self, buffers: Buffers, rows: Rows) -> Array:
        out = np.empty((len(rows), *self.shape), self.dtype)
        self.fill(out, buffers, rows)
        return out

    def component(self, buffers: Buffers, rows: Rows, index: int) -> Array:
        """One column of at most `STEP` rows, without the others where that is quicker."""
        return self.evaluate(buffers, rows).reshape(len(rows), -1)[:, index]

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        """Each column's values, for statistics."""
        for column in self.evaluate(buffers, rows).reshape(len(rows), -1).T:
            yield column, None


@dataclass
class Copy(Decoder):
    """Values that are held as they are."""

    buffer: Hashable
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values = np.asarray(buffers[self.buffer])
        if isinstance(rows, range) or values.dtype != out.dtype:
            out[...] = pick(values, rows)
        else:
            take(values, rows, out)

    def component(self, buffers: Buffers, rows: Rows, index: int) -> Array:
        return pick(buffers[self.buffer], rows).reshape(len(rows), -1)[:, index]


@dataclass
class Constant(Decoder):
    value: int
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        out[...] = self.value

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        for _ in np.ndindex(self.shape):
            yield np.array([self.value], self.dtype), np.array([len(rows)])


@dataclass
class Formula(Decoder):
    """A function of other decoders' values."""

    function: Callable[..., Array]
    operands: tuple[Decoder, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            out[...] = self.function(*(one.evaluate(buffers, rows) for one in self.operands))


class Rebanded(Decoder):
    """The first `kept` coefficients of some harmonics, padded with zeros to `width`."""

    def __init__(self, harmonics: Decoder, kept: int, width: int, *, planar: bool) -> None:
        self._harmonics, self._kept, self._planar = harmonics, kept, planar
        self.shape = (3, width) if planar else (width, 3)

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values = self._harmonics.evaluate(buffers, rows)
        if self._planar:
            out, values = out.swapaxes(1, 2), values.swapaxes(1, 2)
        out[:, : self._kept] = values[:, : self._kept]
        out[:, self._kept :] = 0

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        yield from islice(self._harmonics.tally(buffers, rows), 3 * self._kept)
        yield from Constant(0, (self.shape[0] - self._kept, 3), self.dtype).tally(buffers, rows)


class Segment(NamedTuple):
    rows: Selection  # those that it gives
    decoder: Decoder
    inner: Selection  # the same rows, as its decoder counts them


class Joined(Decoder):
    """No segment has a row between two rows of another."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = sorted(segments, key=lambda segment: ends(segment.rows))
        self._firsts = np.array([ends(segment.rows)[0] for segment in self._segments])
        self.shape, self.dtype = segments[0].decoder.shape, segments[0].decoder.dtype

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        for segment, places in self._shares(rows):
            own = rows if places is None else narrowed(rows, places)
            inner = _at(unpacked(segment.inner), positions(segment.rows, own))
            if places is None:
                segment.decoder.fill(out, buffers, inner)
            else:
                out[places] = segment.decoder.evaluate(buffers, inner)

    def _shares(self, rows: Rows) -> Iterator[tuple[Segment, Array | None]]:
        """Each segment that has some of the rows, with their places; None if it has them all."""
        extremes = ends(rows) if isinstance(rows, range) else (rows.min(), rows.max())
        first, last = self._firsts.searchsorted(extremes, "right") - 1
        if first == last:
            yield self._segments[first], None
            return
        owners = self._firsts.searchsorted(as_array(rows), "right") - 1
        order = owners.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            yield self._segments[owners[places[0]]], places


def _at(rows: Rows, places: Rows) -> Rows:
    if isinstance(places, range) and places.step > 0:
        return rows[places.start : places.stop : places.step]
    return narrowed(rows, as_array(places))
