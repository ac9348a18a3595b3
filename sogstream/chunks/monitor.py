"""Watching a long job from outside: how far it is, and stopping it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

Progress = Callable[[float], None]


class Monitor:
    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._done = 0.0
        self._stopped = False
        self._lock = threading.Lock()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.finish()
        self.stop()

    def within(self, share: float = 1.0) -> Monitor:
        """A monitor for a share of this job. It stops when this one does."""
        return _Share(self, share)

    def advance(self, fraction: float) -> None:
        with self._lock:
            self._done += fraction
            if self._progress is not None:
                self._progress(min(1.0, self._done))

    @property
    def left(self) -> float:
        return max(0.0, 1 - self._done)

    def finish(self) -> None:
        self.advance(self.left + 1e-12)  # so that rounding cannot leave it short of 1

    def stop(self) -> None:
        self._stopped = True

    def check(self) -> None:
        if self._stopped:
            raise CancelledError

    def result(self, future: Future[T]) -> T:
        self.wait_for_any(future)
        return future.result()

    def wait_for_any(self, *futures: Future[Any]) -> None:
        """It gives up once the job is stopped, even if a download has stalled."""
        self.check()
        while not any(future.done() for future in futures):
            wait(futures, timeout=0.1, return_when=FIRST_COMPLETED)
            self.check()


class _Share(Monitor):
    def __init__(self, whole: Monitor, share: float) -> None:
        super().__init__()
        self._whole, self._share = whole, share

    def advance(self, fraction: float) -> None:
        super().advance(fraction)
        self._whole.advance(fraction * self._share)

    def check(self) -> None:
        super().check()
        self._whole.check()
