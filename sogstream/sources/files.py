"""What every source offers. These objects are addresses, never handles, so they pickle."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sogstream.digests import digest
from sogstream.errors import ChangedError, LimitError, NotFoundError

Data = bytes | bytearray | memoryview


class Version(NamedTuple):
    """What a read learned about the whole file."""

    size: int | None
    stamp: str | None = None  # changes when the file does
    modified: float | None = None  # this and `seen` are by the server's clock
    seen: float | None = None

    def differs_from(self, other: Version) -> bool:
        pairs = (self.size, other.size), (self.stamp, other.stamp)
        return any(None not in pair and pair[0] != pair[1] for pair in pairs)


class Fetched(NamedTuple):
    data: Data
    version: Version


class File(ABC):
    """Bytes that can be read, whole or in part."""

    name: str  # for messages: holds no secret
    remote: bool = False
    identity: str | None = None  # differs whenever the contents do; None if nothing tells

    @property
    def address(self) -> str:
        """An absolute name without secrets, by which to recognise this file later."""
        return self.name

    @abstractmethod
    def read(self, limit: int) -> Fetched:
        """The whole file, or a LimitError if it has more than `limit` bytes."""

    @abstractmethod
    def read_range(self, start: int, stop: int | None) -> Fetched:
        """The bytes `[start:stop]`. Only a tail, `[-n:None]`, has a negative start or no stop."""

    def head(self, length: int) -> Fetched:
        """The first bytes, and the file's size."""
        return self.read_range(0, length)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise TooLargeError(
                f"{self.name}: {size:,} bytes or more, over the limit of {limit:,} for such a file"
            )

    def changed(self) -> ChangedError:
        return ChangedError(f"{self.name} was replaced after the scene was opened; open it again")


class Place(File):
    """A position in a tree of files, where a file, a folder or nothing may be."""

    @property
    @abstractmethod
    def parent(self) -> Place: ...

    @abstractmethod
    def child(self, path: str) -> Place:
        """The place at a relative path with forward slashes, which the caller has vetted."""

    @abstractmethod
    def neighbour(self, opened: Opened, path: str) -> File:
        """A file beside this one, whose reads fail once this one is no longer as `opened`."""

    def neighbours(self, opened: Opened, names: Sequence[str]) -> Callable[[str], File]:
        """A `neighbour` for these names that, if it is cheap, also watches the files themselves."""
        return partial(self.neighbour, opened)

    def read_again(self, limit: int, unless: str | None = None) -> Fetched:
        """The whole file as it is now. A server need not send it if its stamp is `unless`."""
        return self.read(limit)

    def confirm(self, opened: Opened) -> Version:
        """Fail unless this JSON still has the text that was `opened`."""
        with suppress(TooLargeError):  # it has grown
            data, version = self.read_again(
                (opened.version.size or 0) + 2**16, opened.version.stamp
            )
            if digest(bytes(data)) == opened.digest:
                return version
        raise self.changed()

    @property
    def plain_name(self) -> str:
        """The name without a URL's quoting."""
        return self.name

    def as_file(self) -> File:
        """The file here, holding no more than it needs to be read."""
        return self

    def matches(self) -> list[Place]:
        """The places that this one names as a glob pattern, sorted; else itself."""
        return [self]


class Opened(NamedTuple):
    """A JSON file as it was when its scene was opened."""

    digest: str
    version: Version


class StampedPlace(Place):
    """A place on a filesystem that can be asked whether a file is still the same."""

    @abstractmethod
    def stamp(self) -> str | None: ...

    def read_unchanged(self, limit: int, stamp: str | None) -> Fetched:
        """The whole file, provided that it still has this stamp."""
        fetched = self.read(limit)
        if fetched.version.stamp != stamp:
            raise self.changed()
        return fetched

    def stamps(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        """The stamp and the identity of those of these files, in this folder, that have one."""
        return {}

    def neighbour(self, opened: Opened, path: str) -> File:
        return _Watched(self.parent.child(path), self, opened.version.stamp)

    def neighbours(self, opened: Opened, names: Sequence[str]) -> Callable[[str], File]:
        folder = self.parent
        own_name = base_name(self)
        found = folder.stamps([*names, own_name])
        if own_name in found and found[own_name][0] != opened.version.stamp:
            raise self.changed()

        def watched(name: str) -> File:
            file = folder.child(name)
            return (
                _Watched(file, file, *found[name])
                if name in found
                else self.neighbour(opened, name)
            )

        return watched

    @property
    @abstractmethod
    def parent(self) -> StampedPlace: ...

    @abstractmethod
    def child(self, path: str) -> StampedPlace: ...


class _Watched(File):
    """A file whose reads count only if a witness (itself, or its JSON) is unchanged after them."""

    def __init__(
        self, file: File, witness: StampedPlace, stamp: str | None, identity: str | None = None
    ) -> None:
        self.name, self.remote, self.identity = file.name, file.remote, identity
        self._file, self._witness, self._stamp = file, witness, stamp

    @property
    def address(self) -> str:
        return self._file.address

    def read(self, limit: int) -> Fetched:
        if self._witness is self._file:
            return self._witness.read_unchanged(limit, self._stamp)
        fetched = self._file.read(limit)
        if self._witness.stamp() != self._stamp:
            raise self._witness.changed()
        return fetched

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return self._file.read_range(start, stop)

    def head(self, length: int) -> Fetched:
        return self._file.head(length)


def base_name(file: File) -> str:
    """The last name in a file's path."""
    return file.name.replace("\\", "/").rstrip("/").rpartition("/")[2]


class TooLargeError(LimitError):
    """A file has more bytes than its reader will take."""


class FolderError(NotFoundError):
    """A folder is where a file was looked for."""


def not_a_file(file: File) -> FolderError:
    return FolderError(f"{file.name} is a folder, not a file")
