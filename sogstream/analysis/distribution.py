"""How often each value occurs in a column, in bounded memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sogstream.sog.kernels import Tally
from sogstream.sog.tables import Array

BINS = 16
MOST_DISTINCT = 2**18  # past this, values are rounded, and the median and histogram approximate

_SIGN = np.uint32(2**31)


class Summary(NamedTuple):
    """One block of a column."""

    keys: Array  # distinct and ascending
    counts: Array
    not_finite: int
    total: int
    mean: float
    squares: float  # of the distances from the mean


def summarise(tally: Tally) -> Summary:
    values, counts = tally
    rows = len(values) if counts is None else int(counts.sum())
    wanted = np.isfinite(values) if counts is None else np.isfinite(values) & (counts > 0)
    keys = _to_keys(values[wanted])
    if counts is None:
        keys.sort()
        keys, counts = _merge_runs(keys, None)
    else:
        keys, counts = _merge(keys, counts[wanted])
    total = int(counts.sum())
    distinct = _to_values(keys, values.dtype).astype(np.float64)
    mean = float((distinct * counts).sum()) / max(1, total)
    return Summary(
        keys, counts, rows - total, total, mean, float(((distinct - mean) ** 2 * counts).sum())
    )


class Distribution:
    def __init__(self, dtype: str) -> None:
        self._dtype = np.dtype(dtype)
        self._runs: list[tuple[Array, Array]] = []
        self._dropped_bits = 0
        self._least, self._greatest = 2**32, -1
        self._not_finite = self._total = 0
        self._mean = self._squares = 0.0

    def add(self, block: Summary) -> None:
        self._not_finite += block.not_finite
        if not block.total:
            return
        self._least = min(self._least, int(block.keys[0]))
        self._greatest = max(self._greatest, int(block.keys[-1]))
        step, total = block.mean - self._mean, self._total + block.total
        self._squares += block.squares + step * step * self._total * block.total / total
        self._mean += step * (block.total / total)
        self._total = total
        self._runs.append((block.keys >> self._dropped_bits, block.counts))
        if (
            len(self._runs) > 64
            or sum(len(keys) for keys, _ in self._runs[1:]) > MOST_DISTINCT // 2
        ):
            self._compact()

    def result(self) -> dict[str, Any]:
        empty = {**dict.fromkeys(("min", "max", "mean", "std", "median")), "histogram": [0] * BINS}
        measures = self._measures() if self._total else empty
        return {**measures, "approximate": self._dropped_bits > 0, "not_finite": self._not_finite}

    def _measures(self) -> dict[str, Any]:
        keys, counts = self._compact()
        middles = keys << self._dropped_bits | (1 << self._dropped_bits) >> 1
        values = _to_values(middles.clip(self._least, self._greatest), self._dtype).astype(float)
        ends = np.array([self._least, self._greatest], np.uint32)
        low, high = _to_values(ends, self._dtype).tolist()
        halfway = [(self._total + 1) // 2, self._total // 2 + 1]
        bins = np.searchsorted(np.linspace(low, high, BINS + 1)[1:-1], values, side="right")
        histogram = np.bincount(bins * (high > low), counts, BINS)
        return {
            "min": low,
            "max": high,
            "mean": self._mean,
            "std": (self._squares / self._total) ** 0.5,
            "median": float(values[np.searchsorted(counts.cumsum(), halfway)].mean()),
            "histogram": histogram.astype(int).tolist(),
        }

    def _compact(self) -> tuple[Array, Array]:
        """Drop the fewest low bits that will do, which is the same in whatever order rows came."""
        keys, counts = _merge(*map(np.concatenate, zip(*self._runs, strict=True)))
        while len(keys) > MOST_DISTINCT:
            self._dropped_bits += 1
            keys, counts = _merge_runs(keys >> 1, counts)
        self._runs = [(keys, counts)]
        return keys, counts


def _merge(keys: Array, counts: Array) -> tuple[Array, Array]:
    order = keys.argsort(kind="stable")  # quick on runs that are sorted already
    return _merge_runs(keys[order], counts[order])


def _merge_runs(keys: Array, counts: Array | None) -> tuple[Array, Array]:
    ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True)[: len(keys)])
    totals = ends + 1 if counts is None else counts.cumsum()[ends]
    return keys[ends], np.diff(totals, prepend=0)


def _to_keys(values: Array) -> Array:
    """Integers that sort as the values do."""
    if values.dtype.kind == "u":
        return values
    return values.view(np.uint32) ^ ((values.view(np.int32) >> 31).view(np.uint32) | _SIGN)


def _to_values(keys: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "u":
        return keys
    bits: Array = keys ^ ((~keys.view(np.int32) >> 31).view(np.uint32) | _SIGN)
    return bits.view(np.float32)
