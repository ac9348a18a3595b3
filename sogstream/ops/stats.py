"""Statistics of every column. Where a column is codes and a table, the codes are counted."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
from sogstream.model.arrays import Array
from sogstream.model.buffers import Key
from sogstream.model.decoders import Decoder, Tally
from sogstream.model.fields import Field
from sogstream.model.parts import Piece
from sogstream.model.view import View

BINS = 16
MOST_DISTINCT = 2**18  # past this, values are rounded, and the median and histogram approximate


class Distribution:
    """The values of one column over some rows. Distributions of different rows can be merged."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        kind = np.dtype(dtype)
        # Values are widened to at least four bytes, and booleans count as unsigned integers.
        self._dtype = np.dtype(f"{kind.kind.replace('b', 'u')}{max(4, kind.itemsize)}")
        self._runs: list[tuple[Array, Array]] = []  # distinct ascending keys, and their counts
        self._dropped_bits = 0
        self._least, self._greatest = 2**64, -1
        self._not_finite = self._total = 0
        self._mean = 0.0
        self._squares = 0.0  # the sum of the squared distances from the mean

    def add(self, tally: Tally) -> None:
        values, counts = tally
        rows = len(values) if counts is None else int(counts.sum())
        wanted = np.isfinite(values) if counts is None else np.isfinite(values) & (counts > 0)
        keys = _to_keys(values[wanted].astype(self._dtype, copy=False))
        if counts is None:
            keys.sort()
            keys, counts = _merge_runs(keys, None)
        else:
            keys, counts = _merge(keys, counts[wanted])
        block = Distribution(self._dtype.name)
        block._total = int(counts.sum())
        block._not_finite = rows - block._total
        if block._total:
            distinct = _to_values(keys, self._dtype).astype(np.float64)
            block._mean = float((distinct * counts).sum()) / block._total
            block._squares = float(((distinct - block._mean) ** 2 * counts).sum())
            block._runs = [(keys, counts)]
            block._least, block._greatest = int(keys[0]), int(keys[-1])
        self.merge(block)

    def merge(self, other: Distribution) -> None:
        """Add the rows of `other`, which is not changed."""
        self._not_finite += other._not_finite
        if not other._total:
            return
        self._least = min(self._least, other._least)
        self._greatest = max(self._greatest, other._greatest)
        step, total = other._mean - self._mean, self._total + other._total
        self._squares += other._squares + step * step * self._total * other._total / total
        self._mean += step * (other._total / total)
        self._total = total
        bits = max(self._dropped_bits, other._dropped_bits)
        self._runs = [
            (keys >> (bits - side._dropped_bits) if bits > side._dropped_bits else keys, counts)
            for side in (self, other)
            for keys, counts in side._runs
        ]
        self._dropped_bits = bits
        if len(self._runs) > 64 or sum(len(keys) for keys, _ in self._runs) > 2 * MOST_DISTINCT:
            self._compact()

    def result(self) -> dict[str, Any]:
        empty = {**dict.fromkeys(("min", "max", "mean", "std", "median")), "histogram": [0] * BINS}
        measures = self._measures() if self._total else empty
        return {**measures, "approximate": self._dropped_bits > 0, "not_finite": self._not_finite}

    def _measures(self) -> dict[str, Any]:
        keys, counts = self._compact()
        half_step = (1 << self._dropped_bits) >> 1
        middles = (keys << self._dropped_bits) | half_step
        values = _to_values(middles.clip(self._least, self._greatest), self._dtype).astype(float)
        ends = np.array([self._least, self._greatest], keys.dtype)
        low, high = _to_values(ends, self._dtype).tolist()
        halfway = [(self._total + 1) // 2, self._total // 2 + 1]
        bins = np.searchsorted(np.linspace(low, high, BINS + 1)[1:-1], values, side="right")
        if high == low:  # a constant column goes into the first bin
            bins[:] = 0
        histogram = np.bincount(bins, counts, BINS)
        return {
            "min": low,
            "max": high,
            "mean": self._mean,
            "std": (self._squares / self._total) ** 0.5,
            "median": float(values[np.searchsorted(counts.cumsum(), halfway)].mean()),
            "histogram": histogram.astype(int).tolist(),
        }

    def _compact(self) -> tuple[Array, Array]:
        """Merge the runs, dropping as few low bits as possible. The rows' order has no effect."""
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
    """Unsigned integers that sort as the values do."""
    bits: Array = values.view(f"u{values.itemsize}")
    return bits if values.dtype.kind == "u" else bits ^ _flipped_bits(bits, values.dtype)


def _to_values(keys: Array, dtype: np.dtype[Any]) -> Array:
    values: Array = keys if dtype.kind == "u" else keys ^ _flipped_bits(~keys, dtype)
    return values.view(dtype)


def _flipped_bits(bits: Array, dtype: np.dtype[Any]) -> Any:
    """The bits to flip to make values sort: the sign bit, or every bit of a negative float."""
    top = 8 * dtype.itemsize - 1
    sign = bits.dtype.type(1 << top)
    if dtype.kind == "i":
        return sign
    return (bits.view(f"i{dtype.itemsize}") >> top).view(bits.dtype) | sign


Columns = dict[str, Distribution]

# Both are fixed, so that the sums are the same on any number of threads.
_TASK_ROWS = 2**20
_BLOCK_ROWS = 2**19  # well above a table's length, since each block tallies a whole table


def stats(view: View, progress: Progress) -> dict[str, Any]:
    fields = {name: view.field(name) for name in view.fields}
    job, decoders = Job(view), view.decoders(view.fields)
    if "shN" in fields:
        decoders["shN"] = partial(_counted, fields["shN"])
    groups: dict[tuple[str, ...], list[Key]] = {}
    for run in view.runs_of_about(_TASK_ROWS):
        for names, key in job.by_buffer("count", partial(_count, fields), run, decoders).items():
            groups.setdefault(names, []).append(key)
    keys = [key for group in groups.values() for key in job.merge("merge", _merged, group)]
    nothing = {
        column: Distribution(field.dtype) for field in fields.values() for column in field.columns
    }
    columns = _merged(nothing, *job.run(keys, progress))
    return {
        "count": len(view),
        "columns": {name: distribution.result() for name, distribution in columns.items()},
    }


def _counted(field: Field, piece: Piece) -> Decoder:
    return piece.decoder(field).for_tally()


def _count(fields: dict[str, Field], blocks: Iterator[Block]) -> Columns:
    columns: Columns = {}
    for block in blocks:
        count = max(1, round(len(block.rows) / _BLOCK_ROWS))
        size = -(-len(block.rows) // count)
        for small, name in product(block.split(size), block.decoders):
            for column, tally in zip(fields[name].columns, small.tally(name), strict=True):
                columns.setdefault(column, Distribution(fields[name].dtype)).add(tally)
    return columns


def _merged(*results: Columns) -> Columns:
    columns: Columns = {}
    for name, distribution in (item for result in results for item in result.items()):
        columns.setdefault(name, Distribution(distribution.dtype)).merge(distribution)
    return columns
