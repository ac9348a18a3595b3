"""The dask graph of a conversion: tasks that write, and tasks that stitch their edges."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.format.kernels import Rows
from sogstream.store.chunk_writer import ChunkWriter, Edge, Edges
from sogstream.store.layout import Layout

_CHUNKS_PER_TASK = 4  # at least; small parts share a task
_TASKS_PER_THREAD = 4  # enough to keep all of them busy to the end
_SMALL_PART = 2**20


class Plan(NamedTuple):
    graph: dict[Any, Task]
    outputs: list[Any]


def plan(
    layout: Layout,
    writer: ChunkWriter,
    present: Container[str],
    threads: int,
    monitor: Monitor | None = None,
) -> Plan:
    """The tasks for every chunk whose key is not yet present, for so many `threads` to share."""
    token = os.urandom(8).hex()  # writing is no pure function, whose result could be reused
    graph: dict[Any, Task] = {}

    def add(kind: str, *call: Any) -> TaskRef:
        key = (f"{kind}-{token}", len(graph))
        graph[key] = Task(key, *call)
        return TaskRef(key)

    view, size, whole_parts = layout.view, layout.chunk_rows, takes_whole_parts(layout, threads)
    row_bytes = {name: spec.chunk_bytes / size for name, spec in layout.columns.items()}
    total = len(view) * sum(row_bytes.values())
    sides: dict[int, list[TaskRef]] = {}
    for run in _runs(layout):
        first, end = view.starts[run.start], view.starts[run.stop]
        groups = list(_groups(layout, writer, run, present))
        if groups and whole_parts:
            groups = [
                _Group(
                    [name for one in groups for name in one.names],
                    [unit for one in groups for unit in one.units],
                )
            ]
        for names, units in groups:
            share = (end - first) * sum(row_bytes.get(name, 0) for name in names) / total
            written = add("write", writer.write_units, units, monitor and monitor.within(share))
            for chunk in {first // size, (end - 1) // size}:
                sides.setdefault(chunk, []).append(add("edge", _edges_of, written, chunk))
    outputs = [add("stitch", writer.stitch, *edges) for edges in sides.values()]
    for index, palette in layout.palettes.items():
        if layout.centroids is not None and layout.centroids.key(index) not in present:
            outputs.append(add("palette", writer.write_palette, layout.centroids, index, *palette))
    return Plan(graph, [output.key for output in outputs])


def takes_whole_parts(layout: Layout, threads: int) -> bool:
    """Whether there are enough small parts that a task can take all fields of its own."""
    small = all(piece.part.count <= _SMALL_PART for piece in layout.view.pieces)
    return small and (threads == 1 or len(list(_runs(layout))) >= _TASKS_PER_THREAD * threads)


class _Group(NamedTuple):
    """Fields that share images, and what is left to do for them."""

    names: list[str]
    units: list[bulk.Unit]


def _edges_of(edges: Edges, chunk: int) -> list[Edge]:
    return edges.get(chunk, [])


def _runs(layout: Layout) -> Iterator[range]:
    """Consecutive pieces that one task takes."""
    starts, first = layout.view.starts, 0
    for end in range(1, len(starts)):
        if (
            starts[end] - starts[first] >= _CHUNKS_PER_TASK * layout.chunk_rows
            or end == len(starts) - 1
        ):
            yield range(first, end)
            first = end


def _groups(
    layout: Layout, writer: ChunkWriter, run: range, present: Container[str]
) -> Iterator[_Group]:
    recipes = {
        index: {name: layout.recipe(layout.view.pieces[index], name) for name in layout.names}
        for index in run
    }
    roles = {
        name: {role for made in recipes.values() for role in made[name].inputs}
        for name in layout.names
    }
    for names in bulk.group_by_image(roles):
        units = []
        for index in run:
            blocks = [
                (start, rows)
                for start, rows in _cut_at_chunks(layout, index)
                if any(
                    key not in present
                    for name in names
                    for key in writer.keys(name, start // layout.chunk_rows)
                )
            ]
            if blocks:
                units.append(bulk.Unit({name: recipes[index][name] for name in names}, blocks))
        if units:
            yield _Group(names, units)


def _cut_at_chunks(layout: Layout, index: int) -> Iterator[tuple[int, Rows]]:
    first, rows, size = layout.view.starts[index], layout.view.pieces[index].rows, layout.chunk_rows
    for boundary in range(first - first % size, first + len(rows), size):
        start = max(first, boundary)
        yield start, rows[start - first : boundary + size - first]
