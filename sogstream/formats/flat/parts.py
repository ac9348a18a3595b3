"""A flat file's description, and the parts and decoders that follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sogstream.formats.flat.contents import ByteRange, Contents
from sogstream.model.arrays import Array, Rows, pick, scratch
from sogstream.model.boxes import UNKNOWN, Box, as_box
from sogstream.model.decoders import Buffers, Decoder
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.parts import Part
from sogstream.model.rows import Selection, as_array, ends

_STEP_BYTES = 2**19  # of values at a time, so that temporaries stay in the processor's cache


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


class Unpacker(Decoder):
    """Follows a recipe for the splats of a file that `span` covers. Rows count from `first`."""

    needs: tuple[ByteRange, ...] = ()

    def __init__(self, contents: Contents, recipe: Recipe, first: int, span: range) -> None:
        self.shape, self.dtype, self._first = recipe.shape, recipe.dtype, first
        self._unpack, self._unpack_transposed = recipe.unpack, recipe.unpack_transposed
        self._windows = []
        for array in recipe.arrays:
            start, stop = span.start // array.splats_each, -(-span.stop // array.splats_each)
            wanted = range(array.offset + start * array.width, array.offset + stop * array.width)
            if buffer := array.buffer or (contents.is_gzip and whole(contents)):
                place = slice(wanted.start, wanted.stop)
            else:
                buffer, place = ByteRange(contents, wanted), slice(None)
            self.needs += (buffer,)
            self._windows.append((buffer.key, place, start, array.width, array.splats_each))

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        step = _STEP_BYTES // (out.itemsize * math.prod(self.shape))
        for start in range(0, len(rows), step):
            some, values = rows[start : start + step], out[start : start + step]
            is_direct = values.flags.c_contiguous
            target = values if is_direct else scratch("unpacked", values.shape, values.dtype)
            with np.errstate(all="ignore"):  # a file may hold any value
                self._unpack(target, *self._records(buffers, some))
            if not is_direct:
                values[...] = target

    def _records(self, buffers: Buffers, rows: Rows) -> list[Array]:
        records = []
        for key, place, start, width, splats_each in self._windows:
            shift = self._first - start * splats_each
            array = buffers[key][place].reshape(-1, width)
            if isinstance(rows, range):
                own: Rows = range(rows.start + shift, rows.stop + shift, rows.step)
            else:
                own = rows + np.intp(shift)
            if splats_each == 1:
                records.append(pick(array, own))
            else:
                shared = as_array(own) // splats_each
                firsts = np.flatnonzero(np.concatenate([[True], shared[1:] != shared[:-1]]))
                records += pick(array, shared[firsts]), np.diff(firsts, append=len(shared))
        return records

    def transposed(self) -> Decoder:
        if self._unpack_transposed is None:
            return super().transposed()
        other = object.__new__(Unpacker)  # `copy` would drop `needs`, as pickling does
        vars(other).update(vars(self), shape=self.shape[::-1])
        other._unpack, other._unpack_transposed = self._unpack_transposed, self._unpack
        return other


def whole(contents: Contents) -> ByteRange:
    return ByteRange(contents, range(contents.size))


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
    scenes: int = 1  # that were joined into the file
    notes: Sequence[str] = ()  # for `validate`
    is_text: bool = False  # so its size does not tell whether it is whole
    boxes: Recipe | None = None  # the corners of a box around each run of centres

    @cached_property
    def sh_bands(self) -> int:
        return COEFFICIENTS.index(self.recipes["shN"].shape[0]) if "shN" in self.recipes else 0

    @cached_property
    def is_read_by_ranges(self) -> bool:
        arrays = (array for recipe in self.recipes.values() for array in recipe.arrays)
        return not self.contents.is_gzip and not any(array.buffer for array in arrays)

    @cached_property
    def corners(self) -> Array:
        """Of all the boxes, (boxes, 2, 3)."""
        assert self.boxes
        span = range(0, self.count, self.boxes.arrays[0].splats_each)
        decoder = Unpacker(self.contents, self.boxes, 0, range(self.count))
        return decoder.evaluate({one.key: one.decode(one.fetch()) for one in decoder.needs}, span)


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
        least, greatest = (self._first + row for row in ends(rows))
        return Unpacker(self._file.contents, recipe, self._first, range(least, greatest + 1))

    @property
    def bounds(self) -> Box:
        if self._file.boxes is None or not self._file.is_read_by_ranges:
            return UNKNOWN
        each = self._file.boxes.arrays[0].splats_each
        own = self._file.corners[self._first // each : -(-(self._first + self.count) // each)]
        corners = np.array([own.min(axis=(0, 1)), own.max(axis=(0, 1))])
        return as_box(corners) if np.isfinite(corners).all() else UNKNOWN
