"""A Location is a path on an fsspec filesystem, where a file, a folder or nothing may be."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from sogstream.errors import (
    AccessError,
    DestinationError,
    ExistsError,
    NotFoundError,
    SogError,
    SourceError,
)
from sogstream.io.filesystem import Data, Entry, Fetched, FileSystem, FolderError
from sogstream.redaction import describe
from sogstream.spelling import STORAGE_OPTIONS

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Location:
    """A location is an address and never a handle, so it pickles. Every failure is a SogError."""

    filesystem: FileSystem
    path: str

    def __repr__(self) -> str:
        return f"<Location {self.name!r}>"

    @property
    def url(self) -> str:
        """The URL that opens this location again, which may hold a password."""
        return self.filesystem.url(self.path)

    @cached_property
    def name(self) -> str:
        """The location as messages show it, without any secret."""
        return self.filesystem.name(self.path)

    @property
    def base_name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def address(self) -> str:
        """A text that is equal for all spellings of this location, and differs between servers."""
        return self.filesystem.address(self.path).rstrip("/")

    @property
    def is_local(self) -> bool:
        return self.filesystem.is_local

    @property
    def remote(self) -> bool:
        return self.filesystem.remote

    @property
    def in_process(self) -> bool:
        return self.filesystem.in_process

    @property
    def parent(self) -> Location:
        folder, slash, _ = self.path.rstrip("/").rpartition("/")
        return Location(
            self.filesystem, rooted(folder) if slash and self.is_local else folder or slash
        )

    def child(self, path: str) -> Location:
        """The location at a relative path with forward slashes, which the caller has vetted."""
        return Location(self.filesystem, self.filesystem.join(self.path, path))

    # Reading

    def read(self, limit: int) -> Fetched:
        """The whole file, or a LimitError if it has more than `limit` bytes."""
        return self.reading(lambda _: self.filesystem.read_whole(self.path, limit))

    def read_range(self, start: int, stop: int) -> Data:
        """The bytes `[start:stop]`, or as many of them as the file has."""
        return self.reading(lambda _: self.filesystem.read_range(self.path, start, stop))

    def head(self, length: int) -> Fetched:
        return self.reading(lambda _: self.filesystem.read_part(self.path, 0, length))

    def tail(self, length: int) -> Fetched:
        return self.reading(lambda _: self.filesystem.read_part(self.path, -length, None))

    # Looking

    def entry(self) -> Entry:
        """Return the file's current size and stamp."""
        return self.reading(lambda _: self.filesystem.entry(self.path))

    def exists(self) -> bool:
        """Whether a file is here."""
        with suppress(NotFoundError):
            return self.entry() is not None
        return False

    def files(self, *, recursive: bool = True) -> dict[str, Entry]:
        """The files below this folder, by relative path, from one listing."""

        def listed(filesystem: Any) -> Iterable[Mapping[str, Any]]:
            if recursive and not (self.is_local or self.filesystem.is_object_store):
                return list(_walk(filesystem, self.path))
            if recursive:
                found = filesystem.find(self.path, detail=True)
                return found.values() if isinstance(found, dict) else []  # adlfs: a list for a file
            return filesystem.ls(self.path, detail=True)  # type: ignore[no-any-return]

        start = f"{self.path.strip('/')}/".lstrip("/")
        with suppress(NotFoundError):
            return {
                name.removeprefix(start): Entry.of(details)
                for details in self.reading(listed, fresh=True)
                if details  # older fsspec gives an empty entry if the path is a file
                and details["type"] != "directory"
                and (name := details["name"].lstrip("/")).startswith(start)
                and not name.endswith("/")
            }
        return {}

    def matches(self) -> list[Location]:
        """The locations that match this path as a glob, sorted. A plain path matches itself."""
        if not (self.filesystem.listable and glob.has_magic(self.path)):
            return [self]
        if self.reading(lambda fs: fs.exists(self.path)):
            return [self]
        if not self.is_local:
            found = self.reading(lambda fs: fs.glob(self.path), fresh=True)
            return [Location(self.filesystem, path.rstrip("/")) for path in sorted(found)]
        # Folders that exist are meant literally, even with brackets in their names.
        root = self.path
        while not os.path.isdir(root) and root != os.path.dirname(root):
            root = os.path.dirname(root)
        found = glob.glob(self.path.removeprefix(root).lstrip("/"), root_dir=root, recursive=True)
        return [
            Location(self.filesystem, root).child(path.replace(os.sep, "/"))
            for path in sorted(found)
        ]

    # Calling fsspec

    def reading(self, action: Callable[[Any], T], *, fresh: bool = False) -> T:
        """Call fsspec, and turn its errors into SogErrors. `fresh` drops cached listings first."""
        failure: SogError
        try:
            with self.filesystem.using() as filesystem:
                if fresh:
                    self.filesystem.forget_listings()
                return action(filesystem)
        except (SogError, MemoryError):
            raise
        except IsADirectoryError:
            failure = FolderError(f"{self.name} is a folder, not a file")
        except (FileNotFoundError, NotADirectoryError):
            failure = NotFoundError(f"{self.name}: no such file or folder")
        except Exception as error:
            if self.filesystem.is_denial(error):
                advice = "" if self.is_local else "; see " + STORAGE_OPTIONS
                failure = AccessError(f"{self.name}: access denied ({self.cause(error)})" + advice)
            else:
                failure = SourceError(f"{self.name} cannot be read: {self.cause(error)}")
        raise failure  # outside `except`, so that no error with secrets is chained to this one

    def writing(self, action: Callable[[Any], T], *, name: str | None = None) -> T:
        """Change something through the filesystem. A failure names this location, or `name`."""
        try:
            with self.filesystem.using() as filesystem:
                return action(filesystem)
        except (SogError, MemoryError):
            raise
        except Exception as error:
            kind = ExistsError if isinstance(error, FileExistsError) else DestinationError
            failure = kind(f"{name or self.name} cannot be written: {self.cause(error)}")
        raise failure

    def cause(self, error: Exception) -> str:
        return describe(error, self.filesystem.options)


def _walk(filesystem: Any, folder: str) -> Iterator[Mapping[str, Any]]:
    """List files recursively. fsspec's `find` would take an unlistable folder for an empty one."""
    for details in filesystem.ls(folder, detail=True):
        if details["type"] != "directory":
            yield details
        elif details["name"].strip("/") != folder.strip("/"):
            with suppress(FileNotFoundError, PermissionError):  # just removed, or lost+found
                yield from _walk(filesystem, details["name"])


def rooted(path: str) -> str:
    """Give a root its slash back. On Windows, a bare `c:` is the current folder of that drive."""
    return path if os.path.splitdrive(path)[1] else f"{path}/"


def is_same_or_parent(outer: str, inner: str) -> bool:
    """Whether the address `outer` is `inner`, or a folder above `inner`."""
    return f"{inner}/".startswith(f"{outer}/")
