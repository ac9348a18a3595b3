"""Telling a caller how far a long job is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float], None]  # is told the fraction done


@contextmanager
def reporting(progress: Progress | None) -> Iterator[Progress]:
    """The fractions never fall, and reach 1 only once all has succeeded."""
    most = 0.0

    def report(fraction: float) -> None:
        nonlocal most
        if progress and most < (fraction := min(fraction, 0.999)):
            progress(most := fraction)

    yield report
    if progress:
        progress(1.0)


def share(progress: Progress, start: float, stop: float) -> Progress:
    """For a step that takes a job from one fraction to another."""
    return lambda fraction: progress(start + (stop - start) * fraction)
