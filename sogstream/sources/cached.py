"""`simplecache::` and `filecache::` in front of another place.

fsspec keeps the cache. The downloads are still sogstream's, with their retries and checks.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from typing import Any, ClassVar

import fsspec

from sogstream.errors import SogError, SourceError
from sogstream.sources.files import Fetched, File, Opened, Place
from sogstream.sources.http import HttpPlace
from sogstream.sources.local import LocalPlace
from sogstream.text import digest


class CachedPlace(Place):
    remote = True

    def __init__(self, inner: Place, protocol: str, options: Mapping[str, Any]) -> None:
        self.name = inner.name
        self._inner, self._protocol, self._options = inner, protocol, options

    @property
    def parent(self) -> CachedPlace:
        return CachedPlace(self._inner.parent, self._protocol, self._options)

    def child(self, path: str) -> CachedPlace:
        return CachedPlace(self._inner.child(path), self._protocol, self._options)

    def matches(self) -> list[Place]:
        return [CachedPlace(one, self._protocol, self._options) for one in self._inner.matches()]

    def neighbour(self, opened: Opened, path: str) -> File:
        return self.parent.child(path)

    def read(self, limit: int) -> Fetched:
        return _without_stamp(self._local().read(limit))

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return _without_stamp(self._local().read_range(start, stop))

    def _local(self) -> LocalPlace:
        try:
            cache = fsspec.filesystem(self._protocol, fs=_Origin(), **self._options)
        except (OSError, TypeError, ValueError) as error:
            raise SourceError(f"{self._protocol} cannot be set up: {error}") from None
        key = digest(self._inner.url if isinstance(self._inner, HttpPlace) else self._inner.address)
        with _Origin.locks.setdefault(key, threading.Lock()):
            _Origin.places[key] = self._inner
            try:
                with cache.open(key) as file:
                    local = LocalPlace(file.name)
            except SogError:
                raise
            except OSError as error:
                raise SourceError(f"{self.name} cannot be cached: {error}") from None
            finally:
                del _Origin.places[key]
        local.name = self.name
        return local


class _Origin(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Where the cache gets its files: places, under keys that hold no secret."""

    protocol = "sogstream"
    places: ClassVar[dict[str, Place]] = {}
    locks: ClassVar[dict[str, threading.Lock]] = {}

    def exists(self, path: str, **_: object) -> bool:
        return True  # if not, the download says why

    def ukey(self, path: str) -> str:
        return digest(self.places[path].head(1).version[:2])

    def get_file(self, rpath: str, lpath: str, **_: object) -> None:
        data = self.places[rpath].read(sys.maxsize - 1).data
        with open(partial := f"{lpath}.{os.getpid()}.partial", "wb") as file:
            file.write(data)
        os.replace(partial, lpath)


def _without_stamp(fetched: Fetched) -> Fetched:
    """Each machine of a cluster has its own copy, with its own date."""
    return fetched._replace(version=fetched.version._replace(stamp=None))
