"""Reporting the progress of long work to a caller."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float], None]  # called with the fraction that is done


@contextmanager
def reporting(progress: Progress | None) -> Iterator[Progress]:
    """Wrap a callback so that its fractions never fall, and reach 1 only after success."""
    most = 0.0

    def report(fraction: float) -> None:
        nonlocal most
        fraction = min(fraction, 0.999)
        if progress and fraction > most:
            most = fraction
            progress(fraction)

    yield report
    if progress:
        progress(1.0)


def share(progress: Progress, start: float, stop: float) -> Progress:
    """Return the callback for one step, which takes the whole work from `start` to `stop`."""
    return lambda fraction: progress(start + (stop - start) * fraction)
