"""Finding the rows that repeat, which make a palette without any loss."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sogstream.model.arrays import Array

_STEP = 4096  # rows that are widened at once


class Distinct(NamedTuple):
    entries: Array  # each row once, in the order of first use
    labels: Array  # uint32: each row's entry


def distinct(rows: Array) -> Distinct:
    """Rows are equal if their bits are. Sorting their hashes is far quicker than sorting them."""
    words = rows.reshape(len(rows), -1).view(f"u{rows.itemsize}")
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    steps = [slice(start, start + _STEP) for start in range(0, len(rows), _STEP)]
    hashes = np.concatenate([np.einsum("ij,j", words[step], factors) for step in steps])
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    if len(firsts) == len(rows):
        return Distinct(rows, np.arange(len(rows), dtype=np.uint32))
    own, leaders = np.arange(len(rows)), firsts.take(places)
    for step in steps:  # a row that only shares its hash with another stays apart
        is_equal = (words[step] == words.take(leaders[step], axis=0)).all(axis=1)
        leaders[step] = np.where(is_equal, leaders[step], own[step])
    is_first = leaders == own
    return Distinct(rows[is_first], (is_first.cumsum() - 1).astype(np.uint32).take(leaders))


def at_most(most: int, *runs: Distinct | None) -> Distinct | None:
    """The distinct rows of consecutive runs, or None once there are more than `most`."""
    found = [run for run in runs if run is not None]
    if len(found) < len(runs):
        return None
    whole = found[0]
    if len(found) > 1:
        entries, renumbered = distinct(np.concatenate([run.entries for run in found]))
        starts = accumulate((len(run.entries) for run in found), initial=0)
        labels = [renumbered[at:].take(run.labels) for at, run in zip(starts, found, strict=False)]
        whole = Distinct(entries, np.concatenate(labels))
    return whole if len(whole.entries) <= most else None
