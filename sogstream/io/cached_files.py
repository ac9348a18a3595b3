"""`simplecache::` and `filecache::` in front of another location.

fsspec keeps the cache. The downloads are still sogstream's, with their retries and checks.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import fsspec

from sogstream.errors import ChangedError, SogError, SourceError
from sogstream.fingerprints import fingerprint
from sogstream.io.copies import Copies, part_of
from sogstream.io.filesystem import Adapter, Data, Explanation, Fetched, FileSystem, check_size
from sogstream.io.location import Location

_default_storage = Copies()  # left to fsspec, each thread would get a folder of its own


class CachedFiles(Adapter):
    def __init__(self, origin: Location, protocol: str, options: Mapping[str, Any]) -> None:
        self._origin, self._protocol, self._options = origin, protocol, options
        self.listable, self.in_process = origin.filesystem.listable, origin.in_process
        self._document: Explanation | None = None

    def at_origin(self, path: str) -> Location:
        return replace(self._origin, path=path)

    def name(self, path: str) -> str:
        return self.at_origin(path).name

    def address(self, path: str) -> str:
        return self.at_origin(path).address

    def join(self, folder: str, path: str) -> str:
        return self.at_origin(folder).child(path).path

    def for_file(self, path: str, document: Explanation | None) -> Self:
        """A file that belongs to a JSON document is cached for that version of the JSON alone."""
        files = copy.copy(self)
        files._document = document
        return files

    def without_cache(self) -> FileSystem:
        return self._origin.filesystem

    def exists(self, path: str) -> bool:
        return self.at_origin(path).exists()

    def glob(self, path: str) -> list[str]:
        return [match.path for match in self.at_origin(path).matches()]

    def find(self, path: str, **options: object) -> Any:
        return self.at_origin(path).reading(lambda fs: fs.find(path, **options), fresh=True)

    def ls(self, path: str, **options: object) -> Any:
        return self.at_origin(path).reading(lambda fs: fs.ls(path, **options), fresh=True)

    def read_whole(self, path: str, limit: int) -> Fetched:
        local = self._local(path)
        check_size(self.name(path), os.path.getsize(local), limit)
        return part_of(local, 0, None)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        return part_of(self._local(path), start, stop)

    def download(self, path: str) -> Data:
        data = self.at_origin(path).read(sys.maxsize - 1).data
        if (document := self._document) is not None:
            try:
                document.confirm(past_cache=True)
            except ChangedError:
                raise ChangedError(
                    f"{self.name(path)}: its JSON was replaced after it was cached; empty the cache"
                ) from None
        return data

    def _local(self, path: str) -> str:
        try:
            storage = self._options.get("cache_storage") or _default_storage.folder
            options = {**self._options, "cache_storage": storage}
            cache = fsspec.filesystem(self._protocol, fs=_Origin(), **options)
        except (OSError, TypeError, ValueError) as error:
            raise SourceError(f"{self._protocol} cannot be set up: {error}") from None
        # One path may hold other files on another server, or for another account.
        document = self._document and self._document.fingerprint
        key = fingerprint(self.address(path), path, self._origin.filesystem.identity, document)
        with _Origin.locks.setdefault(key, threading.Lock()):
            _Origin.files[key] = self, path
            try:
                with cache.open(key) as file:
                    return str(file.name)
            except SogError:
                raise
            except OSError as error:
                raise SourceError(f"{self.name(path)} cannot be cached: {error}") from None
            finally:
                del _Origin.files[key]


class _Origin(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Where the cache gets its files, under keys that hold no secret."""

    protocol = "sogstream"
    files: ClassVar[dict[str, tuple[CachedFiles, str]]] = {}
    locks: ClassVar[dict[str, threading.Lock]] = {}

    def exists(self, path: str, **_: object) -> bool:
        return True  # if not, the download says why

    def ukey(self, key: str) -> str:
        files, path = self.files[key]
        return fingerprint(files.at_origin(path).entry())

    def get_file(self, rpath: str, lpath: str, **_: object) -> None:
        files, path = self.files[rpath]
        data = files.download(path)
        with open(partial := f"{lpath}.{os.getpid()}.partial", "wb") as file:
            file.write(data)
        os.replace(partial, lpath)
