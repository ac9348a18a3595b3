"""Worker processes for a batch. They clean up on Ctrl-C, and never outlive their parent."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

import dask.multiprocessing

from sogstream.engine.running import graph_of_calls
from sogstream.errors import ClusterError
from sogstream.io.background import cancelled_by
from sogstream.private_names import active_callbacks

_MOST_ON_WINDOWS = 61
_TASKS_AT_ONCE = 4  # how many tasks a process is sent at a time
_DIED = "this scene kills its worker process, perhaps for lack of memory"

_parent_has_left = threading.Event()  # set in a worker, once its parent wants no more work


class Processes(ExitStack):
    """Runs calls on dask's process scheduler. The workers are started anew after one dies."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = min(count, _MOST_ON_WINDOWS) if sys.platform == "win32" else count
        self._pool: ProcessPoolExecutor | None = None

    def run(
        self, label: str, calls: Sequence[Callable[[], Any]], on_done: Callable[[int, Any], None]
    ) -> None:
        """If a worker dies, the calls under way give a ClusterError, and the rest are not run."""
        graph = graph_of_calls(label, [partial(_until_the_parent_leaves, call) for call in calls])
        under_way: set[int] = set()

        def start(key: Any, *_: object) -> None:
            under_way.add(key[1])

        def finish(key: Any, result: Any, *_: object) -> None:
            under_way.remove(key[1])
            on_done(key[1], result)

        self._pool = self._pool or self.enter_context(_started_pool(self.count))
        try:
            dask.multiprocessing.get(
                graph,
                list(graph),
                pool=self._pool,
                optimize_graph=False,
                chunksize=_TASKS_AT_ONCE,
                callbacks=[(None, None, start, finish, None), *active_callbacks()],
            )
        except BrokenExecutor:
            self.close()
            self._pool = None
            for place in sorted(under_way):
                on_done(place, ClusterError(_DIED))


@contextmanager
def _started_pool(count: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    workers_end, parents_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (workers_end,))
    try:
        with _ctrl_c_held_back():
            trials = [pool.submit(int) for _ in range(count)]  # each starts a worker
        trials[0].result()  # so that no scene is blamed for a pool that cannot start
        yield pool
    finally:
        parents_end.close()
        pool.shutdown(cancel_futures=True)
        workers_end.close()


def _until_the_parent_leaves(call: Callable[[], Any]) -> Any:
    with cancelled_by(_parent_has_left):
        return call()


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Block Ctrl-C while workers start. They inherit the block, and so print no traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(pipe: Connection) -> None:
    """Once the parent closes the pipe, tasks clean up and end. A worker dies with its parent."""

    def follow() -> None:
        wait([pipe])
        _parent_has_left.set()
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    bytes(2**24)  # after freeing a block this large, glibc keeps one task's memory for the next
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
