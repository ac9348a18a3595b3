"""Weighted values, summed up so that the size of the summary does not grow with the scene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sogstream.sog.tables import Array

_MOST_BINS = 16_384


@dataclass(frozen=True, eq=False)
class Histogram:
    """Each distinct value and its weight. Past a limit, neighbours share a bin at their mean."""

    values: Array  # float32, ascending
    weights: Array  # float64, above zero

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> Histogram:
        """Of finite float32 values. Those of weight zero are left out, and may be anything."""
        if weights is None:
            keys, weights = np.unique(sort_keys(values.ravel()), return_counts=True)
        else:
            used = weights > 0
            keys, places = np.unique(sort_keys(values[used]), return_inverse=True)
            weights = np.bincount(places, weights[used], len(keys))
        distinct = sort_keys(keys.view(np.float32)).view(np.float32)
        return cls(*_binned(distinct, weights.astype(np.float64)))

    @classmethod
    def merged(cls, histograms: Sequence[Histogram]) -> Histogram:
        values = np.concatenate([one.values for one in histograms])
        return cls.of(values, np.concatenate([one.weights for one in histograms]))


def sort_keys(values: Array) -> Array:
    """Integers that sort as these float32 values do, with -0 before 0. It is its own inverse."""
    bits = np.ascontiguousarray(values, np.float32).view(np.int32)
    return np.asarray(bits ^ ((bits >> 31) & 0x7FFF_FFFF))


def _binned(values: Array, weights: Array) -> tuple[Array, Array]:
    """Join values that share their leading bits. Unlike even bins, these survive an outlier."""
    if len(values) <= _MOST_BINS:
        return values, weights
    keys = sort_keys(values).view(np.uint32)
    changed_bits = keys[1:] ^ keys[:-1]
    shift = next(n for n in range(32) if np.count_nonzero(changed_bits >> n) < _MOST_BINS)
    starts = np.append(0, np.flatnonzero(changed_bits >> shift) + 1)
    totals = np.add.reduceat(weights, starts)
    return (np.add.reduceat(values * weights, starts) / totals).astype(np.float32), totals
