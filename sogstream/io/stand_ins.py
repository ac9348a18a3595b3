"""Sources that are on no filesystem: bytes, and a name that could not be located."""

from __future__ import annotations

from typing import NoReturn

from sogstream.errors import SogError, SourceError
from sogstream.io.via import Adapter, Fetched, check_size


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
