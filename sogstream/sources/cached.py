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

from sogstream.digests import digest
from sogstream.errors import ChangedError, SogError, SourceError
from sogstream.sources.copies import temporary_folder
from sogstream.sources.files import Data, Fetched, File, Opened, Place
from sogstream.sources.http import HttpPlace
from sogstream.sources.local import LocalPlace


class CachedPlace(Place):
    remote = True

    def __init__(
        self,
        inner: Place,
        protocol: str,
        options: Mapping[str, Any],
        document: tuple[Place, Opened] | None = None,
    ) -> None:
        """A file that belongs to a JSON `document` is cached for that text of it alone."""
        self.name, self._document = inner.name, document
        self._inner, self._protocol, self._options = inner, protocol, options

    @property
    def address(self) -> str:
        return self._inner.address

    @property
    def parent(self) -> CachedPlace:
        return CachedPlace(self._inner.parent, self._protocol, self._options)

    def child(self, path: str) -> CachedPlace:
        return CachedPlace(self._inner.child(path), self._protocol, self._options)

    def matches(self) -> list[Place]:
        return [CachedPlace(one, self._protocol, self._options) for one in self._inner.matches()]

    def neighbour(self, opened: Opened, path: str) -> File:
        file = self._inner.parent.child(path)
        return CachedPlace(file, self._protocol, self._options, (self._inner, opened))

    def download(self) -> Data:
        data = self._inner.read(sys.maxsize - 1).data
        if self._document is not None:
            document, opened = self._document
            try:
                document.confirm(opened)
            except ChangedError:
                raise ChangedError(
                    f"{document.name} was replaced after it was cached; empty the cache"
                ) from None
        return data

    def fingerprint(self) -> str:
        return digest(self._inner.head(1).version[:2])

    def read(self, limit: int) -> Fetched:
        return _without_stamp(self._local().read(limit))

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return _without_stamp(self._local().read_range(start, stop))

    def _local(self) -> LocalPlace:
        try:
            # Left to fsspec, each thread would get a folder, and a download, of its own.
            storage = self._options.get("cache_storage") or temporary_folder()
            options = {**self._options, "cache_storage": storage}
            cache = fsspec.filesystem(self._protocol, fs=_Origin(), **options)
        except (OSError, TypeError, ValueError) as error:
            raise SourceError(f"{self._protocol} cannot be set up: {error}") from None
        address = self._inner.url if isinstance(self._inner, HttpPlace) else self._inner.address
        key = digest(address, self._document and self._document[1].digest)
        with _Origin.locks.setdefault(key, threading.Lock()):
            _Origin.places[key] = self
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
    places: ClassVar[dict[str, CachedPlace]] = {}
    locks: ClassVar[dict[str, threading.Lock]] = {}

    def exists(self, path: str, **_: object) -> bool:
        return True  # if not, the download says why

    def ukey(self, path: str) -> str:
        return self.places[path].fingerprint()

    def get_file(self, rpath: str, lpath: str, **_: object) -> None:
        data = self.places[rpath].download()
        with open(partial := f"{lpath}.{os.getpid()}.partial", "wb") as file:
            file.write(data)
        os.replace(partial, lpath)


def _without_stamp(fetched: Fetched) -> Fetched:
    """Each machine of a cluster has its own copy, with its own date."""
    return fetched._replace(version=fetched.version._replace(stamp=None))
