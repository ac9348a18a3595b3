"""Temporary copies of files that can only be had whole, so that they are fetched once."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import BinaryIO

from sogstream.fingerprints import fingerprint
from sogstream.io.filesystem import Fetched

Version = tuple[str | None, str | None]  # the `stamp` and `modified` of the file that was copied

_alive: weakref.WeakValueDictionary[str, Copies] = weakref.WeakValueDictionary()
_received: deque[Copies] = deque(maxlen=8)  # keeps a worker's copies between its tasks


class Copies:
    """A temporary folder, which is deleted when nothing refers to this object any more.

    The object pickles as a key, and each process fills a folder of its own.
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
                self._folder = tempfile.mkdtemp(prefix="sogstream-")
                self.delete = weakref.finalize(self, _delete, self._folder, os.getpid())
                if self._was_received:
                    _received.append(self)
            return self._folder

    def has(self, name: str) -> bool:
        return name in self._versions and os.path.exists(self._path(name))

    def fill(self, name: str, download: Callable[[BinaryIO], Version]) -> None:
        """Make a copy, unless it is there or another thread is making it."""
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
        return part_of(self._path(name), start, stop)._replace(stamp=stamp, modified=modified)

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, fingerprint(name))

    def _lock(self, name: str) -> threading.Lock:
        return self._locks.setdefault((os.getpid(), name), threading.Lock())


def part_of(path: str, start: int, stop: int | None) -> Fetched:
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


def _delete(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)
