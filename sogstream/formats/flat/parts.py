"""A flat file's description, and the parts and decoders that follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sogstream.formats.flat.contents import ByteRange, Contents, ScatteredRecords
from sogstream.model.arrays import Array, Rows, pick, scratch
from sogstream.model.boxes import UNKNOWN, Box, as_box
from sogstream.model.buffers import Key
from sogstream.model.decoders import Buffers, Decoder
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.parts import Part
from sogstream.model.places import NOWHERE, Place
from sogstream.model.rows import Selection, as_array, ends, unpacked

_STEP_BYTES = 2**21  # of values at a time: more would leave the cache, fewer fight for the GIL
# One more request costs as much as reading so many splats: from a disk, and from a server.
_SPLATS_PER_REQUEST = {False: 512, True: 4096}


class Records(NamedTuple):
    """An array of records of one width."""

    offset: int  # in the file's contents, or in `buffer`
    width: int
    splats_each: int = 1
    buffer: ByteRange | None = None  # for an array that cannot be read a few records at a time


class Recipe(NamedTuple):
    """How to decode one field."""

    # Gets contiguous memory for the values, and each array's records as (splats, width) bytes.
    # Records that splats share come once for each run of splats, followed by the runs' lengths.
    unpack: Callable[..., object]
    arrays: tuple[Records, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    unpack_transposed: Callable[..., object] | None = None  # where that is less work


class _Window(NamedTuple):
    """Where a decoder finds the records of an array."""

    key: Key
    place: slice  # of the records, in the buffer
    first: int  # the number of the first record
    width: int
    splats_each: int
    only: Array | None  # the numbers of all the records, if they are scattered

    def records(self, buffers: Buffers, splats: Rows) -> list[Array]:
        array = buffers[self.key][self.place].reshape(-1, self.width)
        if self.splats_each > 1:
            shared, lengths = _runs(splats, self.splats_each)
            return [pick(array, shared - self.first), lengths]
        if self.only is not None:
            return [pick(array, self.only.searchsorted(as_array(splats)))]
        return [pick(array, _shifted(splats, -self.first))]


def _runs(splats: Rows, each: int) -> tuple[Array, Array]:
    """Return the record that each run of the splats shares, and the lengths of the runs."""
    if isinstance(splats, range) and splats.step == 1:
        shared = np.arange(splats[0] // each, splats[-1] // each + 2)
        return shared[:-1], np.diff((shared * each).clip(splats.start, splats.stop))
    shared = as_array(splats) // each
    firsts = np.flatnonzero(np.concatenate([[True], shared[1:] != shared[:-1]]))
    return shared[firsts], np.diff(firsts, append=len(shared))


class Unpacker(Decoder):
    """Follows a recipe for some splats of a file: a run, or an ascending list of a few."""

    needs: tuple[ByteRange, ...] = ()

    def __init__(self, contents: Contents, recipe: Recipe, splats: Rows, first: int) -> None:
        """`first` is the splat from which the decoder's rows count."""
        self.shape, self.dtype, self._first = recipe.shape, recipe.dtype, first
        self._unpack, self._unpack_transposed = recipe.unpack, recipe.unpack_transposed
        self._windows = []
        for offset, width, each, buffer in recipe.arrays:
            start, stop = int(splats[0]) // each, int(splats[-1]) // each + 1
            span = range(offset + start * width, offset + stop * width)
            place, only = slice(None), None
            if buffer or contents.is_gzip:
                buffer = buffer or ByteRange(contents, range(contents.size))
                place = slice(span.start, span.stop)
            elif isinstance(splats, range) or each > 1:
                buffer = ByteRange(contents, span)
            else:
                buffer, only = ScatteredRecords(contents, offset + splats * width, width), splats
            self.needs += (buffer,)
            self._windows.append(_Window(buffer.key, place, start, width, each, only))

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        step = _STEP_BYTES // (out.itemsize * math.prod(self.shape))
        for start in range(0, len(rows), step):
            splats = _shifted(rows[start : start + step], self._first)
            values = out[start : start + step]
            records = [
                array for window in self._windows for array in window.records(buffers, splats)
            ]
            is_direct = values.flags.c_contiguous
            target = values if is_direct else scratch("unpacked", values.shape, values.dtype)
            with np.errstate(all="ignore"):  # a file may hold any value
                self._unpack(target, *records)
            if not is_direct:
                values[...] = target

    def transposed(self) -> Decoder:
        if self._unpack_transposed is None:
            return super().transposed()
        other = object.__new__(Unpacker)  # `copy` would drop `needs`, as pickling does
        vars(other).update(vars(self), shape=self.shape[::-1])
        other._unpack, other._unpack_transposed = self._unpack_transposed, self._unpack
        return other


def _shifted(rows: Rows, by: int) -> Rows:
    if isinstance(rows, range):
        return range(rows.start + by, rows.stop + by, rows.step)
    return rows + np.intp(by)


@dataclass(frozen=True)
class FlatFile:
    format: str
    contents: Contents
    count: int
    recipes: Mapping[str, Recipe]
    unlisted: Sequence[str] = ()  # fields that can be asked for, but are not in `fields`
    model: str = "default"
    generator: str | None = None
    comments: tuple[str, ...] = ()
    extras: Any = None
    place: Place = NOWHERE
    scenes: int = 1  # that were joined into the file
    notes: Sequence[str] = ()  # for `validate`
    is_text: bool = False  # so its size does not tell whether it is whole
    boxes: Recipe | None = None  # the corners of a box around each run of centres
    has_double_centres: bool = False
    largest_opacity: float = 1

    @cached_property
    def sh_bands(self) -> int:
        return COEFFICIENTS.index(self.recipes["shN"].shape[0]) if "shN" in self.recipes else 0

    @cached_property
    def is_read_by_ranges(self) -> bool:
        arrays = (array for recipe in self.recipes.values() for array in recipe.arrays)
        return not self.contents.is_gzip and not any(array.buffer for array in arrays)

    @cached_property
    def corners(self) -> Array:
        """The least and the greatest corner of every box, (boxes, 2, 3)."""
        assert self.boxes
        return self.values(self.boxes, [range(0, self.count, self.boxes.arrays[0].splats_each)])

    def values(self, recipe: Recipe, runs: Sequence[range]) -> Array:
        """Follow a recipe now, without a job, for a few runs of splats."""
        decoders = [Unpacker(self.contents, recipe, run, 0) for run in runs]
        needs = {buffer.key: buffer for decoder in decoders for buffer in decoder.needs}
        buffers = {key: buffer.decode(buffer.fetch()) for key, buffer in needs.items()}
        return np.concatenate(
            [decoder.evaluate(buffers, run) for decoder, run in zip(decoders, runs, strict=True)]
        )


class FlatPart(Part):
    """Consecutive splats of a file."""

    def __init__(self, file: FlatFile, splats: range) -> None:
        self._file, self._first, contents = file, splats.start, file.contents
        self.name, self.location = contents.name, contents.file.location
        self.count, self.sh_bands = len(splats), file.sh_bands
        self.fingerprint = f"{contents.fingerprint}-{splats.start}"
        self.token = f"{contents.token}-{splats.start}"

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        if (recipe := self._file.recipes.get(name)) is None:
            return None
        splats = _shifted(self._to_fetch(rows), self._first)
        return Unpacker(self._file.contents, recipe, splats, self._first)

    def _to_fetch(self, rows: Selection) -> Rows:
        least, greatest = ends(rows)
        span = range(least, greatest + 1)
        if len(rows) == len(span):
            return span
        if len(rows) * _SPLATS_PER_REQUEST[self._file.contents.file.location.remote] <= len(span):
            return np.sort(as_array(unpacked(rows)))
        # Shuffled batches differ a little in their spans, but can share a whole part in the cache.
        return range(self.count) if 8 * len(span) > 7 * self.count else span

    @property
    def largest_opacity(self) -> float:
        return self._file.largest_opacity

    @property
    def bounds(self) -> Box:
        if self._file.boxes is None or not self._file.is_read_by_ranges:
            return UNKNOWN
        each = self._file.boxes.arrays[0].splats_each
        own = self._file.corners[self._first // each : -(-(self._first + self.count) // each)]
        corners = np.array([own.min(axis=(0, 1)), own.max(axis=(0, 1))])
        return as_box(corners) if np.isfinite(corners).all() else UNKNOWN
