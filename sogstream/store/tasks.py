"""The dask graph of a conversion, and running it on the scheduler that the user has chosen."""

from __future__ import annotations

import os
import sys
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.task_spec import Task, TaskRef

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.format.kernels import Rows
from sogstream.store.layout import Layout
from sogstream.store.writer import ChunkWriter, Edge, Edges
from sogstream.threads import CORES, on_worker

_CHUNKS_PER_TASK = 4  # at least; small parts share a task
_BYTES_IN_FLIGHT = 48 * 2**20 * CORES


def write_chunks(
    layout: Layout, writer: ChunkWriter, present: Container[str], monitor: Monitor
) -> None:
    """Write every chunk whose key is not yet present."""
    get = _scheduler()
    if get is not dask.threaded.get:
        graph, outputs = _graph(layout, writer, present, None)
        _run_elsewhere(get, graph, outputs, monitor)
        return
    own = monitor.within()
    graph, outputs = _graph(layout, writer, present, own)
    # These threads only wait: the work is on sogstream's pools. Their number bounds the memory.
    largest = max((piece.part.count for piece in layout.view.pieces), default=1)
    waits = writer.folder.remote or any(piece.part.remote for piece in layout.view.pieces)
    threads = max(2, min(8 if waits else CORES + 1, _BYTES_IN_FLIGHT // (8 * largest)))
    with ThreadPoolExecutor(threads, "sogstream-dask") as pool:
        try:
            get(graph, outputs, pool=pool)
        finally:
            own.stop()  # after a failure, nothing may go on writing


def _scheduler() -> Any:
    if on_worker():  # a task of the user's own, which has been given one core
        return dask.local.get_sync
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return dask.threaded.get  # asking dask would import distributed, which is slow
    return get_scheduler() or dask.threaded.get


def _run_elsewhere(get: Any, graph: dict[Any, Task], outputs: list[Any], monitor: Monitor) -> None:
    client = getattr(get, "__self__", None)
    if not hasattr(client, "cancel") or not outputs:
        get(graph, outputs)
        return
    from distributed import as_completed

    futures = get(graph, outputs, sync=False)
    try:
        for future in as_completed(futures):
            monitor.check()
            future.result()
            monitor.advance(1 / len(futures))
    finally:
        client.cancel(futures)  # type: ignore[union-attr]


def _graph(
    layout: Layout, writer: ChunkWriter, present: Container[str], monitor: Monitor | None
) -> tuple[dict[Any, Task], list[Any]]:
    token = os.urandom(8).hex()  # writing is no pure function, whose result could be reused
    graph: dict[Any, Task] = {}

    def add(kind: str, *call: Any) -> TaskRef:
        key = (f"{kind}-{token}", len(graph))
        graph[key] = Task(key, *call)
        return TaskRef(key)

    starts, size = layout.view.starts, layout.chunk_rows
    row_bytes = {name: spec.chunk_bytes / size for name, spec in layout.columns.items()}
    total = len(layout.view) * sum(row_bytes.values())
    sides: dict[int, list[TaskRef]] = {}
    for run in _runs(layout):
        first, end = starts[run.start], starts[run.stop]
        for names, units in _units(layout, writer, run, present):
            share = (end - first) * sum(row_bytes.get(name, 0) for name in names) / total
            written = add("write", writer.write_units, units, monitor and monitor.within(share))
            for chunk in {first // size, (end - 1) // size}:
                sides.setdefault(chunk, []).append(add("edge", _edges_of, written, chunk))
    outputs = [add("stitch", writer.stitch, *edges).key for edges in sides.values()]
    for index, palette in layout.palettes.items():
        if layout.centroids is not None and layout.centroids.key(index) not in present:
            outputs.append(
                add("palette", writer.write_palette, layout.centroids, index, *palette).key
            )
    return graph, outputs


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


def _units(
    layout: Layout, writer: ChunkWriter, run: range, present: Container[str]
) -> Iterator[tuple[list[str], list[bulk.Unit]]]:
    """For each group of fields that share images, what is left to do in these pieces."""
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
            yield names, units


def _cut_at_chunks(layout: Layout, index: int) -> Iterator[tuple[int, Rows]]:
    first, rows, size = layout.view.starts[index], layout.view.pieces[index].rows, layout.chunk_rows
    for boundary in range(first - first % size, first + len(rows), size):
        start = max(first, boundary)
        yield start, rows[start - first : boundary + size - first]
