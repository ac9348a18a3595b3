"""Temporary copies of files that can only be had whole, so that they are fetched once."""

from __future__ import annotations

import atexit
import os
import shutil
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from sogstream.errors import SourceError
from sogstream.sources.files import Data, Fetched, Version
from sogstream.sources.local import LocalPlace


class TemporaryFile:
    """Deleted with its last user. It holds no descriptor, because there may be thousands."""

    def __init__(self) -> None:
        import tempfile

        descriptor, self.path = tempfile.mkstemp(prefix="sogstream-")
        os.close(descriptor)
        self.delete = weakref.finalize(self, _delete, self.path, os.getpid())
        _files.add(self)

    def append(self, data: Data) -> None:
        try:
            with open(self.path, "ab") as file:
                file.write(data)
        except OSError as error:
            raise SourceError(f"a temporary copy cannot be written: {error}; set TMPDIR") from None


Download = tuple[TemporaryFile, Version]

_alive: weakref.WeakValueDictionary[bytes, LocalCopy] = weakref.WeakValueDictionary()
_received: deque[LocalCopy] = deque(maxlen=8)  # keeps a worker's copies between its tasks
_lock = threading.Lock()
_folders: list[str] = []
_files: weakref.WeakSet[TemporaryFile] = weakref.WeakSet()


class LocalCopy:
    """A download, made on first use. It pickles as a key: each process makes its own, once."""

    def __init__(self, made: Download | None = None, key: bytes | None = None) -> None:
        self._made, self._key = made, key or os.urandom(16)
        self._lock, self._is_received = threading.Lock(), key is not None
        _alive[self._key] = self

    def __reduce__(self) -> tuple[Callable[[bytes], LocalCopy], tuple[bytes]]:
        return _receive, (self._key,)

    def read_range(self, start: int, stop: int | None, download: Callable[[], Download]) -> Fetched:
        with self._lock:
            if self._is_received and self._made is None:
                _received.append(self)
            file, version = self._made = self._made or download()
        return Fetched(LocalPlace(file.path).read_range(start, stop).data, version)


def temporary_folder() -> str:
    """One for the whole process, deleted when that ends."""
    with _lock:
        if not _folders:
            import tempfile

            _folders.append(tempfile.mkdtemp(prefix="sogstream-"))
            atexit.register(_delete, _folders[0], os.getpid())
        return _folders[0]


def delete_temporary_files() -> None:
    """For a process that ends without Python's own cleaning up."""
    for file in list(_files):
        file.delete()
    for folder in _folders:
        _delete(folder, os.getpid())


def _receive(key: bytes) -> LocalCopy:
    with _lock:
        return _alive.get(key) or LocalCopy(key=key)


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's file alone
        with suppress(OSError):
            shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
