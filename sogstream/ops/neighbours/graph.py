"""The tasks of a search for neighbours, on top of the graph of the centres."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from sogstream.engine.dask_arrays import field_array
from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.ops import cells
from sogstream.ops.cells import Cut, Points
from sogstream.ops.invalid import with_nan_centres_if_invalid
from sogstream.ops.neighbours import searching
from sogstream.ops.neighbours.groups import group_blocks
from sogstream.private_names import graph_nodes

CELL_ROWS = 400_000
SAMPLES_PER_CELL = 1024
# Each run of blocks gives a piece to each cell, so these two limits bound a group's tasks.
MOST_CELLS = 256
MOST_RUNS = 24
NO_BOXES = np.empty((0, 2, 3))


def knn_distances(view: View, k: int) -> da.Array:
    """Return the mean distance from each centre to its `k` nearest others.

    An invalid splat gets NaN, and is no neighbour.
    """
    centres = field_array(with_nan_centres_if_invalid(view), "means")
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise OptionError(f"k must be a whole number of at least 1, not {k!r}")
    if not len(centres):
        empty: da.Array = da.empty(0, dtype=np.float32, chunks=centres.chunks[:1])
        return empty
    if len(centres) <= k:
        raise OptionError(f"{k} neighbours need more than {k} splats, and there are {len(centres)}")
    boxes, sizes = boxes_of_blocks(view), np.array(centres.chunks[0])
    groups = group_blocks(sizes, boxes)
    graph = Graph(centres.rechunk({1: -1}), int(k), tokenize(centres, boxes, k, groups, CELL_ROWS))
    searches = [graph.search(blocks, _foreign(boxes, sizes, blocks)) for blocks in groups]
    if len(searches) == 1:
        return graph.array(groups, [searches[0].distances])
    return graph.array(groups, graph.search_across(searches))


def boxes_of_blocks(view: View) -> Array:
    blocks_of_pieces = [-(-len(piece.rows) // view.block_rows) for piece in view.pieces]
    return view.boxes().repeat(blocks_of_pieces, axis=0)


def _foreign(boxes: Array, sizes: Array, blocks: Array) -> Array:
    """Return the distinct boxes of all blocks other than `blocks`."""
    return np.unique(boxes[np.setdiff1d(np.flatnonzero(sizes), blocks)], axis=0)


@dataclass(frozen=True)
class _Search:
    """A group that has been searched within itself."""

    blocks: Array
    region: TaskRef
    distances: TaskRef
    unsettled: list[TaskRef]  # of each cell


class Graph:
    def __init__(self, centres: da.Array, k: int, token: str) -> None:
        self.centres, self.k, self.token = centres, k, token
        self.sizes = np.array(centres.chunks[0])
        self.tasks: dict[Any, Any] = {}
        self.counts: dict[str, int] = defaultdict(int)

    def add(self, step: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"knn-{step}-{self.token}", self.counts[step])
        self.counts[step] += 1
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def unpack(self, step: str, whole: TaskRef, count: int) -> list[TaskRef]:
        """A task for each item, so that each is moved and freed by itself."""
        return [self.add(step, operator.getitem, whole, index) for index in range(count)]

    def gather(self, step: str, items: Iterable[TaskRef]) -> TaskRef:
        return self.add(step, list, List(*items))

    def plan(
        self, blocks: Array, load: Callable[[Any], TaskRef]
    ) -> tuple[list[TaskRef], TaskRef, int]:
        """A group's runs, the cuts between its cells, and the number of those cells."""
        rows = int(self.sizes[blocks].sum())
        count = min(math.ceil(rows / CELL_ROWS), MOST_CELLS)
        runs = self.runs(blocks, load)
        step = max(1, rows // (count * SAMPLES_PER_CELL))
        samples = [self.add("sample", _sample, run, step) for run in runs]
        return runs, self.add("plan", _plan, List(*samples), count), count

    def search(self, blocks: Array, foreign: Array) -> _Search:
        rows = int(self.sizes[blocks].sum())
        runs, region, count = self.plan(blocks, TaskRef)
        group_cells = self.cells(runs, region, count)
        others = self.add("foreign", np.asarray, foreign)

        means, unsettled = [], []
        for number, cell in enumerate(group_cells):
            box = self.add("box", _cell_box, region, number)
            found = self.add("search", searching.search_own, cell, box, others, self.k)
            done, rest = self.unpack("found", found, 2)
            means.append(done)
            unsettled.append(rest)
        asked = self.ask(unsettled)
        replies = [self.reply(cell, asked, range(n, n + 1)) for n, cell in enumerate(group_cells)]
        later, unsettled = self.settle(unsettled, replies, others)
        distances = self.add("order", searching.in_row_order, np.nan, rows, List(*means, *later))
        return _Search(blocks, region, distances, unsettled)

    def search_across(self, searches: list[_Search]) -> list[TaskRef]:
        """Each group's distances, once its unsettled centres have asked the other groups."""
        unsettled = [cell for search in searches for cell in search.unsettled]
        asked = self.ask(unsettled)
        # Waiting for the distances too lets dask free a group's other results before the next.
        ready = self.add("ready", _last, *(search.distances for search in searches), asked, None)
        load = Reloader(self.centres, self.tasks, ready, self.token)
        replies: list[TaskRef] = []
        spans = []
        for search in searches:
            start, count = len(replies), len(search.unsettled)
            spans.append(range(start, start + count))
            group_cells = self.cells(self.runs(search.blocks, load), search.region, count)
            replies += [self.reply(cell, asked, spans[-1]) for cell in group_cells]
        means, _ = self.settle(unsettled, replies, NO_BOXES)
        return [
            self.add(
                "correct",
                searching.in_row_order,
                search.distances,
                int(self.sizes[search.blocks].sum()),
                List(*means[span.start : span.stop]),
            )
            for search, span in zip(searches, spans, strict=True)
        ]

    def runs(self, blocks: Array, load: Callable[[Any], TaskRef]) -> list[TaskRef]:
        """A group's centres in a few long runs of blocks."""
        sizes = self.sizes[blocks]
        starts = sizes.cumsum() - sizes
        run_of_block = starts // max(CELL_ROWS, math.ceil(sizes.sum() / MOST_RUNS))
        runs = []
        for run in np.unique(run_of_block):
            members = np.flatnonzero(run_of_block == run)
            loaded = [load((self.centres.name, block, 0)) for block in blocks[members].tolist()]
            runs.append(self.add("run", _points, List(*loaded), int(starts[members[0]])))
        return runs

    def pieces(self, runs: list[TaskRef], region: TaskRef, count: int) -> list[List]:
        """For each cell, its centres from each run."""
        splits = [self.add("split", cells.divided, run, region) for run in runs]
        pieces = zip(*(self.unpack("piece", split, count) for split in splits), strict=True)
        return [List(*each) for each in pieces]

    def cells(self, runs: list[TaskRef], region: TaskRef, count: int) -> list[TaskRef]:
        pieces = self.pieces(runs, region, count)
        return [self.add("cell", searching.make_cell, each, self.k) for each in pieces]

    def ask(self, unsettled: list[TaskRef]) -> TaskRef:
        return self.gather("asked", (self.add("ask", searching.ask, cell) for cell in unsettled))

    def reply(self, cell: TaskRef, asked: TaskRef, skipped: range) -> TaskRef:
        return self.add("reply", searching.reply, cell, asked, skipped, self.k)

    def settle(
        self, unsettled: list[TaskRef], replies: list[TaskRef], foreign: TaskRef | Array
    ) -> tuple[list[TaskRef], list[TaskRef]]:
        """Each cell's corrected means, and its centres that are unsettled even so."""
        gathered = self.gather("replies", replies)
        pairs = [
            self.unpack(
                "settled", self.add("settle", searching.settle, *pair, gathered, foreign), 2
            )
            for pair in zip(unsettled, range(len(unsettled)), strict=True)
        ]
        return [means for means, _ in pairs], [rest for _, rest in pairs]

    def array(self, groups: list[Array], distances: list[TaskRef], *others: da.Array) -> da.Array:
        name = f"knn-distances-{self.token}"
        for block in np.flatnonzero(self.sizes == 0).tolist():
            self.tasks[name, block] = Task((name, block), np.empty, 0, np.float32)
        for blocks, whole in zip(groups, distances, strict=True):
            stops = self.sizes[blocks].cumsum().tolist()
            for block, start, stop in zip(blocks.tolist(), [0, *stops], stops, strict=False):
                self.tasks[name, block] = Task((name, block), _rows, whole, start, stop)
        inputs: list[Any] = [self.centres, *others]
        graph = HighLevelGraph.from_collections(name, self.tasks, inputs)
        return da.Array(graph, name, self.centres.chunks[:1], meta=np.empty(0, np.float32))


class Reloader:
    """Copies of an array's tasks that wait for `ready`, so that no block is held until then.

    dask's own `bind` copies only tasks that are in the older form of tuples.
    """

    def __init__(self, array: da.Array, tasks: dict[Any, Any], ready: TaskRef, token: str) -> None:
        nodes = graph_nodes(array.__dask_graph__())
        # Constants stay as they are, and so do a cluster's futures, which are not among the nodes.
        computed = [key for key, node in nodes.items() if not isinstance(node, DataNode)]
        self.keys: dict[Any, Any] = {key: f"knn-reload-{tokenize(token, key)}" for key in computed}
        for key, copy in self.keys.items():
            node = nodes[key].substitute(self.keys, key=copy)
            first = not any(dependency in self.keys for dependency in nodes[key].dependencies)
            tasks[copy] = Task(copy, _last, ready, node) if first else node

    def __call__(self, key: Any) -> TaskRef:
        return TaskRef(self.keys.get(key, key))


def _last(*values: Any) -> Any:
    return values[-1]


def _points(blocks: list[Array], first: int) -> Points:
    """The finite centres of some blocks. `first` is their first row in the group."""
    centres = np.empty((3, count := sum(map(len, blocks))), np.float32)
    np.concatenate(blocks, out=centres.T)
    points = Points(
        centres, np.arange(first, first + count, dtype=np.min_scalar_type(first + count))
    )
    is_finite = np.isfinite(centres)
    return points if is_finite.all() else points.take(np.flatnonzero(is_finite.all(axis=0)))


def _sample(points: Points, step: int) -> Points:
    return points.take(np.arange(0, len(points.rows), step))


def _plan(samples: list[Points], count: int) -> Cut | None:
    return cells.plan(Points.joined(samples), count)


def _cell_box(region: Cut | None, number: int) -> Array:
    return cells.boxes(region)[number]


def _rows(distances: Array, start: int, stop: int) -> Array:
    return distances[start:stop].copy()
