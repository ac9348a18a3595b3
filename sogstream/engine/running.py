"""Running a dask graph: on this process's threads, or on the scheduler that the user has chosen.

A scheduler is passed around as dask's `get` function, and None stands for this process's threads.
A job that starts inside a task is nested, and stays on that task's thread.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import dask.config
import dask.local
import dask.system
import dask.threaded
from dask.callbacks import local_callbacks
from dask.task_spec import Task, TaskRef

from sogstream.engine import sharing
from sogstream.engine.progress import Progress
from sogstream.errors import ChangedError, ClusterError
from sogstream.io.background import cancelled_on_exit, check_cancelled
from sogstream.model.buffers import Key
from sogstream.private_names import active_callbacks, start_in_order

T = TypeVar("T")
Graph: TypeAlias = dict[Key, Any]
OnDone: TypeAlias = Callable[[Key, Any], None]

# A cluster may start its workers only once it has tasks, so a job cannot wait to count them.
_THREADS_OF_AN_EMPTY_CLUSTER = 16
_POLL_SECONDS = 0.05

_in_task = ContextVar("in_task", default=False)


# Tasks


@dataclass(frozen=True, repr=False)
class Call:
    """A function with a name. To make up a name, dask would pickle each argument several times."""

    name: Key
    function: Callable[..., Any]
    paths: sharing.Paths = ()  # on the client's disks, which a cluster's worker must see too

    def __call__(self, *results: object) -> Any:
        check_cancelled()
        if not (self.paths and on_worker()):
            return self.function(*results)
        sharing.check_sees(self.paths)
        try:
            return self.function(*results)
        except ChangedError as error:
            raise ChangedError(
                error.message + ". If it was not replaced, a worker does not share the client's "
                "disk, and has at most a copy of the file"
            ) from None

    def __dask_tokenize__(self) -> Key:
        return self.name


def call(key: Key, function: Callable[..., Any], *needed: Key, paths: sharing.Paths = ()) -> Task:
    """A task that passes the results of the `needed` tasks to a function."""
    return Task(key, Call(key, function, paths), *map(TaskRef, needed))


def graph_of_calls(label: str, calls: Sequence[Callable[[], Any]]) -> Graph:
    """Make a task for each call. Each key is unique, and ends in the position of its call."""
    name = f"{label}-{os.urandom(8).hex()}"
    paths = sharing.required()
    return {
        (name, place): call((name, place), function, paths=paths)
        for place, function in enumerate(calls)
    }


@contextmanager
def as_a_task() -> Iterator[None]:
    """Jobs that start inside stay on this thread, because other tasks use the other cores."""
    token = _in_task.set(True)
    try:
        yield
    finally:
        _in_task.reset(token)


def on_one_thread(function: Callable[[], Any]) -> Any:
    with as_a_task():
        return function()


# Which scheduler


def chosen_scheduler() -> Any:
    """The `get` of a Client or of another scheduler; None for this process's own threads."""
    get = _configured_scheduler()
    return None if get in (dask.threaded.get, dask.local.get_sync) else get


def client_of(get: Any) -> Any:
    """Return the Client that a scheduler's `get` belongs to, or None."""
    owner = getattr(get, "__self__", None)
    return owner if hasattr(owner, "nthreads") else None


def thread_count(get: Any = None) -> int:
    """How many tasks a scheduler runs at once. CPU_COUNT honours a container's quota."""
    if client := client_of(get):
        return sum(client.nthreads().values()) or _THREADS_OF_AN_EMPTY_CLUSTER
    if _stays_on_this_thread():
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def on_worker() -> bool:
    """Whether this runs in a task of a dask cluster."""
    # Importing distributed is slow, and another thread may be halfway through it.
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker() is not None
    return False


def _is_nested() -> bool:
    return _in_task.get() or on_worker()


def _stays_on_this_thread() -> bool:
    return _is_nested() or _configured_scheduler() is dask.local.get_sync


def _configured_scheduler() -> Any:
    # With nothing chosen, asking dask would import distributed, which is slow.
    may_have_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    if _is_nested() or not may_have_chosen:
        return None
    from dask.base import get_scheduler

    return get_scheduler()


# On this process's threads


def run_here(
    graph: Graph,
    keys: Sequence[Key],
    on_done: OnDone | None = None,
    *,
    in_order: bool = False,
    waiting_threads: int | None = None,
) -> list[Any]:
    """The results of `keys`. When this returns or raises, no task is running any more.

    With `in_order`, tasks that need no others start in the graph's order. Tasks that start
    further jobs and wait for them must not occupy the computing threads, which those jobs need.
    Such tasks get `waiting_threads` new threads instead.
    """

    def start(_: Graph, state: dict[str, Any]) -> None:
        if in_order:
            start_in_order(graph, state)

    def finish(key: Key, result: object, *_: object) -> None:
        check_cancelled()
        if on_done is not None:
            on_done(key, result)

    callbacks = [(None, start, None, finish, None), *(() if _is_nested() else active_callbacks())]
    if _stays_on_this_thread():
        with as_a_task():
            return list(dask.local.get_sync(graph, list(keys), callbacks=callbacks))
    threads = waiting_threads or thread_count()
    with ExitStack() as stack:
        if waiting_threads:
            stack.enter_context(local_callbacks())  # a progress bar follows only the outer graph
            pool = stack.enter_context(ThreadPoolExecutor(threads, "sogstream-wait"))
        else:
            pool = _computing_threads(threads, os.getpid())
        submit = stack.enter_context(_submitting_to(pool, nested=not waiting_threads))
        stack.enter_context(cancelled_on_exit())
        # With one more task queued, a thread need not wait for the scheduler to wake up.
        results = dask.local.get_async(
            submit, threads + 1, graph, list(keys), callbacks=callbacks, get_id=threading.get_ident
        )
        return list(results)


@cache
def _computing_threads(count: int, process: int) -> ThreadPoolExecutor:
    """All jobs share these threads. Unlike dask's own pool, they are made anew after a fork."""
    return ThreadPoolExecutor(count, "sogstream-compute")


@contextmanager
def _submitting_to(pool: ThreadPoolExecutor, *, nested: bool) -> Iterator[Callable[..., Any]]:
    """Yield one graph's `submit`. On exit, wait for its running tasks, which may be writing."""
    unfinished: set[Future[Any]] = set()

    def submit(function: Callable[..., Any], *arguments: object) -> Future[Any]:
        context = copy_context()
        context.run(_in_task.set, nested)
        future = pool.submit(context.run, function, *arguments)
        unfinished.add(future)
        future.add_done_callback(unfinished.discard)
        return future

    try:
        yield submit
    finally:
        wait([future for future in unfinished.copy() if not future.cancel()])


# On the user's scheduler


def run_there(
    get: Any,
    graph: Graph,
    keys: Sequence[Key],
    on_done: OnDone,
    kept: Sequence[Key] = (),
    *,
    survive_deaths: bool = False,
) -> list[Any]:
    """The results of `keys`, then those of `kept`, which a cluster keeps and gives as futures.

    When this raises, no task is running any more. With `survive_deaths`, a task that the cluster
    has given up has a ClusterError for its result, and the other tasks go on.
    """
    if client_of(get) is None:
        results = list(get(graph, [*keys, *kept]))
        for key, result in zip(keys, results, strict=False):
            on_done(key, result)
        return results
    futures = get(graph, [*keys, *kept], sync=False)
    found = {}
    try:
        for key, result in _as_finished(futures[: len(keys)]):
            is_survived = survive_deaths and isinstance(result, ClusterError)
            if isinstance(result, BaseException) and not is_survived:
                raise result
            on_done(key, result)
            found[key] = result
    except BaseException:
        _stop(graph, futures)
        raise
    return [*(found[key] for key in keys), *futures[len(keys) :]]


def _as_finished(futures: list[Any]) -> Iterator[tuple[Key, Any]]:
    """Each task's key, and its result or its error."""
    from distributed import KilledWorker, as_completed

    if not futures:
        return
    loop = futures[0].client.loop  # as_completed would look for the default client
    for future, result in as_completed(futures, loop, with_results=True, raise_errors=False):
        check_cancelled()
        if future.status == "error":
            result = result[1]
        if isinstance(result, KilledWorker):
            result = ClusterError("workers kept dying on one task, perhaps for lack of memory")
        elif future.status == "cancelled":
            result = ClusterError("the cluster dropped a task")
        future.release()  # else the task would run again if its worker died
        yield future.key, result


def _stop(graph: Graph, futures: list[Any]) -> None:
    """Drop the graph's tasks, and wait for the running ones, which dask cannot interrupt."""
    client = futures[0].client
    if client.status != "running":
        return
    for future in futures:
        future.release()  # else the next job would inherit the errors of shared buffers

    def is_busy() -> bool:
        # The scheduler forgets a dropped task at once, so only its worker knows that it runs.
        assigned = client.processing()
        try:
            started = client.call_stack()
        except OSError:  # a worker has died while it was asked
            return True
        return any(key in graph for keys in (*assigned.values(), *started.values()) for key in keys)

    # Check twice: a worker that has not yet heard of the drop may be between two tasks.
    idle_checks = 0
    with suppress(OSError):  # the scheduler is gone
        while idle_checks < 2 and client.status == "running":
            time.sleep(_POLL_SECONDS)
            idle_checks = 0 if is_busy() else idle_checks + 1


# On this process's threads or the user's scheduler


def run_weighted(
    label: str,
    calls: Sequence[tuple[Callable[[], T], int]],
    progress: Progress,
    *,
    here: bool,
    threads_each: int = 1,
) -> list[T]:
    """Run calls that each come with their number of splats, and may run jobs of their own.

    A call that takes the memory of several threads is given that many, by `threads_each`.
    """
    total, done = sum(weight for _, weight in calls), 0

    def advance(place: int, _: object) -> None:
        nonlocal done
        done += calls[place][1]
        progress(done / total)

    functions = [function for function, _ in calls]
    # Fewer calls at once than threads spread their jobs over all threads. Others take one each.
    at_once = min(len(calls), max(2, thread_count() // threads_each))
    is_few = at_once < thread_count() or len(calls) <= thread_count()
    return run_calls(
        label, functions, advance, here=here, waiting_threads=at_once if is_few else None
    )


def run_calls(
    label: str,
    calls: Sequence[Callable[[], Any]],
    on_done: Callable[[int, Any], None] = lambda *_: None,
    *,
    here: bool,
    waiting_threads: int | None = None,
) -> list[Any]:
    """Independent calls, as a task each, on the user's scheduler unless they must stay `here`.

    `on_done` gets each call's position and result. `waiting_threads` is as for `run_here`.
    """
    if not calls:
        return []

    def report(key: Key, result: Any) -> None:
        on_done(key[1], result)

    if not here and (scheduler := chosen_scheduler()):
        graph = graph_of_calls(label, [partial(on_one_thread, function) for function in calls])
        return run_there(scheduler, graph, list(graph), report)
    graph = graph_of_calls(label, calls)
    return run_here(graph, list(graph), report, in_order=True, waiting_threads=waiting_threads)
