"""Reporting the progress of long work to a caller, who may cancel it by raising."""

from collections.abc import Callable

Progress = Callable[[float], None]  # called with the fraction that is done


class _CancelledByCallerError(Exception):
    """Stands in for the caller's exception, which might be taken for a failure of the work."""


class Reporting:
    """Wraps a callback so that its fractions never fall, and reach 1 only after success.

    An exception of the callback ends the work, and comes out of the `with` block as it is.
    """

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._most = progress, 0.0
        self._raised: Exception | None = None

    def __enter__(self) -> Progress:
        return self._report

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._raised is not None:
            raise self._raised from self._raised.__cause__
        if kind is None and self._progress:
            self._progress(1.0)

    def _report(self, fraction: float) -> None:
        fraction = min(fraction, 0.999)
        if self._progress and fraction > self._most and self._raised is None:
            self._most = fraction
            try:
                self._progress(fraction)
            except Exception as error:
                self._raised = error
        if self._raised is not None:
            raise _CancelledByCallerError


def unreported(fraction: float) -> None:
    """The callback for work that nobody follows."""


def share(progress: Progress, start: float, stop: float) -> Progress:
    """Return the callback for one step, which takes the whole work from `start` to `stop`."""
    return lambda fraction: progress(start + (stop - start) * fraction)
