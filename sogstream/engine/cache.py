"""Buffers that outlive a job: in the process's one cache, or held for a next pass."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

from cachetools import LRUCache

from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, DaskBuffer, FileBuffer, Key

DEFAULT_SIZE = "512 MB"
MOST_HELD_BYTES = 2**28

_lock = threading.Lock()
_cache: LRUCache[Key, Array] = LRUCache(0)
_loading: weakref.WeakValueDictionary[Key, threading.Lock] = weakref.WeakValueDictionary()
_held: ContextVar[HeldBuffers | None] = ContextVar("held_buffers", default=None)

# A rule for which loaded buffers go into the cache: one of the three functions below.
Keep: TypeAlias = Callable[[FileBuffer], bool]


def keep_nothing(buffer: FileBuffer) -> bool:
    """For writers and statistics, which use each buffer once and should not fill the cache."""
    return False


def keep_remote_chunks(buffer: FileBuffer) -> bool:
    """For queries, so that a crop and its `read`, or a second query, fetch a chunk once."""
    return buffer.location.remote and not buffer.is_costly


def keep_everything(buffer: FileBuffer) -> bool:
    """For dask arrays, xarray and reads by row, whose users often ask for a buffer again."""
    return True


class SelfCaching(FileBuffer):
    """Several chunks of one file. They are cached one by one, because other rows need others."""

    def fetch_and_keep(self) -> Any:
        raise NotImplementedError


def put(key: Key, array: Array) -> None:
    from sogstream.engine.running import on_worker

    if not on_worker():  # dask manages a worker's memory
        with _lock, suppress(ValueError):  # larger than the whole cache
            _sized_cache()[key] = array


def look_up(buffer: FileBuffer, key: Key, *, is_kept: bool) -> Array | None:
    """Look for a buffer, or one chunk of it, if this job or an earlier query may have cached it."""
    if not (is_kept or keep_remote_chunks(buffer)):
        return None
    with _lock:
        return _sized_cache().get(key)


def decode_lock(key: Key) -> threading.Lock:
    """Return the lock that makes other threads wait for a decode instead of repeating it."""
    with _lock:
        return _loading.setdefault(key, threading.Lock())


class HeldBuffers:
    """What one pass over a scene has decoded and the next will need, as far as it fits."""

    def __init__(self) -> None:
        self.arrays: dict[Key, Any] = {}  # or, on a cluster, their futures
        self._bytes = 0

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def admit(self, buffers: Iterable[Buffer]) -> list[Key]:
        """Choose which of a job's buffers to hold: the ones that are slow to load again.

        One part's images are held at any size, because they are in memory at once anyway.
        """
        admitted: list[Key] = []
        first_part = None
        for buffer in buffers:
            is_slow = isinstance(buffer, FileBuffer) and (
                buffer.is_costly or buffer.location.remote
            )
            if buffer.key in self.arrays or not (is_slow or isinstance(buffer, DaskBuffer)):
                continue
            part = buffer.part if isinstance(buffer, FileBuffer) else None
            if not admitted:
                first_part = part
            if part is None or part != first_part:
                if self._bytes + buffer.nbytes > MOST_HELD_BYTES:
                    continue
                self._bytes += buffer.nbytes
            admitted.append(buffer.key)
        return admitted


@contextmanager
def holding(held: HeldBuffers | None = None) -> Iterator[None]:
    """Jobs inside share the buffers that they `hold`, so that several passes decode them once."""
    token = _held.set(held or _held.get() or HeldBuffers())
    try:
        yield
    finally:
        _held.reset(token)


def held_buffers() -> HeldBuffers | None:
    return _held.get()


def _sized_cache() -> LRUCache[Key, Array]:
    import dask.config
    from dask.utils import parse_bytes

    global _cache
    size = parse_bytes(dask.config.get("sogstream.cache-size", DEFAULT_SIZE) or 0)
    if size != _cache.maxsize:
        _cache = LRUCache(size, getsizeof=_held_bytes)
    return _cache


def _held_bytes(array: Array) -> int:
    return max(array.nbytes, getattr(array.base, "nbytes", 0))  # a buffer holds its padding too


def _forget_locks() -> None:
    global _lock
    _lock = threading.Lock()
    _loading.clear()


if hasattr(os, "register_at_fork"):  # no thread of a forked child would release its locks
    os.register_at_fork(after_in_child=_forget_locks)
