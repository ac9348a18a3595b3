"""Waiting for a network side by side, and giving up when the job is cancelled."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Semaphore, Thread
from typing import TypeVar

from sogstream.io.location import Location

_IDLE_SECONDS = 10
_POLL_SECONDS = 0.1  # how often a wait checks for cancellation


class _Threads:
    """Daemon threads, made as needed. A stalled thread of a pool would delay the exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = Semaphore(0)

    def start(self, call: Callable[[], None]) -> None:
        """Run a call on an idle thread, or on a new one. The call must not raise."""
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

if hasattr(os, "register_at_fork"):  # a forked child has none of the threads
    os.register_at_fork(after_in_child=lambda: _Threads.__init__(threads))


T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 32  # the most requests that are under way at once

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


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, _POLL_SECONDS))


def result_of(future: Future[R]) -> R:
    while not (future.done() or wait([future], _POLL_SECONDS).done):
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


def gather(
    function: Callable[[T], R], items: Iterable[T], *, at: Location | Iterable[Location]
) -> list[R]:
    """Map over small requests to the locations `at`.

    The requests run side by side if any location is across a network, and else one by one.
    """
    items = list(items)
    places = at if isinstance(at, Iterable) else [at]
    if len(items) < 2 or not any(place.remote for place in places):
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
    """Wait until fewer than `count` requests run. Raise a failure at once: others may stall."""
    while len(running) >= count:
        check_cancelled()
        wait(running, _POLL_SECONDS, FIRST_COMPLETED)
        for future in [future for future in running if future.done()]:
            future.result()
            running.remove(future)
