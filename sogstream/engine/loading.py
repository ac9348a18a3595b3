"""Fetching and decoding images. Downloads run a little ahead of the tasks that need them."""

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
from sogstream.model.buffers import Image, Key

_BYTES_AHEAD = 2**25  # counted as decoded
_IMAGES_AHEAD = 7  # whatever their size: those of one part


def load(image: Image, downloads: Downloads | None = None) -> Array:
    with cache.turn(image.key) if image.keep else nullcontext():
        if (array := _cached(image)) is not None:
            if downloads:
                downloads.forget(image)
            return array
        array = image.decode(downloads.take(image) if downloads else fetch([image])[0])
        if image.keep and image.cached_whole:
            cache.put(image.key, array)
        return array


def fetch(images: Sequence[Image]) -> list[Any]:
    """The bytes of one batch. Its JSON is confirmed afterwards, so that it vouches for them."""
    document = images[0].document
    try:
        fetched = gather(lambda image: image.fetch(), images, remote=images[0].remote)
    except SogError:
        if document:  # a replaced scene may lack the file
            document.confirm()
        raise
    if document:
        document.confirm()
    return fetched


def _cached(image: Image) -> Array | None:
    return cache.get(image.key) if image.keep or (image.is_chunk and image.remote) else None


class Downloads:
    """The remote images of some tasks, in the order in which they will probably be needed."""

    def __init__(self, images: Iterable[Image]) -> None:
        batches: dict[Key, list[Image]] = {}
        self._batch_of: dict[Key, list[Image]] = {}
        for image in images:
            if image.remote and _cached(image) is None:
                batch = batches.setdefault(image.batch if image.document else image.key, [])
                batch.append(image)
                self._batch_of[image.key] = batch
        self._waiting = deque(batches.values())
        self._started: dict[Key, tuple[Future[list[Any]], int]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def take(self, image: Image) -> Any:
        with self._lock:
            if batch := self._batch_of.get(image.key):
                self._start(batch)
            self._look_ahead()
            future, index = self._started.get(image.key, (None, 0))
        if future is None:
            return fetch([image])[0]
        fetched = result_of(future)
        data, fetched[index] = fetched[index], None
        self.forget(image)
        return data

    def forget(self, image: Image) -> None:
        with self._lock:
            if self._started.pop(image.key, None):
                self._bytes -= image.nbytes
            self._look_ahead()

    def _look_ahead(self) -> None:
        while self._waiting and len(self._started) < REQUESTS:
            if len(self._started) >= _IMAGES_AHEAD and self._bytes >= _BYTES_AHEAD:
                return
            if (batch := self._waiting.popleft())[0].key in self._batch_of:
                self._start(batch)

    def _start(self, batch: list[Image]) -> None:
        future = in_background(fetch, batch)
        for index, image in enumerate(batch):
            del self._batch_of[image.key]
            self._started[image.key] = future, index
            self._bytes += image.nbytes
