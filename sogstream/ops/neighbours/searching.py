"""Searching one cell's tree: for its own centres, and for other cells' unsettled centres."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.model.arrays import Array
from sogstream.ops import kd_trees
from sogstream.ops.cells import Points, morton_codes_of
from sogstream.ops.ordering import ascending

DISTANCES_AT_ONCE = 2**18
_CROWD = 512  # more centres than this in one coarse step of the Morton grid are checked for copies


@dataclass(frozen=True)
class Cell:
    centres: Array  # (n, 3) float32
    rows: Array
    copies: Array  # the rows of centres that were left out, since k + 1 others are at their place


@dataclass(frozen=True)
class Means:
    rows: Array
    values: Array


@dataclass(frozen=True)
class Unsettled:
    """Centres that may have nearer neighbours in cells that they have not asked yet."""

    rows: Array
    centres: Array  # (n, 3) float32
    nearest: Array  # (n, k) float64: the least distances so far, ascending


@dataclass(frozen=True)
class Balls:
    """What a cell asks of others: which centres lie in these balls?"""

    centres: Array
    radii: Array
    box: Array  # holds every ball

    def reaching(self, box: Array) -> Array:
        """The indices of the balls that reach into a box."""
        if (self.box[0] > box[1]).any() or (self.box[1] < box[0]).any():
            return np.empty(0, np.intp)
        squares = np.zeros(len(self.radii))
        for values, low, high in zip(self.centres.T, *box, strict=True):
            squares += np.maximum(np.maximum(low - values, values - high), 0) ** 2
        return np.flatnonzero(np.sqrt(squares) < self.radii)


@dataclass(frozen=True)
class Reply:
    balls: Array  # the indices of the balls that hold centres of the replying cell
    nearest: Array


Replies: TypeAlias = dict[int, Reply]  # by the number of the cell that asked


def make_cell(pieces: list[Points], k: int) -> Cell:
    """Join the pieces in Morton order, which makes a k-d tree up to four times as fast."""
    points = Points.joined(pieces)
    codes = morton_codes_of(points.centres) >> 15
    order = ascending(codes)
    ranked = codes.take(order)
    surplus = np.zeros(len(order), bool)
    if (ranked[_CROWD:] == ranked[:-_CROWD]).any():
        # A tree takes quadratic time over copies of one centre, and k + 1 give the same answers.
        order = np.lexsort((*points.centres, codes))
        centres = points.centres.take(order, axis=1)
        surplus[k + 1 :] = (centres[:, k + 1 :] == centres[:, : -(k + 1)]).all(axis=0)
    kept = points.take(order[~surplus])
    return Cell(np.ascontiguousarray(kept.centres.T), kept.rows, points.rows[order[surplus]])


def search_own(cell: Cell, box: Array, foreign: Array, k: int) -> tuple[Means, Unsettled]:
    """Answer a cell from its own tree. `box` is its space, and `foreign` other groups' boxes."""
    rows = np.concatenate([cell.rows, cell.copies])
    means = np.zeros(len(rows), np.float32)
    unsettled, nearest = [np.empty(0, np.intp)], [np.empty((0, k))]
    for start, distances in _query(_tree(cell), cell.centres, k + 1):
        distances = distances[:, 1:]  # the first is the centre itself, or a copy of it
        stop = start + len(distances)
        centres, radii = cell.centres[start:stop], distances[:, -1]
        means[start:stop] = distances.mean(axis=1)
        leaves = _reach_any(centres, radii, foreign)
        for values, low, high in zip(centres.T, *box, strict=True):
            leaves |= np.minimum(values - low, high - values) < radii
        unsettled.append(start + np.flatnonzero(leaves))
        nearest.append(distances[leaves])
    chosen = np.concatenate(unsettled)
    return Means(rows, means), Unsettled(rows[chosen], cell.centres[chosen], np.vstack(nearest))


def ask(unsettled: Unsettled) -> Balls:
    return _balls(unsettled.centres, unsettled.nearest[:, -1].copy())


def reply(cell: Cell, asked: list[Balls], skipped: range, k: int) -> Replies:
    """Find this cell's centres in the balls of each asking cell, except the `skipped` cells."""
    replies: Replies = {}
    if not len(cell.centres):
        return replies
    box, tree = _box(cell.centres, 0.0), None
    for number, balls in enumerate(asked):
        if number in skipped or not len(near := balls.reaching(box)):
            continue
        tree = tree or _tree(cell)
        nearest = np.vstack([distances for _, distances in _query(tree, balls.centres[near], k)])
        holding = nearest[:, 0] < balls.radii[near]
        replies[number] = Reply(near[holding], nearest[holding])
    return replies


def settle(
    unsettled: Unsettled, number: int, replies: list[Replies], foreign: Array
) -> tuple[Means, Unsettled]:
    """Take in the replies to cell `number`. Centres that reach a foreign box stay unsettled."""
    nearest = unsettled.nearest.copy()
    for found in (each[number] for each in replies if number in each):
        both = np.hstack([nearest[found.balls], found.nearest])
        nearest[found.balls] = np.sort(both)[:, : nearest.shape[1]]
    still = _reach_any(unsettled.centres, nearest[:, -1], foreign)
    means = Means(unsettled.rows, nearest.mean(axis=1).astype(np.float32))
    return means, Unsettled(unsettled.rows[still], unsettled.centres[still], nearest[still])


def in_row_order(earlier: Array | float, count: int, found: list[Means]) -> Array:
    """A group's distances. Later means replace earlier ones."""
    distances = np.full(count, earlier, np.float32)
    for means in found:
        distances[means.rows] = means.values
    return distances


def _box(centres: Array, radii: Array | float) -> Array:
    axes = [values.astype(np.float64) for values in centres.T]
    low = [np.min(values - radii, initial=np.inf) for values in axes]
    high = [np.max(values + radii, initial=-np.inf) for values in axes]
    return np.array([low, high])


def _balls(centres: Array, radii: Array) -> Balls:
    return Balls(centres, radii, _box(centres, radii))


def _reach_any(centres: Array, radii: Array, boxes: Array) -> Array:
    reached = np.zeros(len(centres), bool)
    if len(boxes):
        balls = _balls(centres, radii)
        near = ((boxes[:, 0] <= balls.box[1]) & (balls.box[0] <= boxes[:, 1])).all(axis=1)
        for box in boxes[near]:
            reached[balls.reaching(box)] = True
    return reached


def _tree(cell: Cell) -> KDTree | None:
    # In float64, the distances are those that SciPy finds, and the search is no slower.
    return KDTree(cell.centres.astype(np.float64), leafsize=24) if len(cell.centres) else None


def _query(tree: KDTree | None, centres: Array, k: int) -> Iterator[tuple[int, Array]]:
    """Each slice's first index and (n, k) distances, which are infinite past the tree's size."""
    if tree is None:
        return
    step = max(1, DISTANCES_AT_ONCE // k)
    for start in range(0, len(centres), step):
        some = centres[start : start + step].astype(np.float64)
        distances, _ = kd_trees.nearest(tree, some, min(k, tree.n))
        if tree.n < k:
            distances = np.pad(distances, [(0, 0), (0, k - tree.n)], constant_values=np.inf)
        yield start, distances
