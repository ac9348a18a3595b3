"""Buffers that outlive a graph: in the process's one cache, or held for a job's next pass."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any, Self

from cachetools import LRUCache

from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, Key

DEFAULT_SIZE = "512 MB"
MOST_HELD_BYTES = 2**28

_lock = threading.Lock()
_cache: LRUCache[Key, Array] = LRUCache(0)
_loading: weakref.WeakValueDictionary[Key, threading.Lock] = weakref.WeakValueDictionary()


def get(key: Key) -> Array | None:
    with _lock:
        return _sized_cache().get(key)


def put(key: Key, array: Array) -> None:
    if not on_worker():  # dask manages a worker's memory
        with _lock, suppress(ValueError):  # larger than the whole cache
            _sized_cache()[key] = array


def decode_lock(key: Key) -> threading.Lock:
    """Others who want a buffer while it is being decoded wait for that decode."""
    with _lock:
        return _loading.setdefault(key, threading.Lock())


def on_worker() -> bool:
    """Whether this runs in a task of a dask cluster."""
    worker = sys.modules.get("distributed.worker")
    return hasattr(getattr(worker, "thread_state", None), "execution_state")


class HeldBuffers:
    """What one pass over a scene has decoded and the next will need, as far as it fits."""

    def __init__(self) -> None:
        self.arrays: dict[Key, Any] = {}  # or, on a cluster, their futures
        self._bytes = 0

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def admit(self, buffer: Buffer, *, at_any_size: bool = False) -> bool:
        fits = at_any_size or self._bytes + buffer.nbytes <= MOST_HELD_BYTES
        self._bytes += buffer.nbytes if fits and not at_any_size else 0
        return fits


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


if hasattr(os, "register_at_fork"):  # a forked child inherits locks, but not who releases them
    os.register_at_fork(after_in_child=_forget_locks)
