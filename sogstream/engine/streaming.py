"""A job's results in order and in bounded memory: its graph is run a few tasks at a time.

Nothing waits for the consumer, so an iterator that is dropped needs no cleaning up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from dask.core import get_dependencies
from dask.task_spec import DataNode

from sogstream.engine import running
from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job, with_dependencies
from sogstream.engine.running import Graph
from sogstream.io.background import in_background, result_of
from sogstream.model.buffers import Key
from sogstream.model.parts import MakeDecoder
from sogstream.model.view import CHUNK_ROWS, View

T = TypeVar("T")

_STEP_BYTES = 2**25
_MOST_THREADS = 8  # up to this many threads get a task in each step, however wide the rows are


def stream(
    view: View,
    decoders: Mapping[str, MakeDecoder],
    function: Callable[[Block], T],
    *,
    rows: int,
    row_bytes: int,
    on_cluster: bool = False,
) -> Iterator[T]:
    """Yield `function` of each block of at most `rows`.

    The results are for this process, so a cluster computes them only if the caller asks for that,
    or if a user's dask array is among the fields.
    """
    job = Job(view, here=not (on_cluster or view.has_graphs))
    task_rows = rows * max(1, CHUNK_ROWS // rows)  # very small blocks share a task
    # All threads get equally many tasks, or some would wait at the end of each step.
    round_rows = min(job.threads, _MOST_THREADS) * task_rows
    step_rows = round_rows * max(1, round(_STEP_BYTES / (round_rows * row_bytes)))
    steps: list[list[Key]] = []
    rows_left = 0  # in the last step
    for run in view.runs(view.stops(task_rows)):
        if rows_left <= 0:
            steps.append([])
            rows_left = step_rows
        steps[-1].append(job.over("block", partial(_map, function, rows), run, decoders))
        # Limit how many pieces a step takes, because even a tiny one loads all of its buffers.
        [(_, piece)] = run
        rows_left -= max(len(piece.rows), task_rows // 8)
    yield from in_steps(job, steps)


def in_steps(job: Job, steps: list[list[Key]]) -> Iterator[Any]:
    """Run a job's tasks a step at a time, and yield the items of the lists that they return."""
    stepper = _Stepper(job.graph(), [key for step in steps for key in step], job.scheduler)
    results: list[list[Any]] = []
    for step, after in zip(steps, [*steps[1:], []], strict=False):
        compute = partial(stepper.compute, step, after)
        if job.threads > 1 and results:  # compute ahead while the caller takes the last step
            compute = partial(result_of, in_background(compute))
        yield from _drained(results)
        results = compute()
    yield from _drained(results)


def _map(function: Callable[[Block], T], rows: int, blocks: Iterator[Block]) -> list[T]:
    return [function(block) for block in split(blocks, rows)]


def _drained(results: list[list[T]]) -> Iterator[T]:
    while results:
        yield from results.pop(0)


class _Stepper:
    """Runs a graph step by step, and keeps what later steps need, so that nothing runs twice."""

    def __init__(self, graph: Graph, keys: Sequence[Key], scheduler: Any) -> None:
        self._graph, self._scheduler = graph, scheduler
        self._known: Graph = {}
        self._needs = {key: set(get_dependencies(graph, key)) - {key} for key in graph}
        self._users = Counter(need for key in self._missing(keys) for need in self._needs[key])

    def compute(self, keys: list[Key], after: list[Key]) -> list[Any]:
        """Run one step. To keep all threads busy, also decode the buffers of the step `after`."""
        tasks = self._missing([*(need for key in after for need in self._needs[key]), *keys])
        needed = [need for key in tasks for need in self._needs[key]]
        self._users.subtract(needed)
        graph = {key: self._known[key] for key in needed if key in self._known}
        graph.update({key: self._graph.pop(key) for key in tasks})
        kept = [key for key in tasks if self._users[key]]
        if self._scheduler is None:
            results = running.run_here(graph, [*keys, *kept], in_order=True)
        else:
            results = running.run_there(self._scheduler, graph, keys, lambda *_: None, kept)
        self._known = {key: node for key, node in self._known.items() if self._users[key]}
        for key, result in zip(kept, results[len(keys) :], strict=True):
            self._known[key] = (
                result if running.client_of(self._scheduler) else DataNode(key, result)
            )
        return results[: len(keys)]

    def _missing(self, keys: Sequence[Key]) -> list[Key]:
        return with_dependencies(keys, self._needs.__getitem__, self._known)
