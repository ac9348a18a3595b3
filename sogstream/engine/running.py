"""Running a dask graph: on this process's threads, or on the scheduler that the user has chosen."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import dask.config
import dask.local
import dask.system
import dask.threaded
from dask.callbacks import Callback
from dask.task_spec import Task, TaskRef

from sogstream.engine.cache import on_worker
from sogstream.errors import ClusterError
from sogstream.io.background import cancelled_on_exit, check_cancelled
from sogstream.model.buffers import Key

Graph: TypeAlias = dict[Key, Any]
OnDone: TypeAlias = Callable[[Key, Any], None]

_in_task = ContextVar("in_task", default=False)


def chosen_scheduler() -> Any:
    """The `get` of a Client or of another scheduler; None for this process's own threads."""
    get = _configured()
    return None if get in (dask.threaded.get, dask.local.get_sync) else get


def client_of(get: Any) -> Any:
    owner = getattr(get, "__self__", None)
    return owner if hasattr(owner, "nthreads") else None


def thread_count(get: Any = None) -> int:
    """How many tasks a scheduler runs at once. CPU_COUNT honours a container's quota."""
    if client := client_of(get):
        return max(1, sum(client.nthreads().values()))
    if _is_nested() or _configured() is dask.local.get_sync:
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


@contextmanager
def as_a_task() -> Iterator[None]:
    """Jobs inside stay on this thread, because their caller is one of many side by side."""
    token = _in_task.set(True)
    try:
        yield
    finally:
        _in_task.reset(token)


def run_here(
    graph: Graph,
    keys: Sequence[Key],
    on_done: OnDone | None = None,
    *,
    in_order: bool = False,
    waiting_threads: int | None = None,
) -> list[Any]:
    """On dask's threaded scheduler. When this returns or raises, no task is running any more.

    With `in_order`, tasks that need no others start in the graph's order. `waiting_threads` is
    for tasks that wait for jobs of their own, which then share the computing threads.
    """

    def start(_: Graph, state: dict[str, Any]) -> None:
        places = {key: place for place, key in enumerate(graph)}
        state["ready"].sort(key=places.__getitem__, reverse=True)

    def finish(key: Key, result: object, *_: object) -> None:
        check_cancelled()
        if on_done is not None:
            on_done(key, result)

    watchers = [] if _is_nested() else list(Callback.active)
    callbacks = [(None, start if in_order else None, None, finish, None), *watchers]
    threads = waiting_threads or thread_count()
    if _is_nested() or _configured() is dask.local.get_sync:
        with as_a_task():
            return list(dask.local.get_sync(graph, list(keys), callbacks=callbacks))
    pool = _Tasks(threads, waits=bool(waiting_threads))
    try:
        with cancelled_on_exit():
            return list(dask.threaded.get(graph, list(keys), pool=pool, callbacks=callbacks))
    finally:
        wait([task for task in pool.running.copy() if not task.cancel()])  # they may be writing


def run_there(
    get: Any, graph: Graph, keys: Sequence[Key], on_done: OnDone, kept: Sequence[Key] = ()
) -> list[Any]:
    """The results of `keys`, then those of `kept`, which a cluster keeps and gives as futures."""
    if (client := client_of(get)) is None:
        results = list(get(graph, [*keys, *kept]))
        for key, result in zip(keys, results, strict=False):
            on_done(key, result)
        return results
    futures, found = get(graph, [*keys, *kept], sync=False), {}
    try:
        for key, result in as_finished(client, futures[: len(keys)]):
            if isinstance(result, BaseException):
                raise result
            on_done(key, result)
            found[key] = result
    except BaseException:
        _release(client, futures)  # else the next job would inherit the errors of shared buffers
        raise
    return [*(found[key] for key in keys), *futures[len(keys) :]]


def as_finished(client: Any, futures: list[Any]) -> Iterator[tuple[Key, Any]]:
    """Each task's key, and its result or its error."""
    from distributed import KilledWorker, as_completed

    try:
        for future, result in as_completed(futures, with_results=True, raise_errors=False):
            check_cancelled()
            if future.status == "error":
                result = result[1]
            if isinstance(result, KilledWorker):
                result = ClusterError("workers kept dying on one task, perhaps for lack of memory")
            elif future.status == "cancelled":
                result = ClusterError("the cluster dropped a task")
            future.release()  # else the task would run again if its worker died
            yield future.key, result
    finally:
        _release(client, futures)


def _release(client: Any, futures: list[Any]) -> None:
    for future in futures if client.status == "running" else ():
        future.release()


def _is_nested() -> bool:
    return _in_task.get() or on_worker()


def _configured() -> Any:
    # With nothing chosen, asking dask would import distributed, which is slow.
    may_have_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    if _is_nested() or not may_have_chosen:
        return None
    from dask.base import get_scheduler

    get = get_scheduler()
    return getattr(get, "for_other_threads", get)  # a catalog may have put its own in front


@cache
def _computing_threads(count: int, process: int) -> ThreadPoolExecutor:
    """All jobs share them. Unlike dask's own pool, they are made anew after a fork."""
    return ThreadPoolExecutor(count, "sogstream-compute")


class _Tasks:
    """One graph's use of a pool of threads."""

    def __init__(self, threads: int, *, waits: bool) -> None:
        # With one more task queued, a thread need not wait for the scheduler to wake up.
        self._max_workers, self._waits = threads + 1, waits
        self._pool = (
            ThreadPoolExecutor(threads) if waits else _computing_threads(threads, os.getpid())
        )
        self.running: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        context = copy_context()
        context.run(_in_task.set, not self._waits)
        future = self._pool.submit(context.run, function, *arguments)
        self.running.add(future)
        future.add_done_callback(self.running.discard)
        return future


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

    if not here and (scheduler := chosen_scheduler()):
        graph = graph_of_calls(label, [partial(on_one_thread, one) for one in calls])
        return run_there(scheduler, graph, list(graph), report)
    graph = graph_of_calls(label, calls)
    return run_here(graph, list(graph), report, in_order=True, waiting_threads=waiting_threads)


def on_one_thread(function: Callable[[], Any]) -> Any:
    with as_a_task():
        return function()
