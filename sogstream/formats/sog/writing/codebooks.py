"""The 256 values that stand best for a field's values: k-means in one dimension.

The values are first summed up as a histogram, whose size does not grow with the scene. A cluster
is a run of bins, so a clustering is a list of edges between bins.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sogstream.model.arrays import STEP, Array

_MOST_BINS = 16_384


@dataclass(frozen=True, eq=False)
class Histogram:
    """Each distinct value and its weight. Past a limit, neighbours share a bin at their mean."""

    values: Array  # float32, ascending
    weights: Array  # float64, above zero

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> Histogram:
        """Of finite float32 values. Values of weight zero are left out, and may be anything."""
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
        values = np.concatenate([histogram.values for histogram in histograms])
        return cls.of(values, np.concatenate([histogram.weights for histogram in histograms]))


def sort_keys(values: Array) -> Array:
    """Integers that sort as these float32 values do, -0 before 0. The map is its own inverse."""
    bits = np.ascontiguousarray(values, np.float32).view(np.int32)
    return np.asarray(bits ^ ((bits >> 31) & 0x7FFF_FFFF))


def _binned(values: Array, weights: Array) -> tuple[Array, Array]:
    """Join values that share their leading bits. Unlike even bins, these survive an outlier."""
    if len(values) <= _MOST_BINS:
        return values, weights
    keys = sort_keys(values).view(np.uint32)
    changed_bits = keys[1:] ^ keys[:-1]
    shift = int(np.partition(changed_bits, -_MOST_BINS)[-_MOST_BINS]).bit_length()
    starts = np.append(0, np.flatnonzero(changed_bits >> shift) + 1)
    totals = np.add.reduceat(weights, starts)
    return (np.add.reduceat(values * weights, starts) / totals).astype(np.float32), totals


CODES = 256
_CANDIDATES = 1536  # runs of bins whose edges the search may use
_REACH = 24  # the most candidates by which the search moves an edge
_LARGE_SPLAT_BIAS = 0.4  # gains up to a decibel in pictures
_GRID_STEPS = 2**14
_EVEN_SHARE = 0.015  # a third of the worst error, for a twentieth more of the usual one


def fit_codebook(histogram: Histogram, *, with_zero: bool = False) -> Array:
    """An ascending float32 codebook, which holds every value exactly, if there is room."""
    values = histogram.values
    if with_zero:
        values = Histogram.of(np.append(values, np.float32(0))).values
    if len(values) > CODES:
        values = _cluster(histogram.values.astype(np.float64), histogram.weights)
        if with_zero:
            values[abs(values).argmin()] = 0
    return np.pad(values, (0, CODES - len(values)), "edge").astype(np.float32)


def fit_scale_codebook(histogram: Histogram) -> Array:
    """Finer for large splats, whose errors show most, unless even steps would be closer."""
    values, weights = histogram.values.astype(np.float64), histogram.weights
    ends = values[np.searchsorted(weights.cumsum(), np.array([0.01, 0.99]) * weights.sum())]
    factors = np.exp(_LARGE_SPLAT_BIAS * (values - ends[1]).clip(max(ends[0] - ends[1], -10), 0))
    codebook = fit_codebook(Histogram(histogram.values, weights * factors))
    errors = values - codebook.take(nearest_codes(codebook, histogram.values))
    even_step = np.ptp(values) / (CODES - 1)
    is_close = np.average(errors**2, weights=weights) <= 0.9 * even_step**2 / 12
    return codebook if is_close else fit_codebook(histogram)


def nearest_codes(table: Array, values: Array) -> Array:
    """For each value, the byte whose entry in an ascending table is nearest.

    Many values, which must be finite, are looked up on a grid. Only values in a step of the grid
    where the code changes need a search.
    """
    if values.size < 4 * _GRID_STEPS:
        return _search(table, values)
    low, high = table[[1, -1]].astype(np.float64)  # the first entry may be a flat splat's, far off
    scale = np.float32(min(_GRID_STEPS / max(high - low, 1e-30), 1e30))

    def step_of(some: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(((some - table[1]) * scale).clip(0, _GRID_STEPS), np.intp)

    middles = table[:-1] / 2 + table[1:] / 2
    by_step = np.searchsorted(step_of(middles), np.arange(_GRID_STEPS + 1)).astype(np.int16)
    for side in -np.inf, 0, np.inf:
        by_step[step_of(np.nextafter(middles, np.float32(side)) if side else middles)] = -1
    flat, codes = values.reshape(-1), np.empty(values.size, np.uint8)
    for start in range(0, len(flat), STEP):
        some = flat[start : start + STEP]
        found = by_step.take(step_of(some))
        unsure = np.flatnonzero(found < 0)
        found[unsure] = _search(table, some.take(unsure))
        codes[start : start + STEP] = found
    return codes.reshape(values.shape)


def _search(table: Array, values: Array) -> Array:
    keys = sort_keys(table)
    above = np.searchsorted(keys[:-1], sort_keys(values))
    below = np.maximum(above, 1) - 1
    with np.errstate(over="ignore", invalid="ignore"):
        is_below = values - table.take(below) < table.take(above) - values
    return np.where(is_below, below, above).astype(np.uint8)


def _cluster(values: Array, weights: Array) -> Array:
    values, weights = _merge_neighbours(values, _tempered(values, weights), _CANDIDATES)[1:]
    edges = _improve(_merge_neighbours(values, weights, CODES)[0], values, weights)
    return _means(edges, values, weights)[0]


def _tempered(values: Array, weights: Array) -> Array:
    """Add a little weight evenly over the range, since one wrong large splat is easy to see."""
    middles = np.concatenate([values[:1], (values[1:] + values[:-1]) / 2, values[-1:]])
    widths = np.minimum(np.diff(middles), (values[-1] - values[0]) / CODES)
    return np.asarray(weights + _EVEN_SHARE * weights.sum() * widths / widths.sum())


def _means(starts: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    totals = np.add.reduceat(weights, starts)
    return np.add.reduceat(values * weights, starts) / totals, totals


def _merge_neighbours(values: Array, weights: Array, count: int) -> tuple[Array, Array, Array]:
    """Ward's method, many pairs at a time. Return each cluster's start, mean and weight."""
    starts = np.arange(len(values))
    while (excess := len(values) - count) > 0:
        costs = np.diff(values) ** 2 / (1 / weights[1:] + 1 / weights[:-1])
        chosen = np.zeros(len(costs), bool)
        most = max(1, min(excess, len(costs) // 8))
        cheap = np.flatnonzero(costs <= np.partition(costs, most - 1)[most - 1])
        chosen[cheap[np.argsort(costs[cheap], kind="stable")[:most]]] = True
        # Pairs must not overlap, so of consecutive ones only every other is merged.
        places = np.arange(len(costs))
        chosen &= (places - np.maximum.accumulate(np.where(chosen, -1, places))) % 2 == 1
        kept = np.append(0, np.flatnonzero(~chosen) + 1)
        starts, (values, weights) = starts[kept], _means(kept, values, weights)
    return starts, values, weights


def _improve(starts: Array, values: Array, weights: Array) -> Array:
    """The clusters of least squared error among all that start near these (Viterbi's search)."""
    count, offsets = len(values), np.arange(-_REACH, _REACH + 1)
    options = np.clip(np.append(starts, count)[:, None] + offsets, 1, count - 1)
    options[0], options[-1] = 0, count
    errors = _run_errors(values, weights, int((options[1:, -1] - options[:-1, 0]).max()))
    firsts, stops = (options[:-1, None].astype(np.int32), options[1:, :, None].astype(np.int32))
    totals = errors.take(np.maximum(stops - firsts, 0) * count + firsts)  # cluster, stop, first
    for before, cluster_totals in pairwise(totals):
        cluster_totals += before.min(axis=1)
    improved, option = starts.copy(), 0
    for cluster in reversed(range(len(starts))):
        option = int(totals[cluster, option].argmin())
        improved[cluster] = options[cluster, option]
    return improved


def _run_errors(values: Array, weights: Array, longest: int) -> Array:
    """The squared error of a cluster, by its length and its start. An empty one is infinite."""
    bins = np.minimum(np.arange(longest)[:, None] + np.arange(len(values)), len(values) - 1)
    # Measured from each run's own start, so that a far outlier costs the others no precision.
    distances, masses = values[bins] - values, weights[bins]
    mass, first, second = (np.cumsum(masses * distances**power, axis=0) for power in range(3))
    return np.vstack([np.full(len(values), np.inf), second - first**2 / mass])
