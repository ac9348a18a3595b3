"""The dask graph of a conversion: tasks that write, and tasks that stitch their edges."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from sogstream.chunks.monitor import Monitor
from sogstream.store.chunk_writer import Edge, Edges
from sogstream.store.work import Work

_CHUNKS_PER_TASK = 4  # at least; small parts share a task
_TASKS_PER_THREAD = 4  # enough to keep all of them busy to the end
_SMALL_PART, _LARGE_TASK = 2**20, 2**21  # in rows


class Plan(NamedTuple):
    graph: dict[Any, Task]
    outputs: list[Any]


@dataclass(frozen=True, repr=False)
class _Step:
    """A call with a name. To find one, dask would pickle each of its arguments several times."""

    name: str
    call: Callable[..., object]

    def __call__(self, *results: object) -> object:
        return self.call(*results)

    def __dask_tokenize__(self) -> str:
        return self.name


def plan(work: Work, threads: int, monitor: Monitor | None = None) -> Plan:
    """The tasks for so many `threads` to share."""
    token = os.urandom(8).hex()  # writing is no pure function, whose result could be reused
    graph: dict[Any, Task] = {}

    def add(kind: str, call: Callable[..., object], *needed: TaskRef) -> TaskRef:
        key = (f"{kind}-{token}", len(graph))
        graph[key] = Task(key, _Step(str(key), call), *needed)
        return TaskRef(key)

    layout, writer = work.layout, work.writer
    view, size, wanted = layout.view, layout.chunk_rows, _TASKS_PER_THREAD * threads
    rows = max(_CHUNKS_PER_TASK * size, min(_LARGE_TASK, len(view) // (2 * wanted)))
    runs = list(_runs(view.starts, rows))
    # With few runs, or large parts, each group of fields gets a task of its own.
    small = all(piece.part.count <= _SMALL_PART for piece in view.pieces)
    whole_parts = threads == 1 or (small and len(runs) >= wanted)
    sides: dict[int, list[TaskRef]] = {}
    for run in runs:
        first, end = view.starts[run.start], view.starts[run.stop]
        groups = [list(work.units(run))] if whole_parts else work.groups(run)
        for units in groups:
            written = add("write", partial(writer.write_units, units, monitor))
            for chunk in {first // size, (end - 1) // size}:
                sides.setdefault(chunk, []).append(add("edge", partial(_edges_of, chunk), written))
    outputs = [add("stitch", writer.stitch, *edges) for edges in sides.values()]
    for palette_writer, units in work.palettes():
        outputs += [add("palette", partial(palette_writer.write_units, [unit])) for unit in units]
    return Plan(graph, [output.key for output in outputs])


def _edges_of(chunk: int, edges: Edges) -> list[Edge]:
    return edges.get(chunk, [])


def _runs(starts: list[int], rows: int) -> Iterator[range]:
    """Consecutive pieces that one task takes: this many rows or more."""
    first = 0
    for end in range(1, len(starts)):
        if starts[end] - starts[first] >= rows or end == len(starts) - 1:
            yield range(first, end)
            first = end
