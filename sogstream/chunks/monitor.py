"""Telling a caller how far a long job is."""

from __future__ import annotations

import threading
from collections.abc import Callable

Progress = Callable[[float], None]


class Monitor:
    """As a context, it reports 1 if the job succeeds."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._done = 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.finish()

    def within(self, share: float) -> Monitor:
        """A monitor for a share of this job."""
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


class _Share(Monitor):
    def __init__(self, whole: Monitor, share: float) -> None:
        super().__init__()
        self._whole, self._share = whole, share

    def advance(self, fraction: float) -> None:
        super().advance(fraction)
        self._whole.advance(fraction * self._share)
