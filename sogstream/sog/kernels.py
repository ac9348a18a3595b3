"""Kernels turn rows of decoded images into a field's values.

Dask blocks, `read`, the writers, statistics and both kinds of store all go through them,
so a field's arithmetic stands once. A kernel is small and pickles; the images come by role.
These are the general ones; `lookups` and `harmonics` have those of SOG's own fields.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sogstream.sog.blind import BlindField
from sogstream.sog.copying import STEP, Rows, copy_channels, pick, take
from sogstream.sog.tables import Array

Arrays: TypeAlias = Mapping[str, Array]
Tally: TypeAlias = tuple[Array, Array | None]  # values, and how often each occurs if not once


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

    def component(self, arrays: Arrays, rows: Rows, index: int) -> Array:
        """One column of the values, without the others where that is quicker."""
        return self.evaluate(arrays, rows).reshape(len(rows), -1)[:, index]

    def tally(self, arrays: Arrays, rows: Rows) -> Iterator[Tally]:
        """Each column's values, for statistics."""
        for column in self.evaluate(arrays, rows).reshape(len(rows), -1).T:
            yield column, None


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
            take(arrays[self.role], rows, out)

    def component(self, arrays: Arrays, rows: Rows, index: int) -> Array:
        return pick(arrays[self.role], rows).reshape(len(rows), -1)[:, index]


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
