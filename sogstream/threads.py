"""The process's two thread pools: one that computes, and one that waits for the network."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from threading import BoundedSemaphore, Event
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
REQUESTS = 32
HUGE_BYTES = 2**25  # of a decoded image

_one_core = ContextVar("one_core", default=False)
_abandonment: ContextVar[Event | None] = ContextVar("abandonment", default=None)


@cache
def compute_pool() -> ThreadPoolExecutor:
    """Its jobs never wait for one another, so any number of callers can share it."""
    return ThreadPoolExecutor(CORES, "sogstream-compute")


@cache
def network_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS, "sogstream-network")


@cache
def _huge_decodes() -> BoundedSemaphore:
    return BoundedSemaphore(2)


def with_room(nbytes: int, decode: Callable[..., R], *args: object) -> R:
    """A decoder's own buffer doubles an image for a moment, so few huge ones run at once."""
    with _huge_decodes() if nbytes > HUGE_BYTES else nullcontext():
        return decode(*args)


def run_now(function: Callable[..., R], *args: object) -> Future[R]:
    """Like a pool's `submit`, on the calling thread."""
    future: Future[R] = Future()
    future.set_result(function(*args))
    return future


def abandonment() -> Event:
    """Set once nobody waits for this thread's job, which then ends at its next wait."""
    return _abandonment.get() or Event()


def abandonable(event: Event, function: Callable[..., R], *args: object) -> R:
    token = _abandonment.set(event)
    try:
        return function(*args)
    finally:
        _abandonment.reset(token)


def wait_for_any(*futures: Future[Any]) -> None:
    """It gives up once the job is abandoned, even if a download has stalled."""
    abandoned = _abandonment.get()
    while not (abandoned and abandoned.is_set()):
        if any(map(Future.done, futures)) or wait(futures, 0.1, FIRST_COMPLETED).done:
            return
    raise CancelledError


def result_of(future: Future[R]) -> R:
    wait_for_any(future)
    return future.result()


def on_worker() -> bool:
    """Whether this runs on a dask cluster, which shares out cores and memory itself."""
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


@contextmanager
def on_one_core() -> Iterator[None]:
    """For one of many small jobs side by side, which would only lose by handing work on."""
    token = _one_core.set(True)
    try:
        yield
    finally:
        _one_core.reset(token)


def has_one_core() -> bool:
    return _one_core.get() or on_worker()


def gather(function: Callable[[T], R], items: Sequence[T], *, remote: bool) -> list[R]:
    """Map over small reads: side by side if they wait for a network, else one by one."""
    if not remote or len(items) < 2:
        return [function(item) for item in items]
    # A pool of its own, because gathers nest: many scenes, each of many parts.
    pool = ThreadPoolExecutor(min(REQUESTS, len(items)), "sogstream-gather")
    own, outer = Event(), _abandonment.get()
    try:
        return list(pool.map(partial(abandonable, outer or own, function), items))
    finally:
        own.set()
        pool.shutdown(wait=False, cancel_futures=True)


# A forked child, such as a data loader, inherits no threads.
if hasattr(os, "register_at_fork"):
    for made_once in (compute_pool, network_pool, _huge_decodes):
        os.register_at_fork(after_in_child=made_once.cache_clear)
