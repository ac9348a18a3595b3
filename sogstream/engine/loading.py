"""Fetching and decoding buffers. Downloads run a little ahead of the tasks that need them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

import numpy as np

from sogstream.engine import cache
from sogstream.engine.cache import Keep, SelfCaching, keep_nothing
from sogstream.errors import SogError
from sogstream.io.background import REQUESTS, gather, in_background, result_of
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, FileBuffer, Key, MemoryBuffer

_BYTES_AHEAD = 2**25  # the buffers' size after decoding
_BUFFERS_AHEAD = 7  # allowed at any size, so that one SOG part's images download together


class Loader:
    """Loads buffers through the cache, and downloads the `expected` remote buffers ahead."""

    def __init__(self, keep: Keep = keep_nothing, expected: Iterable[Buffer] = ()) -> None:
        """`expected` is in the order in which the buffers will probably be needed."""
        self._keep = keep
        groups: dict[Key, list[FileBuffer]] = {}  # the buffers of a group download together
        self._group_of: dict[Key, list[FileBuffer]] = {}
        for buffer in (buffer for buffer in expected if isinstance(buffer, FileBuffer)):
            if buffer.location.remote and self._cached(buffer) is None:
                group = groups.setdefault(buffer.part if buffer.document else buffer.key, [])
                group.append(buffer)
                self._group_of[buffer.key] = group
        self._waiting = deque(groups.values())
        self._started: dict[Key, tuple[Future[list[Any]], int]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def load(self, buffer: Buffer) -> Array:
        if isinstance(buffer, MemoryBuffer):
            return np.asarray(buffer.values)
        assert isinstance(buffer, FileBuffer), "the other kinds are separate tasks"
        is_kept = self._keep(buffer) and not isinstance(buffer, SelfCaching)
        with cache.decode_lock(buffer.key) if is_kept else nullcontext():
            if (array := self._cached(buffer)) is not None:
                self._forget(buffer)
                return array
            array = buffer.decode(self._take(buffer))
            if is_kept:
                cache.put(buffer.key, array)
            return array

    def _cached(self, buffer: FileBuffer) -> Array | None:
        return cache.look_up(buffer, buffer.key, is_kept=self._keep(buffer))

    def _fetch(self, group: Sequence[FileBuffer]) -> list[Any]:
        """Download a group, and then check that the JSON that describes it is unchanged."""

        def fetch(buffer: FileBuffer) -> Any:
            if isinstance(buffer, SelfCaching) and self._keep(buffer):
                return buffer.fetch_and_keep()
            return buffer.fetch()

        document = group[0].document
        try:
            fetched = gather(fetch, group, at=group[0].location)
        except SogError:
            if document:  # a replaced scene may lack the file
                document.confirm()
            raise
        if document:
            document.confirm()
        return fetched

    def _take(self, buffer: FileBuffer) -> Any:
        with self._lock:
            if group := self._group_of.get(buffer.key):
                self._start(group)
            self._look_ahead()
            future, index = self._started.get(buffer.key, (None, 0))
        if future is None:
            return self._fetch([buffer])[0]
        fetched = result_of(future)
        data, fetched[index] = fetched[index], None
        self._forget(buffer)
        return data

    def _forget(self, buffer: FileBuffer) -> None:
        with self._lock:
            if self._started.pop(buffer.key, None):
                self._bytes -= buffer.nbytes
            self._look_ahead()

    def _look_ahead(self) -> None:
        while self._waiting and len(self._started) < REQUESTS:
            if len(self._started) >= _BUFFERS_AHEAD and self._bytes >= _BYTES_AHEAD:
                return
            group = self._waiting.popleft()
            if group[0].key in self._group_of:  # else a task has started the group already
                self._start(group)

    def _start(self, group: list[FileBuffer]) -> None:
        future = in_background(self._fetch, group)
        for index, buffer in enumerate(group):
            del self._group_of[buffer.key]
            self._started[buffer.key] = future, index
            self._bytes += buffer.nbytes


def load(buffer: Buffer, keep: Keep = keep_nothing) -> Array:
    """Load one buffer by itself."""
    return Loader(keep).load(buffer)
