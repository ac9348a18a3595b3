"""Worker processes, for many small jobs that threads would spend waiting for the GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from sogstream.threads import CORES

R = TypeVar("R")

_JOBS_AT_ONCE = 4  # few, because Ctrl-C waits for those that were handed out


def map_in_processes(
    function: Callable[..., R], *arguments: Iterable[Any]
) -> Generator[R, None, None]:
    """The results in order. They end early if a process dies, or if none can be started."""
    with suppress(BrokenExecutor, OSError):
        pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), _follow_parent)
        try:
            yield from pool.map(function, *arguments, chunksize=_JOBS_AT_ONCE)
        finally:
            pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a worker must not outlive a parent that is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
