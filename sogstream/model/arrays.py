"""Quick ways to pick and copy NumPy rows, and the scratch memory that they use."""

import math
import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


Rows: TypeAlias = range | Array

STEP = 65_536  # rows at a time: more would leave the cache, fewer would fight for the GIL


class Scratch(threading.local):
    """Memory for temporaries, which each thread uses again and again.

    The allocator hands freed memory back to the system, at once on a cluster's workers, so making
    temporaries anew for every block would cost more than the arithmetic.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def __call__(self, purpose: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an array that stays valid until this thread asks again with the same purpose."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if purpose not in self._buffers or len(self._buffers[purpose]) < size:
            self._buffers[purpose] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[purpose])

    def release(self) -> None:
        """Free the calling thread's scratch memory."""
        self._buffers.clear()


scratch = Scratch()


def pick(array: Array, rows: Rows) -> Array:
    """Return these rows of an array, contiguous, and without a copy where that is possible."""
    if not isinstance(rows, range):
        return array.take(rows, axis=0)
    return np.ascontiguousarray(
        array[rows.start : rows.stop if rows.stop >= 0 else None : rows.step]
    )


def narrowed(rows: Rows, indices: Array) -> Array:
    """Return `rows[indices]`, also if `rows` is a range."""
    if not isinstance(rows, range):
        return rows.take(indices)
    if rows.step != 1 and len(rows) > 1:  # a single row's step may be too large for NumPy
        indices = rows.step * indices
    return rows.start + indices


def take(table: Array, codes: Array, out: Array) -> None:
    """Write `table[codes]` into `out`. The codes must be in range.

    `np.take` alone would copy `out` back and forth if `out` is strided or the mode is "raise".
    """
    if out.flags.c_contiguous:
        table.take(codes, axis=0, out=out, mode="wrap")
        return
    values = table.take(codes, axis=0, out=scratch("values", out.shape, out.dtype), mode="wrap")
    out[...] = values


def as_indices(codes: Array) -> Array:
    """Copy codes to contiguous `intp` scratch memory, so that `take` need not allocate any."""
    indices = scratch("indices", codes.shape, np.intp)
    if codes.ndim > 1 and not codes.flags.c_contiguous:
        return copy_channels(codes, indices)
    indices[...] = codes
    return indices


def copy_channels(source: Array, target: Array) -> Array:
    """Copy the channels that both arrays have. A copy per channel is faster than one per texel."""
    for channel in range(min(source.shape[-1], target.shape[-1])):
        target[..., channel] = source[..., channel]
    return target
