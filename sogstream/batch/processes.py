"""Worker processes, for many small jobs that threads would spend waiting for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from sogstream.threads import CORES

R = TypeVar("R")

_JOBS_AT_ONCE = 4  # few, because Ctrl-C waits for those that were handed out


def map_in_processes(
    function: Callable[..., R], *arguments: Iterable[Any]
) -> Generator[R, None, None]:
    """The results in order. They end early if a process dies, or if none can be started."""
    if multiprocessing.current_process().daemon:  # it may have no children
        return
    with suppress(BrokenExecutor, OSError):
        pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), _follow_parent)
        try:
            with _ctrl_c_held_back():
                results = pool.map(function, *arguments, chunksize=_JOBS_AT_ONCE)
            yield from results
        finally:
            pool.shutdown(cancel_futures=True)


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


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a worker must not outlive a parent that is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
