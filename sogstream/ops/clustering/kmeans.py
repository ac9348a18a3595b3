"""Weighted k-means on arrays: clusters are split until there are too many, then merged.

A point is a float32 row with a 1 appended. Its distance to every centre is then one matrix
product, and its weighted row sums up to a cluster's mean and weight together.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from sogstream.model.arrays import Array

_PRODUCT_VALUES = 2**17  # distances at a time, which stay in the processor's cache
_SUMMED_ROWS = 2**13  # at a time, for the same reason
_SPLIT_SHARE = 0.6  # of the clusters, in one round
_MOST_ROUNDS = 40


def as_points(values: Array) -> Array:
    points = np.ones((len(values), values.shape[1] + 1), np.float32)
    points[:, :-1] = values
    return points


def squared_lengths(rows: Array) -> Array:
    return _dot(rows, rows)


def nearest(points: Array, centres: Array, count: int = 1) -> tuple[Array, Array]:
    """Each point's nearest centres, (points, count), and its squared distance to the first."""
    labels = np.empty((len(points), min(count, len(centres))), np.intp)
    distances = squared_lengths(points[:, :-1])
    for rows, scores in _scores(points, centres):
        places = np.arange(len(scores))
        for rank in range(labels.shape[1]):
            labels[rows, rank] = best = scores.argmin(axis=1)
            if rank == 0:
                distances[rows] += scores[places, best]
            scores[places, best] = np.inf
    return labels, np.maximum(distances, 0)


def members(labels: Array, count: int) -> list[Array]:
    """The places of each label."""
    return np.split(_by_label(labels, count), np.bincount(labels, minlength=count).cumsum()[:-1])


def sums_by_label(rows: Array, labels: Array, count: int) -> Array:
    sums = np.zeros((count, rows.shape[1]), np.float32)
    order = _by_label(labels, count)
    for start in range(0, len(order), _SUMMED_ROWS):
        some = order[start : start + _SUMMED_ROWS]
        ordered = labels.take(some)
        firsts = np.append(0, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
        sums[ordered[firsts]] += np.add.reduceat(rows.take(some, axis=0), firsts)
    return sums


def means(sums: Array, labels: Array) -> tuple[Array, Array, Array]:
    """From sums of weighted points: the means and weights of the used clusters, and new labels."""
    used = sums[:, -1] > 0
    sums = sums[used]
    return sums[:, :-1] / sums[:, -1:], sums[:, -1], (used.cumsum() - 1).take(labels)


def fit(points: Array, weights: Array, count: int) -> Array:
    """At most `count` centres. Merging leaves up to a tenth less error than splitting alone."""
    if len(points) <= 3 * count:
        return _merged(points[:, :-1].copy(), weights.copy(), count)
    return _merged(*_split(points, weights, 2 * count), count)


def _split(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Seed a few clusters, then in turn take a Lloyd step and halve the worst clusters."""
    weighted = points * weights[:, None]
    lots = np.random.default_rng(0).exponential(size=len(points)) / weights
    centres = points[np.argsort(lots)[: max(1, count // 16)], :-1]
    for _ in range(_MOST_ROUNDS):
        labels = nearest(points, centres)[0][:, 0]
        centres, totals, labels = means(sums_by_label(weighted, labels, len(centres)), labels)
        offsets = points[:, :-1] - centres.take(labels, axis=0)
        errors = squared_lengths(offsets) * weights
        size = len(centres)
        wanted = min(count - size, math.ceil(_SPLIT_SHARE * size))
        worst = np.argsort(-np.bincount(labels, errors), kind="stable")[:wanted]
        halves = np.arange(size)
        halves[worst] = size + np.arange(wanted)
        is_beyond = _along_longest_axis(offsets, weights, errors, labels, size) > 0
        labels = np.where(is_beyond, halves.take(labels), labels)
        centres, totals, _ = means(sums_by_label(weighted, labels, size + wanted), labels)
        if len(centres) in (size, count):  # clusters of equal points cannot be halved
            break
    return centres, totals


def _along_longest_axis(
    offsets: Array, weights: Array, errors: Array, labels: Array, count: int
) -> Array:
    """Each offset along its cluster's principal direction: a power step from the worst point."""
    worst = np.lexsort((errors, labels))[np.bincount(labels).cumsum() - 1]
    pulls = _dot(offsets, offsets.take(worst.take(labels), axis=0)) * weights
    directions = sums_by_label(offsets * pulls[:, None], labels, count)
    return _dot(offsets, directions.take(labels, axis=0))


def _merged(centres: Array, weights: Array, count: int) -> Array:
    """Ward's method, many pairs at a time."""
    while (excess := len(centres) - count) > 0:
        partners, costs = _cheapest_partners(centres, weights)
        cheapest = np.argsort(costs, kind="stable")[:excess]
        taken: set[int] = set()
        pairs = []
        for pair in zip(cheapest.tolist(), partners[cheapest].tolist(), strict=True):
            if taken.isdisjoint(pair):
                taken.update(pair)
                pairs.append(pair)
        kept, gone = np.transpose(pairs)
        weights[kept] += weights[gone]
        centres[kept] += (centres[gone] - centres[kept]) * (weights[gone] / weights[kept])[:, None]
        centres, weights = np.delete(centres, gone, axis=0), np.delete(weights, gone)
    return centres


def _cheapest_partners(centres: Array, weights: Array) -> tuple[Array, Array]:
    """For each cluster, the other one that adds least to the squared error if they merge."""
    partners, costs = np.empty(len(centres), np.intp), np.empty(len(centres), np.float32)
    lengths, inverses = squared_lengths(centres), 1 / weights
    for rows, scores in _scores(as_points(centres), centres):
        places = np.arange(len(scores))
        scores += lengths[rows, None]
        scores /= inverses[rows, None] + inverses
        scores[places, rows.start + places] = np.inf
        partners[rows] = scores.argmin(axis=1)
        costs[rows] = scores[places, partners[rows]]
    return partners, costs


def _scores(points: Array, centres: Array) -> Iterator[tuple[slice, Array]]:
    """For some points at a time, each squared distance less the point's own squared length."""
    table = np.column_stack([-2 * centres, squared_lengths(centres)]).T
    step = max(16, _PRODUCT_VALUES // len(centres))
    for start in range(0, len(points), step):
        yield slice(start, start + step), points[start : start + step] @ table


def _by_label(labels: Array, count: int) -> Array:
    """NumPy sorts integers of up to 16 bits by radix, in linear time."""
    return np.argsort(labels.astype(np.min_scalar_type(count - 1)), kind="stable")


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", first, second))
