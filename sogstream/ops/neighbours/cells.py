"""Cutting a group's centres into disjoint cells of about equal counts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sogstream.model.arrays import Array
from sogstream.ops.ordering import ascending, morton_codes

EVERYWHERE = np.array([[-np.inf] * 3, [np.inf] * 3])
CROWD = 512  # more centres than this in one step of the Morton grid are checked for copies


class Points(NamedTuple):
    centres: Array  # (3, n) float32
    rows: Array  # each centre's row in its group

    def take(self, indices: Array) -> "Points":
        return Points(self.centres.take(indices, axis=1), self.rows.take(indices))


@dataclass(frozen=True)
class Region:
    """A box of space: one cell, or two regions on either side of a plane."""

    box: Array
    axis: int = 0
    halves: "tuple[Region, Region] | None" = None

    def cell_boxes(self) -> list[Array]:
        if self.halves is None:
            return [self.box]
        return [box for half in self.halves for box in half.cell_boxes()]


@dataclass(frozen=True)
class Cell:
    centres: Array  # (n, 3) float32
    rows: Array
    copies: Array  # the rows of centres that were left out, since k + 1 others are at their place


def join_blocks(blocks: list[Array]) -> Array:
    centres = np.empty((3, sum(map(len, blocks))), np.float32)
    np.concatenate(blocks, out=centres.T)
    return centres


def sample(centres: Array, step: int) -> Array:
    chosen = centres[:, ::step]
    return chosen.compress(np.isfinite(chosen).all(axis=0), axis=1)


def plan(samples: list[Array], cells: int) -> Region:
    """All of space in this many cells, each with an equal share of the samples."""
    return _divide(np.concatenate(samples, axis=1), EVERYWHERE, cells)


def _divide(centres: Array, box: Array, cells: int) -> Region:
    if cells == 1:
        return Region(box)
    lower_cells = cells // 2
    if centres.size:
        shares = [0.1, lower_cells / cells, 0.9]  # the ends would be stray outliers
        low, planes, high = np.quantile(centres, shares, axis=1, method="lower").astype(np.float64)
        axis = int(np.argmax(high - low))
        plane = planes[axis]
    else:
        axis, plane = 0, box[0, 0]
    below, above = box.copy(), box.copy()
    below[1, axis] = above[0, axis] = plane
    lower = centres[axis] <= plane
    halves = (
        _divide(centres[:, lower], below, lower_cells),
        _divide(centres[:, ~lower], above, cells - lower_cells),
    )
    return Region(box, axis, halves)


def split(centres: Array, first: int, region: Region) -> list[Points]:
    """Sort the finite centres into the region's cells. `first` is their first row in the group."""
    stop = first + centres.shape[1]
    points = Points(centres, np.arange(first, stop, dtype=np.min_scalar_type(stop)))
    if not np.isfinite(centres).all():
        points = points.take(np.flatnonzero(np.isfinite(centres).all(axis=0)))
    return _split(points, region)


def _split(points: Points, region: Region) -> list[Points]:
    if region.halves is None:
        return [points]
    below, above = region.halves
    lower = points.centres[region.axis] <= np.float32(below.box[1, region.axis])
    return [
        *_split(points.take(np.flatnonzero(lower)), below),
        *_split(points.take(np.flatnonzero(~lower)), above),
    ]


def make_cell(pieces: list[Points], k: int) -> Cell:
    """Join the pieces in Morton order, which makes a k-d tree up to four times as fast."""
    points = Points(
        np.concatenate([piece.centres for piece in pieces], axis=1),
        np.concatenate([piece.rows for piece in pieces]),
    )
    codes = _morton_codes(points.centres)
    order = ascending(codes)
    ranked = codes.take(order)
    surplus = np.zeros(len(order), bool)
    if (ranked[CROWD:] == ranked[:-CROWD]).any():
        # A tree takes quadratic time over copies of one centre, and k + 1 give the same answers.
        order = np.lexsort((*points.centres, codes))
        centres = points.centres.take(order, axis=1)
        surplus[k + 1 :] = (centres[:, k + 1 :] == centres[:, : -(k + 1)]).all(axis=0)
    kept = points.take(order[~surplus])
    return Cell(np.ascontiguousarray(kept.centres.T), kept.rows, points.rows[order[surplus]])


def _morton_codes(centres: Array) -> Array:
    """Return Morton codes on a grid of 1,024 steps a side, which stray centres do not stretch."""
    if not centres.size:
        return np.zeros(0, np.int64)
    some = centres[:, :: max(1, centres.shape[1] // 1024)].astype(np.float64)
    low, high = np.quantile(some, [0.01, 0.99], axis=1)
    scale = 1023 / max((high - low).max(), 1e-30)
    return morton_codes(
        ((values - least) * scale).clip(0, 1023).astype(np.uint16)
        for values, least in zip(centres, low, strict=True)
    )
