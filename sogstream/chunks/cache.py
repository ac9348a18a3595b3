"""One cache of decoded images per process, for repeated dask computations."""

from __future__ import annotations

import os
import threading
import weakref
from contextlib import suppress
from typing import Self

import dask.config
from cachetools import LRUCache
from dask.utils import parse_bytes

from sogstream.chunks.inputs import Input
from sogstream.sog.tables import Array
from sogstream.threads import on_worker

dask.config.update_defaults({"sogstream": {"cache-size": "512 MB"}})

_lock = threading.Lock()
_cache: LRUCache[str, Array] = LRUCache(0)
_loading: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()


def load(one: Input) -> Array:
    """For a task of a dask graph. A cluster's workers do not cache: dask manages their memory."""
    return one.load() if on_worker() else _load_cached(one)


class Latest:
    """Holds the last image of each role, for blocks that are asked for one by one.

    With no graph to keep an image alive, each block would decode it again wherever the cache
    is off or too small.
    """

    def __init__(self) -> None:
        self._held: dict[str, tuple[str, Array]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def load(self, role: str, one: Input) -> Array:
        with _turn(f"latest-{one.key}"):
            key, array = self._held.get(role, (None, None))
            if array is None or key != one.key:
                array = load(one)
                self._held[role] = one.key, array
            return array


def _turn(key: str) -> threading.Lock:
    """Others who want an image while it is being decoded wait for that decode."""
    with _lock:
        return _loading.setdefault(key, threading.Lock())


def _load_cached(one: Input) -> Array:
    with _turn(one.key):
        with _lock:
            array = _sized_cache().get(one.key)
        if array is None:
            array = one.load()
            with _lock, suppress(ValueError):  # larger than the whole cache
                _sized_cache()[one.key] = array
        return array


def _sized_cache() -> LRUCache[str, Array]:
    global _cache
    size = parse_bytes(dask.config.get("sogstream.cache-size", None) or 0)
    if size != _cache.maxsize:
        _cache = LRUCache(size, getsizeof=_held_bytes)
    return _cache


def _held_bytes(array: Array) -> int:
    return max(array.nbytes, getattr(array.base, "nbytes", 0))  # an image holds its padding too


def _forget_locks() -> None:
    global _lock
    _lock = threading.Lock()
    _loading.clear()


if hasattr(os, "register_at_fork"):  # a forked child inherits locks, but not who releases them
    os.register_at_fork(after_in_child=_forget_locks)
