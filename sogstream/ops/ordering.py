"""Spatial orders of rows: Morton's, and a k-d order in which each chunk is one compact cell."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

STEP = 2**19  # rows that are moved at once, since an index takes eight bytes for each
SAMPLE = 1024  # how many centres are sampled to choose a cut
SHARES = np.linspace(0.25, 0.75, 17)  # where a cut may fall, as a share of the chunks


def morton_codes(axes: Iterable[NDArray[np.integer]]) -> NDArray[np.int64]:
    """Interleave the bits of three coordinates, of up to 16 bits each."""
    x, y, z = axes
    codes = np.empty(len(x), np.int64)
    for start in range(0, len(x), STEP):
        rows, spaced = slice(start, start + STEP), _spaced_bits().take
        codes[rows] = spaced(x[rows]) | spaced(y[rows]) << 1 | spaced(z[rows]) << 2
    return codes


def ascending(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The order that sorts Morton codes. Ties go by row, so every machine finds the same order.

    Sorting a code and its row as one number is several times as fast as `argsort`. The codes'
    last bits make room for the row, which leaves at least 11 bits an axis for 2**30 rows.
    """
    row_bits = len(codes).bit_length()
    keys = codes >> max(0, int(codes.max(initial=0)).bit_length() + row_bits - 63)
    keys <<= row_bits
    keys |= np.arange(len(keys), dtype=np.min_scalar_type(-len(keys) - 1))
    keys.sort()
    keys &= 2**row_bits - 1
    return keys


def shell_order(centres: NDArray[np.float32], sample: NDArray[np.float32]) -> NDArray[np.int64]:
    """Morton's order within shells around the middle of a sample. Both arrays are (3, n).

    Each shell is four times as wide as the last. So strays come last and together, and they do
    not coarsen the grid on which the bulk is sorted.
    """
    middle = np.median(sample.astype(float), axis=1)
    radius = 4 * np.median(abs(sample.T - middle).max(axis=1)) or 1
    shells = np.empty(centres.shape[1], np.uint8)
    for start in range(0, len(shells), STEP):
        distances = abs(centres[:, start : start + STEP] - middle[:, None]).max(axis=0)
        shells[start : start + STEP] = (np.frexp(np.maximum(distances / radius, 0.5))[1] + 1) // 2
    orders = []
    for shell in np.flatnonzero(np.bincount(shells)):
        order = ascending(morton_codes(_on_grid(centres.compress(shells == shell, axis=1))))
        orders.append(np.flatnonzero(shells == shell).take(order))
    return np.concatenate(orders)


def _on_grid(centres: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Coordinates within the cube around the (3, n) centres, which are overwritten."""
    centres /= 2  # so that no difference overflows
    centres -= centres.min(axis=1, keepdims=True)
    centres /= centres.max() or 1
    centres *= 2**16 - 1
    return centres.astype(np.uint16)


@cache
def _spaced_bits() -> NDArray[np.int64]:
    """Each 16-bit number with two zeros between its bits."""
    of_bytes = (np.arange(256)[:, None] >> np.arange(8) & 1) @ 8 ** np.arange(8)
    return np.asarray(of_bytes[:, None] << 24 | of_bytes, np.int64).ravel()


def kd_order(centres: NDArray[np.float32], first: int, cell: int) -> NDArray[np.uint32]:
    """Return the order for rows that start at row `first` of a store with chunks of `cell` rows.

    `centres` is (3, n), and is overwritten. The rows of a chunk keep their order, and ties go by
    row, so every machine finds the same order.
    """
    order = np.arange(centres.shape[1], dtype=np.uint32)
    for values in centres:
        if not np.isfinite(values).all():
            np.nan_to_num(values, copy=False, nan=float(np.finfo(np.float32).max))
    pending = [(0, len(order))]
    while pending:
        start, stop = pending.pop()
        boundaries = range(cell - (first + start) % cell, stop - start, cell)
        if not boundaries:
            continue
        axis, count = _sparsest_cut(centres[:, start:stop], boundaries)
        lower = _least(centres[axis, start:stop], count)
        _move_to_front([*centres[:, start:stop], order[start:stop]], lower, count)
        pending += [(start, start + count), (start + count, stop)]
    return order


def _sparsest_cut(centres: NDArray[np.float32], boundaries: range) -> tuple[int, int]:
    """The axis and the chunk boundary whose plane has the fewest centres near it.

    A query pays for both sides of each plane that it crosses, and queries go where the splats
    are. Cutting the longest side instead would let a few stray splats choose the axis.
    """
    rows, chunks = centres.shape[1], len(boundaries) + 1
    sample = np.sort(centres[:, :: max(1, rows // SAMPLE)]).astype(np.float64)
    size = sample.shape[1]
    choices = np.rint(SHARES * chunks).astype(np.int64).clip(1, chunks - 1)
    counts = boundaries.start + (choices - 1) * boundaries.step
    ranks = counts * size // rows
    reach = max(1, round(0.1 * size / chunks ** (1 / 3)))  # a tenth of a chunk's side
    gaps = sample[:, np.minimum(ranks + reach, size - 1)] - sample[:, np.maximum(ranks - reach, 0)]
    # An uneven cut leaves more cutting to do, so it needs a wider gap to win.
    scores = gaps * (choices * (chunks - choices) + chunks**2 / 10)
    axis, best = np.unravel_index(scores.argmax(), scores.shape)
    return int(axis), int(counts[best])


def _least(values: NDArray[np.float32], count: int) -> NDArray[np.bool_]:
    """A mask of the `count` least values. `argpartition` would break ties differently by CPU."""
    limit = np.partition(values, count)[count]
    mask: NDArray[np.bool_] = values < limit
    if missing := count - np.count_nonzero(mask):
        mask[np.flatnonzero(values == limit)[:missing]] = True
    return mask


def _move_to_front(arrays: list[NDArray[Any]], chosen: NDArray[np.bool_], count: int) -> None:
    """A stable partition of each array, in place. `count` rows are chosen."""
    if len(chosen) <= STEP:
        front, back = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        for values in arrays:
            values[:count], values[count:] = values.take(front), values.take(back)
        return
    for values in arrays:
        others, filled = [], 0
        for start in range(0, len(chosen), STEP):
            some, mask = values[start : start + STEP], chosen[start : start + STEP]
            others.append(some.compress(~mask))
            some = some.compress(mask)
            values[filled : filled + len(some)] = some
            filled += len(some)
        np.concatenate(others, out=values[count:])
