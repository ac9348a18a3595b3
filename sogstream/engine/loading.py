"""Fetching and decoding buffers. Downloads run a little ahead of the tasks that need them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

from sogstream.engine import cache
from sogstream.errors import SogError
from sogstream.io.background import REQUESTS, gather, in_background, result_of
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, Key

_BYTES_AHEAD = 2**25  # counted as decoded
_BUFFERS_AHEAD = 7  # whatever their size: those of one part


def load(buffer: Buffer, downloads: Downloads | None = None) -> Array:
    with cache.decode_lock(buffer.key) if buffer.keep else nullcontext():
        if (array := _cached(buffer)) is not None:
            if downloads:
                downloads.forget(buffer)
            return array
        array = buffer.decode(downloads.take(buffer) if downloads else fetch([buffer])[0])
        if buffer.keep and buffer.cached_whole:
            cache.put(buffer.key, array)
        return array


def fetch(buffers: Sequence[Buffer]) -> list[Any]:
    """The bytes of one batch. Its JSON is confirmed afterwards, so that it vouches for them."""
    document = buffers[0].document
    try:
        fetched = gather(lambda buffer: buffer.fetch(), buffers, at=buffers[0])
    except SogError:
        if document:  # a replaced scene may lack the file
            document.confirm()
        raise
    if document:
        document.confirm()
    return fetched


def _cached(buffer: Buffer) -> Array | None:
    return cache.get(buffer.key) if buffer.keep or (buffer.is_chunk and buffer.remote) else None


class Downloads:
    """The remote buffers of some tasks, in the order in which they will probably be needed."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        batches: dict[Key, list[Buffer]] = {}
        self._batch_of: dict[Key, list[Buffer]] = {}
        for buffer in buffers:
            if buffer.remote and _cached(buffer) is None:
                batch = batches.setdefault(buffer.batch if buffer.document else buffer.key, [])
                batch.append(buffer)
                self._batch_of[buffer.key] = batch
        self._waiting = deque(batches.values())
        self._started: dict[Key, tuple[Future[list[Any]], int]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def take(self, buffer: Buffer) -> Any:
        with self._lock:
            if batch := self._batch_of.get(buffer.key):
                self._start(batch)
            self._look_ahead()
            future, index = self._started.get(buffer.key, (None, 0))
        if future is None:
            return fetch([buffer])[0]
        fetched = result_of(future)
        data, fetched[index] = fetched[index], None
        self.forget(buffer)
        return data

    def forget(self, buffer: Buffer) -> None:
        with self._lock:
            if self._started.pop(buffer.key, None):
                self._bytes -= buffer.nbytes
            self._look_ahead()

    def _look_ahead(self) -> None:
        while self._waiting and len(self._started) < REQUESTS:
            if len(self._started) >= _BUFFERS_AHEAD and self._bytes >= _BYTES_AHEAD:
                return
            if (batch := self._waiting.popleft())[0].key in self._batch_of:
                self._start(batch)

    def _start(self, batch: list[Buffer]) -> None:
        future = in_background(fetch, batch)
        for index, buffer in enumerate(batch):
            del self._batch_of[buffer.key]
            self._started[buffer.key] = future, index
            self._bytes += buffer.nbytes
