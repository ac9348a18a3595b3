"""One cache of decoded images per process, for repeated dask computations."""

import threading
import weakref
from contextlib import suppress

import dask.config
from cachetools import LRUCache
from dask.utils import parse_bytes

from sogstream.chunks.inputs import Input
from sogstream.format.tables import Array
from sogstream.threads import on_worker

dask.config.update_defaults({"sogstream": {"cache-size": "512 MB"}})

_lock = threading.Lock()
_cache: LRUCache[str, Array] = LRUCache(0)
_loading: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()


def load(one: Input) -> Array:
    """For a task of a dask graph. A cluster's workers do not cache: dask manages their memory."""
    return one.load() if on_worker() else load_cached(one)


def load_cached(one: Input) -> Array:
    with _lock:
        loading = _loading.setdefault(one.key, threading.Lock())
    with loading:  # others who want it now wait for this decode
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
