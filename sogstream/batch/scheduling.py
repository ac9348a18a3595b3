"""Running one dask task for each of many scenes, so that one which kills its worker fails alone."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from sogstream.scene import running
from sogstream.scene.job import graph_of_calls
from sogstream.scene.running import ClusterError

Calls = Sequence[Callable[[], Any]]
OnDone = Callable[[int, Any], None]  # is told a call's place and its result

WAITING_THREADS = 8
_TASKS_AT_ONCE = 4  # that a process is sent


def on_threads(label: str, calls: Calls, on_done: OnDone, *, waits: bool) -> None:
    """Calls that mostly wait get threads of their own, and compute on the shared ones."""
    if graph := graph_of_calls(label, calls):
        threads = max(WAITING_THREADS, running.thread_count()) if waits else None
        report = partial(_report, on_done)
        running.run_here(graph, list(graph), report, in_order=True, waiting_threads=threads)


def on_scheduler(get: Any, label: str, calls: Calls, on_done: OnDone) -> None:
    """A call that no worker survives has a ClusterError for its result."""
    graph = graph_of_calls(label, [partial(_as_a_task, call) for call in calls])
    if (client := running.client_of(get)) is None:
        running.run_there(get, graph, list(graph), partial(_report, on_done))
        return
    suspects = []
    for key, result in running.as_finished(client, get(graph, list(graph), sync=False)):
        if isinstance(result, ClusterError) and len(calls) > 1:
            suspects.append(key[1])
        elif isinstance(result, BaseException) and not isinstance(result, ClusterError):
            raise result
        else:
            on_done(key[1], result)
    # The cluster also blames the tasks that were beside the deadly one, so each goes again alone.
    for place in suspects:
        on_scheduler(get, label, [calls[place]], lambda _, result, at=place: on_done(at, result))  # type: ignore[misc]


def in_processes(label: str, calls: Calls, on_done: OnDone) -> None:
    """Threads would spend small jobs waiting for the GIL. It ends early if a process dies."""
    import dask.multiprocessing
    from dask.callbacks import Callback

    from sogstream.batch.processes import process_pool, until_the_parent_ends

    if multiprocessing.current_process().daemon:
        return
    tasks = [partial(until_the_parent_ends, partial(_as_a_task, call)) for call in calls]
    graph = graph_of_calls(label, tasks)
    callbacks = [(None, None, None, lambda key, result, *_: on_done(key[1], result), None)]
    with (
        suppress(BrokenExecutor, OSError, pickle.PicklingError),
        process_pool(running.thread_count()) as pool,
    ):
        dask.multiprocessing.get(
            graph,
            list(graph),
            pool=pool,
            optimize_graph=False,
            chunksize=_TASKS_AT_ONCE,
            callbacks=[*callbacks, *Callback.active],
        )


def _as_a_task(call: Callable[[], Any]) -> Any:
    with running.as_a_task():
        return call()


def _report(on_done: OnDone, key: tuple[str, int], result: Any) -> None:
    on_done(key[1], result)
