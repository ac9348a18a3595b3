"""The one runner of batches and catalogs: a dask task for each scene, in two passes.

1. Each scene is a task that keeps to one thread: on the user's cluster, in worker processes, or on
   this process's threads. A scene that is too large for one thread declines.
2. Each scene that is left starts whole jobs, which spread over the cluster or the cores.

In either pass, a scene that kills its worker also ends the other scenes on that worker. So each
scene that ends in a ClusterError is tried once more, alone.

Windows allows at most 61 processes. A `measure` may read its scene from other threads, as DuckDB
does, so on a cluster the worker's dask scheduler is `synchronous` meanwhile.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import dask.config

from sogstream.engine import running, sharing
from sogstream.errors import ClusterError
from sogstream.formats.listing import Found
from sogstream.io.location import Location

Calls = Sequence[Callable[[], Any]]
OnDone = Callable[[int, Any], None]  # called with a task's position and its result
Workers = Callable[[str, Calls, OnDone], object]  # runs calls as tasks that have this label

_WAITING_THREADS = 8
_SCENES_PER_PROCESS = 32  # fewer do not pay for starting the process

_lock = threading.Lock()
_setting = ExitStack()  # holds dask's synchronous scheduler, for `running_users_code`
_users = 0  # how many of a worker's threads need the setting


class SceneTask(Protocol):
    @property
    def in_process(self) -> bool:
        """Whether only this process can reach the scene's files."""

    @property
    def waits(self) -> bool:
        """Whether the task mostly waits for a network."""

    @property
    def source(self) -> Found: ...

    def run(self, *, only_if_small: bool) -> Any:
        """Return the result. With `only_if_small`, a large scene declines by returning None."""


def run_each(
    label: str,
    tasks: Sequence[SceneTask],
    on_done: OnDone,
    *,
    processes: bool = False,
    destination: Location | None = None,
) -> None:
    """Run the tasks. `on_done` gets each result once: a ClusterError if a task kills workers."""
    left = dict(enumerate(tasks))

    def finish(place: int, result: Any) -> None:
        if isinstance(result, _Unseen):
            # If the file has changed for the client too, the second pass takes the scene.
            if _size_of(result.path) == result.size:
                raise sharing.unshared(result.path)
        elif result is not None:
            del left[place]
            on_done(place, result)

    def run_pass(workers: Workers, places: list[int], *, one_thread: bool) -> None:
        calls = {place: partial(_attempt, left[place], one_thread) for place in places}
        _run_and_retry_alone(partial(workers, label), calls, finish)

    scheduler, cores = running.chosen_scheduler(), running.thread_count()
    portable = [place for place, task in left.items() if not task.in_process]
    on_disk = [place for place in portable if not left[place].waits]
    waits = scheduler is not None or any(task.waits for task in tasks)
    threads = partial(_on_threads, max(_WAITING_THREADS, cores) if waits else cores)
    with _keeping_local_workers(scheduler):
        if scheduler is not None:
            with sharing.marking(destination) if destination else nullcontext(()) as marks:
                calls = {place: _for_worker(left[place], marks) for place in portable}
                _run_and_retry_alone(partial(_on_scheduler, scheduler, label), calls, finish)
        elif processes and _processes_pay(len(on_disk), cores):
            from sogstream.batch.processes import Processes

            # Where processes cannot run, the second pass takes the scenes.
            with suppress(BrokenExecutor, OSError, pickle.PicklingError), Processes(cores) as pool:
                run_pass(pool.run, on_disk, one_thread=True)
        elif _one_thread_each_pays(len(tasks), cores, waits=waits):
            run_pass(threads, list(left), one_thread=True)
        run_pass(threads, list(left), one_thread=False)


@contextmanager
def running_users_code() -> Iterator[None]:
    """Keep a user's `compute()` inside its task, if that is on a cluster.

    The `compute()` would submit tasks, and could wait for ever for a free thread. Only a setting
    of the worker's whole process prevents that, so the worker's threads share the setting.
    """
    global _users
    if not running.on_worker():
        yield
        return
    with _lock:
        if not _users:
            _setting.enter_context(dask.config.set(scheduler="synchronous"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _setting.close()


def _processes_pay(scenes: int, cores: int) -> bool:
    """Whether processes are worth starting. On threads, small scenes mostly wait for the GIL."""
    may_have_children = not multiprocessing.current_process().daemon
    return may_have_children and cores > 1 and scenes >= _SCENES_PER_PROCESS * cores


def _one_thread_each_pays(scenes: int, cores: int, *, waits: bool) -> bool:
    if waits:  # more scenes than cores then compute at once, which `num_workers` forbids
        return scenes > 1 and not dask.config.get("num_workers", None)
    return scenes >= 2 * cores


class _Unseen(NamedTuple):
    """A worker's answer if it lacks one of the client's files, or has another file of that name."""

    path: str
    size: int | None  # as the client saw it


def _size_of(path: str) -> int | None:
    with suppress(OSError):
        return 0 if os.path.isdir(path) else os.path.getsize(path)
    return None


def _for_worker(task: SceneTask, marks: sharing.Paths) -> Callable[[], Any]:
    sizes = {path: _size_of(path) for path in sharing.source_paths(task.source.origins)}
    return partial(_attempt_if_shared, task, sizes, marks)


def _attempt_if_shared(
    task: SceneTask, sizes: Mapping[str, int | None], marks: sharing.Paths
) -> Any:
    for path, size in sizes.items():
        if _size_of(path) != size:
            return _Unseen(path, size)
    for mark in marks:
        if not os.path.exists(mark):
            return _Unseen(mark, 0)
    return _attempt(task, one_thread=True)


def _attempt(task: SceneTask, one_thread: bool) -> Any:
    try:
        with running.as_a_task() if one_thread else nullcontext():
            return task.run(only_if_small=one_thread)
    except ClusterError as error:
        return ClusterError(str(error))  # without its traceback, which holds the scene's buffers


def _run_and_retry_alone(
    run: Callable[[Calls, OnDone], object], calls: Mapping[int, Callable[[], Any]], on_done: OnDone
) -> None:
    unreported = dict(calls)
    suspects: list[int] = []

    def report(places: list[int], index: int, result: Any) -> None:
        del unreported[places[index]]
        if isinstance(result, ClusterError):
            suspects.append(places[index])
        else:
            on_done(places[index], result)

    while unreported:  # a pool of processes stops at its first death
        run(list(unreported.values()), partial(report, list(unreported)))
    for place in suspects:
        run([calls[place]], partial(lambda place, _, result: on_done(place, result), place))


def _on_threads(count: int, label: str, calls: Calls, on_done: OnDone) -> None:
    """Use new threads, because a scene may wait for a job that needs the computing threads."""
    running.run_calls(label, calls, on_done, here=True, waiting_threads=count)


def _on_scheduler(get: Any, label: str, calls: Calls, on_done: OnDone) -> None:
    graph = running.graph_of_calls(label, calls)
    running.run_there(
        get, graph, list(graph), lambda key, result: on_done(key[1], result), survive_deaths=True
    )


def _keeping_local_workers(get: Any) -> AbstractContextManager[object]:
    """A LocalCluster gives a worker up for good if the worker is down 15 s after any of its deaths.

    If many scenes killed their workers, none would be left, and the batch would wait for ever.
    """
    cluster = getattr(running.client_of(get), "cluster", None)
    if type(cluster).__name__ != "LocalCluster":
        return nullcontext()
    return dask.config.set({"distributed.deploy.lost-worker-timeout": "1000 days"})
