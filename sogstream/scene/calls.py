"""Plain calls as dask tasks."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef

from sogstream.io.background import check_cancelled
from sogstream.scene import running
from sogstream.scene.images import Key
from sogstream.scene.running import Graph


@dataclass(frozen=True, repr=False)
class Call:
    """A call with a name. To find one, dask would pickle each of its arguments several times."""

    name: Key
    function: Callable[..., Any]

    def __call__(self, *results: object) -> Any:
        check_cancelled()
        return self.function(*results)

    def __dask_tokenize__(self) -> Key:
        return self.name


def call(key: Key, function: Callable[..., Any], *needed: Key) -> Task:
    """A task that passes the results of the `needed` tasks to a function."""
    return Task(key, Call(key, function), *map(TaskRef, needed))


def graph_of_calls(label: str, calls: Sequence[Callable[[], Any]]) -> Graph:
    """The key of each task ends in the place of its call."""
    name = f"{label}-{os.urandom(8).hex()}"
    return {(name, place): call((name, place), one) for place, one in enumerate(calls)}


def run_calls(
    label: str,
    calls: Sequence[Callable[[], Any]],
    on_done: Callable[[int, Any], None] = lambda *_: None,
    *,
    here: bool,
    waiting_threads: int | None = None,
) -> list[Any]:
    """Tasks that need nothing of each other, on the user's cluster unless they must stay `here`.

    `on_done` is told each call's place and result. `waiting_threads` is as for `run_here`.
    """
    if not calls:
        return []

    def report(key: Key, result: Any) -> None:
        on_done(key[1], result)

    if not here and (scheduler := running.chosen_scheduler()):
        graph = graph_of_calls(label, [partial(on_one_thread, one) for one in calls])
        return running.run_there(scheduler, graph, list(graph), report)
    graph = graph_of_calls(label, calls)
    return running.run_here(
        graph, list(graph), report, in_order=True, waiting_threads=waiting_threads
    )


def on_one_thread(function: Callable[[], Any]) -> Any:
    with running.as_a_task():
        return function()
