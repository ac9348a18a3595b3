"""Threads that wait for a network: as many as are needed, and each is used again.

They are daemons, unlike those of `ThreadPoolExecutor`, so that a stalled server cannot keep a
program from ending. They are used again because on Python 3.11, starting a thread while dask's
profiler takes a sample can freeze a worker.
"""

import os
from collections.abc import Callable
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread

_IDLE_SECONDS = 10


class _Threads:
    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = Semaphore(0)

    def start(self, call: Callable[[], None]) -> None:
        """The call must not raise."""
        if not self._idle.acquire(blocking=False):
            Thread(target=self._serve, name="sogstream-network", daemon=True).start()
        self._calls.put(call)

    def _serve(self) -> None:
        while True:
            try:
                self._calls.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):  # else a call is on its way
                    return
            else:
                self._idle.release()


threads = _Threads()

if hasattr(os, "register_at_fork"):  # a forked child has none of them
    os.register_at_fork(after_in_child=lambda: _Threads.__init__(threads))
