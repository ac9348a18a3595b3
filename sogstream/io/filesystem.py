"""What a Location's path is on: one of fsspec's filesystems, or an adapter that acts as one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from sogstream.errors import LimitError, NotFoundError, SogError, SourceError

if TYPE_CHECKING:
    from sogstream.io.changes import Snapshot


Data = bytes | bytearray | memoryview

# What the filesystems call it, best first.
_STAMPS = ("ETag", "etag", "generation", "blob_id", "mtime", "modify", "modified", "created")


class Fetched(NamedTuple):
    """Some bytes, and what the same request told of the whole file."""

    data: Data
    size: int
    stamp: str | None = None  # changes when the file does
    url: str | None = None  # where a redirect led


class Entry(NamedTuple):
    """What a filesystem tells of a file."""

    size: int | None  # None for a link, which a listing does not follow
    stamp: str | None  # changes when the file does

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Entry:
        if details["type"] != "file":
            return cls(None, None)
        mark = next(filter(None, map(details.get, _STAMPS)), None)
        if mark is None:
            return cls(details["size"], None)
        mark = mark.timestamp() if hasattr(mark, "timestamp") else str(mark).strip('"')
        return cls(details["size"], f"{details['size']}-{mark}-{details.get('ino', '')}")


class FolderError(NotFoundError):
    """A folder is where a file was looked for."""


class TooLargeError(LimitError):
    """A file has more bytes than its reader will take."""


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"{name}: {size:,} bytes or more, over the limit of {limit:,} for such a file"
        )


class FileSystem(ABC):
    """It holds addresses and no handles, so it pickles and survives a fork."""

    protocols: Set[str] = frozenset()  # fsspec's names for it
    is_local = False
    is_object_store = True  # a file appears whole or not at all, and there are no folders
    remote = True  # requests wait for a network, and so gain from running side by side
    in_process = False  # a copy in another process would not reach the same files
    listable = True
    lists_stamps = False  # one listing tells the version of each file in a folder
    deletes = True
    keeps_scratch = True  # a writer may put files of its own there for a while
    has_checksums = False  # a file's stamp is its checksum, and is known at no cost
    identity: object = None  # whatever, beside a file's address, decides what is read there
    options: Mapping[str, Any] = {}  # which no message may show

    @abstractmethod
    def using(self) -> AbstractContextManager[Any]:
        """The object that takes fsspec's calls, for as long as this thread may use it."""

    @abstractmethod
    def name(self, path: str) -> str:
        """For messages: it holds no secret."""

    def url(self, path: str) -> str:
        """What opens this path again. It may hold a password."""
        return self.name(path)

    def address(self, path: str) -> str:
        """The same for any spelling of this path, and another on another server."""
        return self.name(path)

    def join(self, folder: str, path: str) -> str:
        return f"{folder.rstrip('/')}/{path}" if folder else path

    def for_file(self, path: str, document: Snapshot | None) -> Self:
        """What to read one file through, which may belong to a JSON document."""
        return self

    @abstractmethod
    def read_whole(self, path: str, limit: int) -> Fetched: ...

    @abstractmethod
    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        """The bytes `[start:stop]`. Only a tail, `[-n:None]`, has a negative start or no stop."""

    def read_range(self, path: str, start: int, stop: int) -> Data:
        """The bytes alone, which may spare asking for the size."""
        return self.read_part(path, start, stop).data

    @abstractmethod
    def info(self, path: str) -> Mapping[str, Any]: ...

    def entry(self, path: str) -> Entry:
        """The file as it is now."""
        details = self.info(path)
        if details["type"] == "directory":
            raise IsADirectoryError
        if details["type"] != "file":  # opening a pipe would wait for ever
            raise SourceError(
                f"{self.name(path)} is not a regular file; save it, or pass its bytes"
            )
        return Entry.of(details)


class Adapter(FileSystem):
    """It answers those of fsspec's calls that sogstream makes, such as `info`, `ls` and `find`."""

    def using(self) -> AbstractContextManager[Any]:
        return nullcontext(self)

    def info(self, path: str) -> dict[str, Any]:
        first = self.read_part(path, 0, 1)
        return {"name": path, "type": "file", "size": first.size, "etag": first.stamp}

    def exists(self, path: str) -> bool:
        try:
            return bool(self.info(path))
        except (OSError, SourceError):
            return False

    def invalidate_cache(self) -> None:
        """It keeps no listings."""


class BytesFile(Adapter):
    """A file that the caller has read already. Nothing is beside it."""

    remote = listable = False

    def __init__(self, data: bytes) -> None:
        self._data = data

    def name(self, path: str) -> str:
        return "<bytes>"

    def join(self, folder: str, path: str) -> NoReturn:
        raise SourceError(
            "these bytes are JSON, whose images are elsewhere: pass its path or URL, "
            "or the bytes of a .sog bundle"
        )

    def read_whole(self, path: str, limit: int) -> Fetched:
        check_size("<bytes>", len(self._data), limit)
        return self.read_part(path, 0, None)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        return Fetched(memoryview(self._data)[start:stop], len(self._data))


class Unreachable(Adapter):
    """Raises, when it is read, what went wrong in locating it."""

    remote = listable = False

    def __init__(self, name: str, error: SogError) -> None:
        self._name, self._error = name, error

    def name(self, path: str) -> str:
        return self._name

    def read_whole(self, path: str, limit: int) -> NoReturn:
        raise self._error

    def read_part(self, path: str, start: int, stop: int | None) -> NoReturn:
        raise self._error
