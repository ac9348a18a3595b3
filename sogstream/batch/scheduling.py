"""Running one dask task for each of many scenes, so that one which kills its worker fails alone."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.config

from sogstream.engine import running
from sogstream.engine.running import graph_of_calls, on_one_thread, run_calls
from sogstream.errors import ClusterError

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor

Calls = Sequence[Callable[[], Any]]
OnDone = Callable[[int, Any], None]  # is told a call's place and its result

WAITING_THREADS = 8
_TASKS_AT_ONCE = 4  # that a process is sent
_DIED = "this scene kills its worker process, perhaps for lack of memory"


def on_threads(label: str, calls: Calls, on_done: OnDone, *, waits: bool) -> None:
    """Calls that mostly wait get threads of their own, and compute on the shared ones."""
    threads = max(WAITING_THREADS, running.thread_count()) if waits else None
    run_calls(label, calls, on_done, here=True, waiting_threads=threads)


def on_waiting_threads(label: str, calls: Calls, on_done: OnDone) -> None:
    """Small jobs that wait for a network each keep to one thread, so that many wait at once.

    If the user has limited the threads that compute, the jobs share those instead.
    """
    if not dask.config.get("num_workers", None):
        calls = [partial(on_one_thread, call) for call in calls]
    on_threads(label, calls, on_done, waits=True)


def on_scheduler(get: Any, label: str, calls: Calls, on_done: OnDone) -> None:
    """A call that no worker survives has a ClusterError for its result."""
    if (client := running.client_of(get)) is None:
        run_calls(label, calls, on_done, here=False)
        return
    graph = graph_of_calls(label, [partial(on_one_thread, call) for call in calls])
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


def keeping_local_workers(get: Any) -> AbstractContextManager[object]:
    """A LocalCluster gives a worker up for good if that is down 15 s after one of its deaths.

    With many deadly scenes it would end up with none, and the batch would wait for ever.
    """
    cluster = getattr(running.client_of(get), "cluster", None)
    if type(cluster).__name__ != "LocalCluster":
        return nullcontext()
    return dask.config.set({"distributed.deploy.lost-worker-timeout": "1000 days"})


def in_processes(label: str, calls: Calls, on_done: OnDone) -> None:
    """Threads would spend small jobs waiting for the GIL. It ends early if processes cannot run.

    A call that no process survives has a ClusterError for its result.
    """
    from sogstream.batch.processes import process_pool, until_the_parent_ends

    if multiprocessing.current_process().daemon:
        return
    tasks = [partial(until_the_parent_ends, partial(on_one_thread, call)) for call in calls]
    left = graph_of_calls(label, tasks)

    def finish(key: Any, result: Any) -> None:
        del left[key]
        on_done(key[1], result)

    with suppress(BrokenExecutor, OSError, pickle.PicklingError):
        while left:
            with process_pool(running.thread_count()) as pool:
                suspects = _until_one_dies(pool, dict(left), finish)
            while suspects:  # one at a time, to find which of them it was
                with process_pool(1) as pool:
                    while suspects:
                        key = suspects.pop()
                        if _until_one_dies(pool, {key: left[key]}, finish):
                            finish(key, ClusterError(_DIED))
                            break


def _until_one_dies(
    pool: ProcessPoolExecutor, graph: running.Graph, on_done: running.OnDone
) -> list[Any]:
    """If a process dies, it gives the keys that had been sent and were not done."""
    import dask.multiprocessing
    from dask.callbacks import Callback

    sent: set[Any] = set()

    def finish(key: Any, result: Any, *_: object) -> None:
        sent.discard(key)
        on_done(key, result)

    pool.submit(int).result()  # a pool that cannot start is no fault of any task
    callbacks = [(None, None, lambda key, *_: sent.add(key), finish, None), *Callback.active]
    with suppress(BrokenExecutor):
        dask.multiprocessing.get(
            graph,
            list(graph),
            pool=pool,
            optimize_graph=False,
            chunksize=_TASKS_AT_ONCE,
            callbacks=callbacks,
        )
    return list(sent)
