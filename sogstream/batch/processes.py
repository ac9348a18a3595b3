"""A pool for dask's process scheduler. Its workers clean up on Ctrl-C, and never outlive us."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

from sogstream.io.background import cancelled_by

_ended = threading.Event()  # in a worker: its parent wants no more


@contextmanager
def process_pool(count: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count, context, _start_worker, (theirs,))
    try:
        with _ctrl_c_held_back():
            for _ in range(count):  # each of these starts a worker
                pool.submit(int)
        yield pool
    finally:
        ours.close()
        pool.shutdown(cancel_futures=True)
        theirs.close()


def until_the_parent_ends(call: Callable[[], Any]) -> Any:
    with cancelled_by(_ended):
        return call()


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Workers inherit this, so Ctrl-C cannot break into their start with a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(pipe: Connection) -> None:
    """Once the parent closes the pipe, tasks clean up and end. If it dies, so does the worker."""

    def follow() -> None:
        wait([pipe])
        _ended.set()
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    bytes(2**24)  # once it has freed a block this large, glibc keeps one task's memory for the next
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
