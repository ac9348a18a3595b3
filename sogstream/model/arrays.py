"""Moving values about, in the ways that NumPy is quick at."""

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
        """An array that is good until this thread next asks for one of that purpose."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if purpose not in self._buffers or len(self._buffers[purpose]) < size:
            self._buffers[purpose] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[purpose])

    def release(self) -> None:
        """Free this thread's."""
        self._buffers.clear()


scratch = Scratch()


def pick(array: Array, rows: Rows) -> Array:
    """These rows, contiguous; a view where that is possible."""
    if not isinstance(rows, range):
        return array.take(rows, axis=0)
    return np.ascontiguousarray(
        array[rows.start : rows.stop if rows.stop >= 0 else None : rows.step]
    )


def narrowed(rows: Rows, indices: Array) -> Array:
    """The rows at these places among them."""
    if not isinstance(rows, range):
        return rows.take(indices)
    if rows.step != 1 and len(rows) > 1:  # a single row's step may be too large for NumPy
        indices = rows.step * indices
    return rows.start + indices


def take(table: Array, codes: Array, out: Array) -> None:
    """The table's rows at these codes, which must be in range.

    NumPy's would copy `out` back and forth if that is strided, or if the mode is "raise".
    """
    if out.flags.c_contiguous:
        table.take(codes, axis=0, out=out, mode="wrap")
        return
    values = table.take(codes, axis=0, out=scratch("values", out.shape, out.dtype), mode="wrap")
    out[...] = values


def as_indices(codes: Array) -> Array:
    """The codes as `take` wants them."""
    indices = scratch("indices", codes.shape, np.intp)
    if codes.ndim > 1 and not codes.flags.c_contiguous:
        return copy_channels(codes, indices)
    indices[...] = codes
    return indices


def copy_channels(source: Array, target: Array) -> Array:
    """Copy the channels that both have. One long copy each beats a short one for every texel."""
    for channel in range(min(source.shape[-1], target.shape[-1])):
        target[..., channel] = source[..., channel]
    return target
