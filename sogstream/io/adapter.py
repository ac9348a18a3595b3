"""The base of the few fsspec filesystems that sogstream brings itself."""

from __future__ import annotations

import copyreg
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from fsspec import AbstractFileSystem

from sogstream.errors import LimitError

if TYPE_CHECKING:
    from sogstream.io.changes import Snapshot

Data = bytes | bytearray | memoryview


class Fetched(NamedTuple):
    """Some bytes, and what the same request told of the whole file."""

    data: Data
    size: int
    stamp: str | None = None  # changes when the file does
    url: str | None = None  # where a redirect led


class TooLargeError(LimitError):
    """A file has more bytes than its reader will take."""


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"{name}: {size:,} bytes or more, over the limit of {limit:,} for such a file"
        )


class _Plain(type(AbstractFileSystem)):  # type: ignore[misc]
    """fsspec would hash and keep each instance's arguments, which here may be a file's bytes."""

    __call__ = type.__call__


class Adapter(AbstractFileSystem, metaclass=_Plain):  # type: ignore[misc]
    """It holds addresses and no handles, so it pickles and survives a fork.

    Its two reads tell the size with the bytes, where fsspec's would take a second request.
    """

    remote = True
    in_process = False  # a copy in another process would not reach the same files
    listable = True
    keeps_scratch = True  # a writer may put files of its own there for a while
    has_checksums = False  # `info` tells each file's, at no cost
    identity: object = None  # whatever, beside a file's address, decides what is read there

    def __init__(self) -> None:
        """There is no cache of listings and no transaction to set up."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def invalidate_cache(self, path: str | None = None) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__dict__  # type: ignore[attr-defined]

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def read_whole(self, path: str, limit: int) -> Fetched:
        raise NotImplementedError

    def read_range(self, path: str, start: int, stop: int | None) -> Fetched:
        """The bytes `[start:stop]`. Only a tail, `[-n:None]`, has a negative start or no stop."""
        raise NotImplementedError

    def info(self, path: str, **_: object) -> dict[str, Any]:
        first = self.read_range(path, 0, 1)
        return {"name": path, "type": "file", "size": first.size, "etag": first.stamp}

    def join(self, folder: str, path: str) -> str:
        return f"{folder.rstrip('/')}/{path}" if folder else path

    def address(self, path: str) -> str:
        return str(self.unstrip_protocol(path))

    def for_file(self, path: str, document: Snapshot | None) -> Self:
        """The filesystem to read one file with, which may belong to a JSON document."""
        return self
