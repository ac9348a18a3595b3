"""A Decoder turns rows of decoded buffers into a field's values.

Dask blocks, `read`, the writers and statistics all go through decoders, so a field's arithmetic
is written once. These decoders are general, and each format adds more.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sogstream.model.arrays import STEP, Array, Rows, narrowed, pick, take
from sogstream.model.buffers import Buffer
from sogstream.model.rows import Selection, as_array, ends, positions, unpacked

Buffers: TypeAlias = Mapping[Any, Array]  # by key
Tally: TypeAlias = tuple[Array, Array | None]  # values and their counts; None if each counts once


class Decoder(ABC):
    shape: tuple[int, ...] = ()  # of one splat's value
    dtype: str = "float32"
    needs: tuple[Buffer, ...] = ()  # a job loads these, and passes their arrays by key

    @abstractmethod
    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        """Write the values of at most `STEP` rows of the part into `out`."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave the buffers out: a task needs only their keys, and one may hold a whole array."""
        return {**self.__dict__, "needs": ()}

    def fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        """Write the values of these rows into `out`, which may be strided."""
        for start in range(0, len(rows), STEP):
            self._fill(out[start : start + STEP], buffers, rows[start : start + STEP])

    def evaluate(self, buffers: Buffers, rows: Rows) -> Array:
        out = np.empty((len(rows), *self.shape), self.dtype)
        self.fill(out, buffers, rows)
        return out

    def component(self, buffers: Buffers, rows: Rows, index: int) -> Array:
        """Return one column of at most `STEP` rows. A subclass may skip the other columns."""
        return self.evaluate(buffers, rows).reshape(len(rows), -1)[:, index]

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        """Yield each column's values and their counts, for statistics."""
        for column in self.evaluate(buffers, rows).reshape(len(rows), -1).T:
            yield column, None

    # A decoder that looks values up in a table overrides these, to work on the table instead.

    def elementwise(self, function: Callable[[Array], Array]) -> Decoder:
        """Apply a function to each number."""
        return Formula(function, (self,), self.shape, self.dtype)

    def mapped(self, function: Callable[[Array], Array], token: str) -> Decoder:
        """Apply a function that keeps the shape of each splat's value. `token` names it."""
        return Formula(function, (self,), self.shape, self.dtype)

    def transposed(self) -> Decoder:
        """Give (3, K) harmonics, as PLY has them, in place of (K, 3)."""
        return Formula(np.matrix_transpose, (self,), self.shape[::-1])

    def for_tally(self) -> Decoder:
        """Return a decoder that gives the same `tally` more cheaply, and need give nothing else."""
        return self


class Copy(Decoder):
    """Values that a buffer holds as they are."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], dtype: str) -> None:
        self.needs, self._key, self.shape, self.dtype = (buffer,), buffer.key, shape, dtype

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        values = np.asarray(buffers[self._key])
        if isinstance(rows, range) or values.dtype != out.dtype:
            out[...] = pick(values, rows)
        else:
            take(values, rows, out)

    def component(self, buffers: Buffers, rows: Rows, index: int) -> Array:
        return pick(buffers[self._key], rows).reshape(len(rows), -1)[:, index]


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

    def transposed(self) -> Decoder:
        return Constant(self.value, self.shape[::-1], self.dtype)


@dataclass
class Formula(Decoder):
    """A function of other decoders' values."""

    function: Callable[..., Array]
    operands: tuple[Decoder, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self.needs = tuple(buffer for operand in self.operands for buffer in operand.needs)

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            out[...] = self.function(
                *(operand.evaluate(buffers, rows) for operand in self.operands)
            )


class Rebanded(Decoder):
    """The first `kept` coefficients of some harmonics, padded with zeros to `width`."""

    def __init__(self, harmonics: Decoder, kept: int, width: int, *, planar: bool = False) -> None:
        self._harmonics, self._kept, self._width, self._planar = harmonics, kept, width, planar
        self.needs = harmonics.needs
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

    def transposed(self) -> Decoder:
        return Rebanded(self._harmonics.transposed(), self._kept, self._width, planar=True)

    def for_tally(self) -> Decoder:
        return Rebanded(self._harmonics.for_tally(), self._kept, self._width)


class Segment(NamedTuple):
    rows: Selection  # the rows that this segment covers
    decoder: Decoder
    inner: Selection  # the same rows, numbered as `decoder` numbers them


class Joined(Decoder):
    """Several decoders, each for one segment of the rows. Segments must not interleave."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = sorted(segments, key=lambda segment: ends(segment.rows))
        self._firsts = np.array([ends(segment.rows)[0] for segment in self._segments])
        self.shape, self.dtype = segments[0].decoder.shape, segments[0].decoder.dtype
        self.needs = tuple(buffer for segment in segments for buffer in segment.decoder.needs)

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        for segment, places in self._shares(rows):
            covered = rows if places is None else narrowed(rows, places)
            inner = _at(unpacked(segment.inner), positions(segment.rows, covered))
            if places is None:
                segment.decoder.fill(out, buffers, inner)
            else:
                out[places] = segment.decoder.evaluate(buffers, inner)

    def _shares(self, rows: Rows) -> Iterator[tuple[Segment, Array | None]]:
        """Yield each segment with the places of its rows in `rows`, or None if it has all."""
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
