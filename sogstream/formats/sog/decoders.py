"""The decoders of SOG's centres, rotations, scales, colours and opacities.

Both codings of a rotation depend on the bytes' squares only through their sum, an integer, so
square roots and sines are looked up too.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import cycle

import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.sog.tables import (
    HARMONICS,
    LOG_SCALES,
    SH0,
    Tables,
    empty_codebook,
    positions,
)
from sogstream.model.arrays import STEP, Array, Rows, as_indices, copy_channels, pick, scratch, take
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Buffers, Decoder, Tally

FIRST_TAG = 252  # alpha names the component left out: 252 for w to 255 for z

_ODD = 2 * np.arange(256) - 255  # for each byte, the kept component times 255 sqrt(2)
_SUMS = 3 * (255**2 - 1) // 8 + 1  # how many sums three odd squares, each 8 k + 1, can have
_LEFT_OUT, _ONE, _ZERO = 256, 256 + _SUMS, 257 + _SUMS  # where these start in the table


@cache
def smallest_three_table() -> Array:
    """Every value that a component can have in versions 1 and 2."""
    kept = _ODD / 255 / np.sqrt(2)
    squares = (8 * np.arange(_SUMS) + 3) / (2 * 255**2)
    return np.concatenate([kept, np.sqrt(np.maximum(0, 1 - squares)), [1, 0]]).astype(np.float32)


def smallest_three_codes(texels: Array) -> Array:
    """For each texel, the indices of `w x y z` in `smallest_three_table`.

    A texel is widened to four lanes of 16 bits, which are then worked on as one 64-bit word.
    """
    lanes = scratch("codes", (4, len(texels), 4), "<u2")
    codes, products = lanes[:2]
    words, left_out, place, moved = lanes.view("<u8")[..., 0]  # `codes` and `products` come first
    codes[...] = texels
    # Each byte b takes b (255 - b) / 2 off the largest sum of squares.
    np.subtract(255, codes, out=products)
    products *= codes
    left_out *= 0x0001_0001_0001_0000  # adds up r, g and b in the top lane
    left_out >>= 48 + 1  # that lane, halved
    np.subtract(_LEFT_OUT + _SUMS - 1, left_out, out=left_out)
    # Moving the lanes from the tag's place on up by one opens a gap for the fourth component.
    np.right_shift(words, 48 - 4, out=place)
    place &= 3 * 16  # the tag's two low bits times 16: where its lane starts
    np.left_shift(np.uint64(2**64 - 1), place, out=moved)
    moved &= words
    words ^= moved
    moved <<= 16
    words |= moved
    left_out <<= place
    words |= left_out
    if texels.view("<u4").min(initial=2**32 - 1) >> 24 < FIRST_TAG:
        codes[texels[:, 3] < FIRST_TAG] = _ONE, _ZERO, _ZERO, _ZERO
    return np.asarray(codes)


@cache
def _exponential_tables() -> tuple[Array, Array]:
    """By the sum of the squared bytes: `w`, and what turns a centred byte into `x`, `y` or `z`."""
    lengths = np.sqrt(np.arange(3 * 128**2 + 1.0))
    angles = lengths / 127 * (np.pi / 2)
    return np.cos(angles).astype(np.float32), np.sin(angles) / np.maximum(lengths, 1)


def exponential_map(texels: Array, out: Array) -> None:
    """Version 3's rotations, into `out`."""
    centred = texels[:, :3].T.astype(np.int32, order="C")
    centred -= 128
    squares = centred * centred
    sums = (squares[0] + squares[1] + squares[2]).astype(np.intp)
    cosines, factors = _exponential_tables()
    out[:, 0] = cosines.take(sums, mode="clip")
    factor = factors.take(sums, mode="clip")
    for axis in range(3):
        out[:, axis + 1] = centred[axis] * factor


@cache
def _table_starts(columns: int, length: int) -> Array:
    """Each column's offset in the joined tables, tiled because broadcasting a short row is slow."""
    return np.tile(length * np.arange(columns), (STEP, 1))


class Lookup(Decoder):
    """Each value is a code and a table."""

    @abstractmethod
    def coded(self, buffers: Buffers, rows: Rows) -> tuple[Array, Array]:
        """A column of codes for each value; and a table for each column, or one for all.

        The codes may be in scratch memory, so they are good only until the next call.
        """

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        codes, tables = self.coded(buffers, rows)
        out = out if self.shape else out[:, None]
        if out.strides[0] == out.itemsize:  # each column is contiguous
            for target, column, table in zip(out.T, codes.T, cycle(tables), strict=False):
                take(table, as_indices(column), target)
            return
        indices = as_indices(codes)
        if len(tables) > 1:
            indices += _table_starts(*tables.shape)[: len(indices)]
        take(tables.reshape(-1), indices, out)

    def component(self, buffers: Buffers, rows: Rows, index: int) -> Array:
        codes, tables = self.coded(buffers, rows)
        values = np.empty(len(rows), self.dtype)
        take(tables[index % len(tables)], as_indices(codes[:, index]), values)
        return values

    def tally(self, buffers: Buffers, rows: Rows) -> Iterator[Tally]:
        totals: list[Array] = []
        for start in range(0, len(rows), STEP):
            codes, tables = self.coded(buffers, rows[start : start + STEP])
            totals = totals or [np.zeros(tables.shape[1], np.intp) for _ in codes.T]
            for total, column in zip(totals, codes.T, strict=True):
                total += np.bincount(column, minlength=len(total))
        return zip(cycle(tables), totals, strict=False)


class Bytes(Lookup):
    """Channels of one image, from `first` on, each through its row of a table."""

    def __init__(self, image: Buffer, table: Array, first: int = 0) -> None:
        self.needs = (image,)
        self._image, self._table, self._first = image.key, table, first
        self._distinct = table[:1] if table.tobytes() == table[0].tobytes() * len(table) else table
        self.shape = (len(table),) if len(table) > 1 else ()

    def coded(self, buffers: Buffers, rows: Rows) -> tuple[Array, Array]:
        channels = slice(self._first, self._first + len(self._table))
        return pick(buffers[self._image], rows)[:, channels], self._distinct

    def elementwise(self, function: Callable[[Array], Array]) -> Bytes:
        """A function of these values is the same codes with another table."""
        with np.errstate(over="ignore"):
            return Bytes(self.needs[0], function(self._table).astype(np.float32), self._first)


@lru_cache(maxsize=8)
def _positions(position_range: bytes) -> Array:
    return positions(np.frombuffer(position_range).reshape(2, 3))


class Means(Lookup):
    shape = (3,)

    def __init__(self, low: Buffer, high: Buffer, position_range: Array) -> None:
        self.needs = (low, high)
        self._low, self._high, self._range = low.key, high.key, position_range.tobytes()

    def coded(self, buffers: Buffers, rows: Rows) -> tuple[Array, Array]:
        codes = scratch("codes", (len(rows), 3), np.uint16)
        codes[...] = pick(buffers[self._high], rows)
        codes *= 256
        codes |= pick(buffers[self._low], rows)
        return codes, _positions(self._range)


class SmallestThree(Lookup):
    shape = (4,)

    def __init__(self, image: Buffer) -> None:
        self.needs, self._image = (image,), image.key

    def coded(self, buffers: Buffers, rows: Rows) -> tuple[Array, Array]:
        codes = smallest_three_codes(pick(buffers[self._image], rows))
        return codes, smallest_three_table()[None]


class ExponentialMap(Decoder):
    shape = (4,)

    def __init__(self, image: Buffer) -> None:
        self.needs, self._image = (image,), image.key

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        exponential_map(pick(buffers[self._image], rows), out)


class Channels(Decoder):
    """The first channels of an image, as undecoded bytes."""

    dtype = "uint8"

    def __init__(self, image: Buffer, width: int) -> None:
        self.needs, self._image, self.shape = (image,), image.key, (width,)

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        texels = pick(buffers[self._image], rows)
        if texels.shape == out.shape:
            out[...] = texels
        else:
            out[:, texels.shape[1] :] = 0
            copy_channels(texels, out)


# Each field's section of the JSON, and its rows of `Tables.by_byte`.
_CODEBOOKS: dict[str, tuple[str, slice | int]] = {
    "log_scales": ("scales", LOG_SCALES),
    "sh0": ("sh0", SH0),
    "shN": ("shN", HARMONICS),
}


class Unreadable(Decoder):
    def __init__(self, message: str, shape: tuple[int, ...]) -> None:
        self._message, self.shape = message, shape

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        raise FormatError(self._message)


def guarded(decoder: Decoder, field: str, tables: Tables, name: str) -> Decoder:
    """Return `decoder`, or one that raises if the field's codebook in the part `name` is empty."""
    section = _empty_section(field, tables)
    return Unreadable(empty_codebook(name, section), decoder.shape) if section else decoder


def check_is_readable(field: str, tables: Tables, name: str) -> None:
    """Refuse an empty codebook, for a writer that copies codes and so never calls a decoder."""
    if section := _empty_section(field, tables):
        raise FormatError(empty_codebook(name, section))


def _empty_section(field: str, tables: Tables) -> str | None:
    section, rows = _CODEBOOKS.get(field, (None, 0))
    return section if section and np.isnan(tables.by_byte[rows]).all() else None
