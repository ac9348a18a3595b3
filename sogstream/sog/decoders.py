"""A Decoder turns rows of decoded images into a field's values.

Dask blocks, `read`, the writers, statistics and both kinds of store all go through them, so a
field's arithmetic stands once. A decoder is small and pickles: it knows its images only by key.
These are the general ones; `lookups` and `harmonics` have those of SOG's own fields.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from sogstream.sog.blind import BlindField
from sogstream.sog.copying import STEP, Rows, copy_channels, pick, take
from sogstream.sog.tables import Array

Images: TypeAlias = Mapping[Any, Array]  # by key
Tally: TypeAlias = tuple[Array, Array | None]  # values, and how often each occurs if not once


class Decoder(ABC):
    shape: tuple[int, ...] = ()  # of one splat's value
    dtype: str = "float32"

    @abstractmethod
    def _fill(self, out: Array, images: Images, rows: Rows) -> None: ...

    def fill(self, out: Array, images: Images, rows: Rows) -> None:
        """Write the values of these rows into `out`, which may be strided."""
        for start in range(0, len(rows), STEP):
            self._fill(out[start : start + STEP], images, rows[start : start + STEP])

    def evaluate(self, images: Images, rows: Rows) -> Array:
        out = np.empty((len(rows), *self.shape), self.dtype)
        self.fill(out, images, rows)
        return out

    def component(self, images: Images, rows: Rows, index: int) -> Array:
        """One column of at most `STEP` rows, without the others where that is quicker."""
        return self.evaluate(images, rows).reshape(len(rows), -1)[:, index]

    def tally(self, images: Images, rows: Rows) -> Iterator[Tally]:
        """Each column's values, for statistics."""
        for column in self.evaluate(images, rows).reshape(len(rows), -1).T:
            yield column, None


class Blind(Decoder):
    def __init__(self, image: Hashable, field: BlindField) -> None:
        self._image, self._field, self.dtype = image, field, field.dtype

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        out[...] = self._field.decode(pick(images[self._image], rows).view("<u4")[:, 0])


class Channels(Decoder):
    """An image's own bytes: its first channels."""

    dtype = "uint8"

    def __init__(self, image: Hashable, width: int) -> None:
        self._image, self.shape = image, (width,)

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        texels = pick(images[self._image], rows)
        if texels.shape == out.shape:
            out[...] = texels
        else:
            out[:, texels.shape[1] :] = 0
            copy_channels(texels, out)


@dataclass
class Copy(Decoder):
    """Values that are held as they are."""

    image: Hashable
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        values = np.asarray(images[self.image])
        if isinstance(rows, range) or values.dtype != out.dtype:
            out[...] = pick(values, rows)
        else:
            take(values, rows, out)

    def component(self, images: Images, rows: Rows, index: int) -> Array:
        return pick(images[self.image], rows).reshape(len(rows), -1)[:, index]


@dataclass
class Constant(Decoder):
    value: int
    shape: tuple[int, ...]
    dtype: str

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        out[...] = self.value

    def tally(self, images: Images, rows: Rows) -> Iterator[Tally]:
        for _ in np.ndindex(self.shape):
            yield np.array([self.value], self.dtype), np.array([len(rows)])


@dataclass
class Formula(Decoder):
    """A function of other decoders' values."""

    function: Callable[..., Array]
    operands: tuple[Decoder, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    def _fill(self, out: Array, images: Images, rows: Rows) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            out[...] = self.function(*(one.evaluate(images, rows) for one in self.operands))
