"""Distances from one scene's centres to another's. One group of each is in memory at a time."""

from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, TaskRef
from dask.tokenize import tokenize
from pykdtree.kdtree import KDTree

from sogstream.engine.dask_arrays import field_array
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.ops.cells import Points, morton_codes_of
from sogstream.ops.invalid import with_nan_centres_if_invalid
from sogstream.ops.kd_trees import nearest
from sogstream.ops.neighbours import groups
from sogstream.ops.neighbours.graph import Graph, Reloader, boxes_of_blocks
from sogstream.ops.neighbours.searching import Cell, Means, in_row_order
from sogstream.ops.ordering import ascending
from sogstream.ops.placing import between_coordinates

_NEAR = 16  # in spacings of a cell's centres; a k-d tree gets slow for points that are further


def distances_to(view: View, other: View) -> da.Array:
    matrix = between_coordinates(view, other)
    ours, theirs = (field_array(with_nan_centres_if_invalid(v), "means") for v in (view, other))
    token = tokenize(ours, theirs, matrix, groups.GROUP_ROWS)
    graph, their_graph = Graph(ours, 0, token), Graph(theirs, 0, f"other-{token}")
    their_graph.tasks = graph.tasks
    our_groups, their_groups = _groups(view, graph.sizes), _groups(other, their_graph.sizes)
    ready: TaskRef | None = None

    def loader(centres: da.Array) -> Any:
        return Reloader(centres, graph.tasks, ready, tokenize(ready.key)) if ready else TaskRef

    distances = []
    for blocks in our_groups:
        pieces = graph.pieces(*graph.plan(blocks, loader(ours)))
        asking = [graph.add("asking", _in_morton_order, each) for each in pieces]
        found = [graph.add("unknown", _unknown, points) for points in asking]
        for their_blocks in their_groups:
            cells = List(*their_graph.cells(*their_graph.plan(their_blocks, loader(theirs))))
            pairs = zip(asking, found, strict=True)
            found = [graph.add("search", _search, *pair, cells, matrix) for pair in pairs]
            ready = graph.add("ready", len, List(*found))
        rows = int(graph.sizes[blocks].sum())
        distances.append(graph.add("order", in_row_order, np.nan, rows, List(*found)))
    return graph.array(our_groups, distances, theirs)


def _groups(view: View, sizes: Array) -> list[Array]:
    """Blocks that overlap are parted too, since every group meets all of the other scene's."""
    found = groups.group_blocks(sizes, boxes_of_blocks(view)) if len(view) else []
    counts = [min(len(blocks), -(-sizes[blocks].sum() // groups.GROUP_ROWS)) for blocks in found]
    return [part for pair in zip(found, counts, strict=True) for part in np.array_split(*pair)]


def _in_morton_order(pieces: list[Points]) -> Points:
    points = Points.joined(pieces)
    return points.take(ascending(morton_codes_of(points.centres) >> 15))


def _unknown(points: Points) -> Means:
    return Means(points.rows, np.full(len(points.rows), np.inf, np.float32))


def _search(asking: Points, known: Means, cells: list[Cell], matrix: Array) -> Means:
    """Lower the known distances. In float64, the move between the origins loses nothing."""
    points, least = np.einsum("ij,jn->in", matrix[:3, :3], asking.centres), known.values.copy()
    points += matrix[:3, 3:]
    unanswered = []
    for cell in (cell for cell in cells if len(cell.rows) and len(least)):
        centres = np.ascontiguousarray(cell.centres.T)
        steps = np.diff(centres[:, :: len(cell.rows) // 1024 + 1].astype(float), prepend=0)
        reach = _NEAR * np.median(abs(steps).max(axis=0)) / np.sqrt(len(cell.rows) / 1024)
        box = _box(centres)
        if len(rows := np.flatnonzero(_are_within(points, box, reach))):
            some = points.take(rows, axis=1)
            near = centres.compress(_are_within(centres, _box(some), reach), axis=1)
            least[rows] = np.minimum(least[rows], _distances(some, near, reach))
        unanswered.append((cell, box, reach))
    for cell, box, reach in unanswered:
        rows = np.flatnonzero(least > reach)
        rows = rows[_gaps(points.take(rows, axis=1), box) < least[rows]]
        _search_far(points, rows, cell.centres.T, least)
    return Means(known.rows, least)


def _search_far(points: Array, rows: Array, centres: Array, least: Array) -> None:
    """Halve the points again and again, and keep only the centres that may be nearest to a half."""
    if not len(rows):
        return
    low, high = box = _box(some := points.take(rows, axis=1))
    centres = centres.compress(_gaps(centres, box) < least[rows].max(), axis=1)
    if centres.size:
        # A centre is dropped if the one nearest to the box's middle beats it in all of the box.
        middle = (low + high) / 2
        best = centres[:, [_gaps(centres, (middle, middle)).argmin()]].astype(float)
        offsets = centres - best
        excess = offsets * (offsets + 2 * (best - middle)) - (high - low) * abs(offsets)
        centres = centres.compress(excess.sum(axis=0) <= 0, axis=1)
    if len(rows) <= 1024 or centres.shape[1] <= 256:
        least[rows] = np.minimum(least[rows], _distances(some, centres))
        return
    order = some[(high - low).argmax()].argpartition(len(rows) // 2)
    for half in np.array_split(rows[order], 2):
        _search_far(points, half, centres, least)


def _distances(points: Array, centres: Array, reach: float | None = None) -> Array:
    if not centres.size:
        return np.array(np.inf)
    tree = KDTree(np.ascontiguousarray(centres.T, float), leafsize=24)
    return nearest(tree, np.ascontiguousarray(points.T), 1, reach)[0][:, 0]


def _box(points: Array) -> Array:
    return np.array([points.min(axis=1), points.max(axis=1)], float)[..., None]


def _are_within(points: Array, box: Array, reach: float) -> Array:
    return np.asarray(((box[0] - reach <= points) & (points <= box[1] + reach)).all(axis=0))


def _gaps(points: Array, box: Any) -> Array:
    return np.asarray(np.linalg.norm(points - points.clip(*box), axis=0))
