"""Local copies: temporary ones of files that cannot be read by range, and users' caches."""

from __future__ import annotations

import copy
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar, Self

import fsspec

from sogstream.errors import ChangedError, SogError, SourceError
from sogstream.fingerprints import fingerprint
from sogstream.io.filesystem import Adapter, Data, Fetched, FileSystem, SceneDocument, check_size
from sogstream.io.location import Location
from sogstream.io.scratch import ScratchFolder

Version = tuple[str | None, str | None]  # the `stamp` and `modified` of the file that was copied

_alive: weakref.WeakValueDictionary[str, Copies] = weakref.WeakValueDictionary()
_received: deque[Copies] = deque(maxlen=8)  # keeps a worker's copies between its tasks


class Copies:
    """A temporary folder, which is deleted when nothing refers to this object any more.

    The object pickles as a key, and each process fills a separate folder.
    """

    def __init__(self, key: str | None = None) -> None:
        self._key = key or os.urandom(16).hex()
        self._was_received = key is not None
        self._folder: str | None = None
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        self._versions: dict[str, Version] = {}
        self.delete: Callable[[], object] = lambda: None
        _alive[self._key] = self

    def __reduce__(self) -> tuple[Callable[[str], Copies], tuple[str]]:
        return _receive, (self._key,)

    @property
    def folder(self) -> str:
        with self._lock(""):
            if self._folder is None:
                scratch = ScratchFolder()
                self._folder, self.delete = scratch.path, weakref.finalize(self, scratch.delete)
                if self._was_received:
                    _received.append(self)
            return self._folder

    def has(self, name: str) -> bool:
        return name in self._versions and os.path.exists(self._path(name))

    def fill(self, name: str, download: Callable[[BinaryIO], Version]) -> None:
        """Download a copy unless it exists. Threads that want the same copy wait for the first."""
        with self._lock(name):
            if not self.has(name):
                with self.draft() as file:
                    self.keep(name, file, download(file))

    def draft(self) -> BinaryIO:
        return open(self._path(os.urandom(8).hex()), "wb")

    def keep(self, name: str, draft: BinaryIO, version: Version) -> None:
        self._versions[name] = version
        draft.close()
        os.replace(draft.name, self._path(name))

    def read(self, name: str, start: int, stop: int | None) -> Fetched:
        stamp, modified = self._versions[name]
        return _part_of(self._path(name), start, stop)._replace(stamp=stamp, modified=modified)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, fingerprint(name))

    def _lock(self, name: str) -> threading.Lock:
        return self._locks.setdefault((os.getpid(), name), threading.Lock())


def _part_of(path: str, start: int, stop: int | None) -> Fetched:
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        span = range(size)[start:stop]
        file.seek(span.start)
        return Fetched(file.read(len(span)), size)


def delete_temporary_files() -> None:
    """Delete all copies now, because the process will end without Python's own cleaning up."""
    for copies in list(_alive.values()):
        copies.delete()


def _receive(key: str) -> Copies:
    return _alive.get(key) or Copies(key)


_default_storage = Copies()  # left to fsspec, each thread would get a separate folder


class CachedFiles(Adapter):
    """`simplecache::` and `filecache::` in front of another location.

    fsspec keeps the cache. The downloads are still sogstream's, with their retries and checks.
    """

    def __init__(self, origin: Location, protocol: str, options: Mapping[str, Any]) -> None:
        self._origin, self._protocol, self._options = origin, protocol, options
        self.listable, self.in_process = origin.filesystem.listable, origin.in_process
        self._document: SceneDocument | None = None

    def at_origin(self, path: str) -> Location:
        return replace(self._origin, path=path)

    def name(self, path: str) -> str:
        return self.at_origin(path).name

    def address(self, path: str) -> str:
        return self.at_origin(path).address

    def join(self, folder: str, path: str) -> str:
        return self.at_origin(folder).child(path).path

    def for_file(self, path: str, document: SceneDocument | None) -> Self:
        """A file that belongs to a JSON document is cached only for that version of the JSON."""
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
        return _part_of(local, 0, None)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        return _part_of(self._local(path), start, stop)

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
        return True  # if the file is missing, the download raises a better error

    def ukey(self, key: str) -> str:
        files, path = self.files[key]
        return fingerprint(files.at_origin(path).entry())

    def get_file(self, rpath: str, lpath: str, **_: object) -> None:
        files, path = self.files[rpath]
        data = files.download(path)
        partial = f"{lpath}.{os.getpid()}.partial"
        with open(partial, "wb") as file:
            file.write(data)
        os.replace(partial, lpath)
