"""Waiting for a network side by side, and giving up when the job is cancelled."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from threading import Event
from typing import TypeVar

from sogstream.io.threads import threads

T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 32  # at once

_cancellations: ContextVar[tuple[Event, ...]] = ContextVar("cancellations", default=())


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    """Work that is started inside, on any thread, ends at its next wait once the event is set."""
    token = _cancellations.set((*_cancellations.get(), event))
    try:
        yield
    finally:
        _cancellations.reset(token)


@contextmanager
def cancelled_on_exit() -> Iterator[None]:
    event = Event()
    try:
        with cancelled_by(event):
            yield
    finally:
        event.set()


def check_cancelled() -> None:
    if any(event.is_set() for event in _cancellations.get()):
        raise CancelledError


def result_of(future: Future[R]) -> R:
    while not (future.done() or wait([future], 0.1).done):
        check_cancelled()
    return future.result()


def in_background(function: Callable[..., R], *arguments: object) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threads.start(partial(copy_context().run, run))
    return future


def gather(function: Callable[[T], R], items: Iterable[T], *, remote: bool) -> list[R]:
    """Map over small requests: side by side if they wait for a network, else one by one."""
    items = list(items)
    if not remote or len(items) < 2:
        return [function(item) for item in items]
    futures: list[Future[R]] = []
    running: list[Future[R]] = []
    with cancelled_on_exit():
        for item in items:
            _wait_until_fewer(running, REQUESTS)
            futures.append(in_background(function, item))
            running.append(futures[-1])
        _wait_until_fewer(running, 1)
    return [future.result() for future in futures]


def _wait_until_fewer(running: list[Future[R]], count: int) -> None:
    """A failure is raised at once, so that it need not wait for another request that stalls."""
    while len(running) >= count:
        check_cancelled()
        wait(running, 0.1, FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            future.result()
            running.remove(future)
