"""Watching a long job from outside: how far it is, and stopping it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import TypeVar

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

    def finish(self) -> None:
        self.advance(max(0.0, 1 - self._done) + 1e-12)

    def stop(self) -> None:
        self._stopped = True

    def check(self) -> None:
        if self._stopped:
            raise CancelledError

    def result(self, future: Future[T]) -> T:
        """Wait for a future, but not for a stalled download after the job was stopped."""
        self.check()
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=0.1)
            self.check()
        return future.result()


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
