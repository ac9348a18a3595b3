"""Worker processes, for many small jobs that threads would spend waiting for the GIL."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from sogstream.threads import CORES, abandonable

T = TypeVar("T")
R = TypeVar("R")

_JOBS_AT_ONCE = 4

_ended = threading.Event()  # in a worker: its parent wants no more


def map_in_processes(function: Callable[[T], R], jobs: Sequence[T]) -> Generator[R, None, None]:
    """The results in order. They end early if a process dies, or if none can be used."""
    if multiprocessing.current_process().daemon or not _pickles(jobs[0]):
        return
    with suppress(BrokenExecutor, OSError):
        context = multiprocessing.get_context("spawn")
        theirs, ours = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(CORES, context, _start_worker, (theirs,))
        try:
            with _ctrl_c_held_back():
                results = pool.map(partial(_run, function), jobs, chunksize=_JOBS_AT_ONCE)
            yield from results
        finally:
            ours.close()
            pool.shutdown(cancel_futures=True)
            theirs.close()


def _pickles(job: object) -> bool:
    """The pool would hang on one that does not."""
    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return bool(pickle.dumps(job))
    return False


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Workers inherit this, so Ctrl-C cannot break into their start with a traceback."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(pipe: Connection) -> None:
    # Once it has freed a block this large, glibc keeps one job's memory for the next.
    bytes(2**24)
    _follow_parent(pipe)


def _follow_parent(pipe: Connection) -> None:
    """Once the parent closes the pipe, jobs clean up and end. If it dies, so does the worker."""

    def follow() -> None:
        wait([pipe])
        _ended.set()
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _run(function: Callable[[T], R], job: T) -> R:
    if _ended.is_set():
        raise CancelledError
    return abandonable(_ended, function, job)
