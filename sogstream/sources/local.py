"""Files on this machine, and bytes in memory. Neither needs fsspec, which is slow to import."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO

import numpy as np

from sogstream.errors import AccessError, NotFoundError, SourceError
from sogstream.redaction import without_secrets
from sogstream.sources.files import (
    Data,
    Fetched,
    File,
    Opened,
    Place,
    StampedPlace,
    Version,
    not_a_file,
)

_MISPLACED_SECRETS = re.compile(r"[^/\\:]+:[^/\\]*@|(?<=\w)\?(?:[\w.-]+=.*|[^/.]{2,}$)")


class LocalPlace(StampedPlace):
    def __init__(self, path: str) -> None:
        # Absolute, so that a later chdir or a worker's own folder changes nothing.
        self.name = self.path = os.path.join(os.getcwd(), path) if path[:1] != os.sep else path

    @property
    def address(self) -> str:
        return os.path.realpath(self.path)

    @property
    def parent(self) -> LocalPlace:
        return LocalPlace(os.path.dirname(self.path.rstrip(os.sep)) or os.sep)

    def child(self, path: str) -> LocalPlace:
        return LocalPlace(os.path.join(self.path, path))

    def matches(self) -> list[Place]:
        if os.path.lexists(self.path) or not glob.has_magic(self.path):
            return [self]
        # Folders that exist are meant literally, even with brackets in their names.
        root = self.parent
        while not os.path.isdir(root.path):
            root = root.parent
        pattern = self.path.removeprefix(root.path).lstrip(os.sep)
        found = glob.glob(pattern, root_dir=root.path, recursive=True)
        return [root.child(path) for path in sorted(found)]

    def read(self, limit: int) -> Fetched:
        with self._open() as (file, size):
            self.check_size(size, limit)
            return Fetched(_read(file, size), _version(file))

    def read_range(self, start: int, stop: int | None) -> Fetched:
        with self._open() as (file, size):
            start, stop, _ = slice(start, stop).indices(size)
            file.seek(start)
            return Fetched(_read(file, max(0, stop - start)), _version(file))

    def stamp(self) -> str | None:
        with suppress(OSError, ValueError):
            return _stamp(os.stat(self.path))
        return self.read_range(0, 0).version.stamp  # which says what is wrong

    def stamps(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        found = {}
        for name in names:
            with suppress(OSError, ValueError):  # reading it will say what is wrong
                status = os.stat(os.path.join(self.path, name))
                # The change time also catches a copy in place that kept size and date.
                found[name] = _stamp(status), f"{_stamp(status)}-{status.st_ctime_ns}"
        return found

    @contextmanager
    def _open(self) -> Iterator[tuple[FileIO, int]]:
        try:
            mode = os.stat(self.path).st_mode
            if stat.S_ISDIR(mode):
                raise IsADirectoryError
            if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
                raise OSError("not a regular file; save it first, or pass its bytes")
            with FileIO(self.path) as file:  # `open` makes two more calls to the system
                yield file, os.fstat(file.fileno()).st_size
            return
        except IsADirectoryError:
            raise not_a_file(self) from None
        except (FileNotFoundError, NotADirectoryError):
            pass
        except PermissionError:
            raise AccessError(f"{self.name}: permission denied") from None
        except (OSError, ValueError) as error:
            raise SourceError(f"{self.name} cannot be read: {error}") from None
        # It may be a URL that has lost its scheme; out here, no chained error shows its secrets.
        raise NotFoundError(
            f"{_MISPLACED_SECRETS.sub('', without_secrets(self.name))}: no such file or folder"
        )


def _read(file: FileIO, size: int) -> Data:
    buffer = np.empty(size, np.uint8).data  # NumPy asks for huge pages, which fault far less
    filled = 0
    while filled < size and (count := file.readinto(buffer[filled:])):
        filled += count
    return buffer[:filled]


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"


def _version(file: FileIO) -> Version:
    status = os.fstat(file.fileno())
    return Version(status.st_size, _stamp(status))


class BytesPlace(Place):
    """A file that the caller has read already. Nothing is beside it."""

    name = "<bytes>"

    def __init__(self, data: bytes) -> None:
        self._data = data

    @property
    def parent(self) -> Place:
        raise SourceError(
            "these bytes are JSON, whose images are elsewhere: pass its path or URL, "
            "or the bytes of a .sog bundle"
        )

    def child(self, path: str) -> Place:
        raise NotFoundError(f"{self.name} is no folder")

    def neighbour(self, opened: Opened, path: str) -> File:
        return self.parent.child(path)

    def read(self, limit: int) -> Fetched:
        self.check_size(len(self._data), limit)
        return self.read_range(0, limit)

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return Fetched(memoryview(self._data)[start:stop], Version(len(self._data)))
