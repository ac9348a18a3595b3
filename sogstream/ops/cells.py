"""Cutting space into cells of about equal counts, with a k-d tree that a sample places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sogstream.model.arrays import Array
from sogstream.ops.ordering import morton_codes

SAMPLES = 2048  # for each cell, whose sizes then differ by about 2%
_EVERYWHERE = np.array([[-np.inf] * 3, [np.inf] * 3])


class Points(NamedTuple):
    centres: Array  # (3, n) float32, all finite
    rows: Array  # a distinct number for each

    @classmethod
    def joined(cls, several: Sequence[Points]) -> Points:
        centres, rows = zip(*several, strict=True)
        return cls(np.concatenate(centres, axis=1), np.concatenate(rows))

    def take(self, indices: Array) -> Points:
        return Points(self.centres.take(indices, axis=1), self.rows.take(indices))


class Cut(NamedTuple):
    """A node of the tree, whose leaves are None. Ties go by row, so even copies are divided."""

    axis: int
    plane: float
    row: int
    lower: Cut | None
    upper: Cut | None


def plan(sample: Points, cells: int) -> Cut | None:
    """Cut all of space into exactly so many cells, each with an equal share of the sample."""
    if cells <= 1:
        return None
    half = cells // 2
    if not len(sample.rows):
        return Cut(0, math.inf, 0, plan(sample, half), plan(sample, cells - half))
    low, high = _quantiles(sample.centres, 0.1)  # the ends would be strays
    axis = int(np.argmax(high - low))
    order = np.lexsort((sample.rows, sample.centres[axis]))
    lower, upper = map(sample.take, np.split(order, [len(order) * half // cells]))
    plane, row = float(upper.centres[axis, 0]), int(upper.rows[0])
    return Cut(axis, plane, row, plan(lower, half), plan(upper, cells - half))


def divided(points: Points, cut: Cut | None) -> list[Points]:
    """The points of each cell, in their order. Neighbours in the list are near in space."""
    if cut is None:
        return [points]
    values = points.centres[cut.axis]
    is_lower = (values < cut.plane) | ((values == cut.plane) & (points.rows < cut.row))
    return [
        *divided(points.take(np.flatnonzero(is_lower)), cut.lower),
        *divided(points.take(np.flatnonzero(~is_lower)), cut.upper),
    ]


def boxes(cut: Cut | None, box: Array = _EVERYWHERE) -> list[Array]:
    """The space of each cell, faces included."""
    if cut is None:
        return [box]
    below, above = box.copy(), box.copy()
    below[1, cut.axis] = above[0, cut.axis] = min(cut.plane, box[1, cut.axis])
    return [*boxes(cut.lower, below), *boxes(cut.upper, above)]


def is_sampled(rows: Array, fraction: float) -> Array:
    """The rows' numbers are hashed, so the choice falls in with no period that the rows have."""
    mixed = rows.astype(np.uint32) * np.uint32(0x9E37_79B1)
    mixed ^= mixed >> 15
    mixed *= np.uint32(0x85EB_CA6B)
    return np.asarray(mixed < fraction * 2**32)


def leaves_of(means: Array, log_scales: Array, most: int) -> list[Array]:
    """A cell's rows in compact groups of up to about `most`.

    A viewer picks a leaf's level by the distance to its box. One floater, or one splat of the sky,
    would stretch that box to the camera, so such strays get leaves of their own.
    """
    everything = Points(np.ascontiguousarray(means.T), np.arange(len(means)))
    sizes = np.exp(np.ascontiguousarray(log_scales.T).max(axis=0).clip(None, 80))

    def regions(points: Points) -> list[Points]:
        sample = points.take(
            np.flatnonzero(is_sampled(np.arange(len(points.rows)), SAMPLES / most))
        )
        found = divided(points, plan(sample, math.ceil(len(points.rows) / most)))
        return [region for region in found if len(region.rows)]

    leaves, strays = [], []
    for centres, rows in regions(everything):
        reach = 3 * sizes[rows]
        low, high = _quantiles(centres, 0.2)[..., None]
        margin = 2 * (high - low).max() + 2 * np.median(reach)
        is_stray = (np.maximum(low - centres, centres - high).max(axis=0) + reach) > margin
        leaves.append(rows[~is_stray])
        strays.append(rows[is_stray])
    of_strays = regions(everything.take(np.concatenate(strays)))
    return [rows for rows in leaves if len(rows)] + [region.rows for region in of_strays]


def morton_codes_of(centres: Array) -> Array:
    """The codes of (3, n) centres, on a grid of 16 bits a side that strays do not stretch."""
    if not centres.size:
        return np.zeros(0, np.int64)
    low, high = _quantiles(centres, 0.01)
    scale = 2**15 / max((high - low).max(), 1e-30)
    return morton_codes(
        ((values - least) * scale + 2**14).clip(0, 2**16 - 1).astype(np.uint16)
        for values, least in zip(centres, low, strict=True)
    )


def _quantiles(centres: Array, tail: float) -> Array:
    some = centres[:, :: centres.shape[1] // SAMPLES + 1].astype(np.float64)
    return np.asarray(np.quantile(some, [tail, 1 - tail], axis=1))
