"""A Location is a path on an fsspec filesystem, where a file, a folder or nothing may be."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sogstream.errors import (
    AccessError,
    DestinationError,
    ExistsError,
    NotFoundError,
    SogError,
    SourceError,
)
from sogstream.io.adapter import Adapter, Data, Fetched, check_size
from sogstream.io.connection import Connection
from sogstream.redaction import describe, without_secrets

T = TypeVar("T")

# What the filesystems call it, best first.
_STAMPS = ("ETag", "etag", "generation", "blob_id", "mtime", "modify", "modified", "created")
_MISPLACED_SECRETS = re.compile(r"[^/\\:]+:[^/\\]*@|(?<=\w)\?(?:[\w.-]+=.*|[^/.]{2,}$)")


class FolderError(NotFoundError):
    """A folder is where a file was looked for."""


class Entry(NamedTuple):
    """What a filesystem tells of a file."""

    size: int | None  # None for a link, which a listing does not follow
    stamp: str | None  # changes when the file does

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> Entry:
        if details["type"] != "file":
            return cls(None, None)
        mark = next((details[key] for key in _STAMPS if details.get(key)), None)
        if mark is None:
            return cls(details["size"], None)
        mark = mark.timestamp() if hasattr(mark, "timestamp") else str(mark).strip('"')
        return cls(details["size"], f"{details['size']}-{mark}-{details.get('ino', '')}")


@dataclass(frozen=True, eq=False, repr=False)
class Location:
    """It is an address and never a handle, so it pickles. Every failure is a SogError."""

    via: Connection | Adapter
    path: str

    def __repr__(self) -> str:
        return f"<Location {self.name!r}>"

    @property
    def filesystem(self) -> Any:
        return self.via if isinstance(self.via, Adapter) else self.via.filesystem

    @property
    def url(self) -> str:
        """What opens this location again. It may hold a password."""
        via = self.via
        return str(
            via.unstrip_protocol(self.path) if isinstance(via, Adapter) else via.url(self.path)
        )

    @cached_property
    def name(self) -> str:
        """For messages: it holds no secret."""
        return (
            self.url
            if self.is_local or isinstance(self.via, Adapter)
            else without_secrets(self.url)
        )

    @property
    def base_name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def address(self) -> str:
        """The same for any spelling of this location, and another on another server."""
        if isinstance(self.via, Adapter):
            return self.via.address(self.path).rstrip("/")
        if self.is_local:
            return os.path.normcase(os.path.realpath(self.path)).replace(os.sep, "/").rstrip("/")
        return f"{self.via.server}/{self.path.strip('/')}".rstrip("/")

    @property
    def is_local(self) -> bool:
        return isinstance(self.via, Connection) and self.via.is_local

    @property
    def is_object_store(self) -> bool:
        return isinstance(self.via, Adapter) or self.via.is_object_store

    @property
    def keeps_scratch(self) -> bool:
        """A ZipStore cannot delete, and Icechunk takes only Zarr's own keys."""
        return not isinstance(self.via, Adapter) or self.via.keeps_scratch

    @property
    def listable(self) -> bool:
        return not isinstance(self.via, Adapter) or self.via.listable

    @property
    def remote(self) -> bool:
        """Whether requests wait for a network, and so gain from running side by side."""
        return self.via.remote if isinstance(self.via, Adapter) else not self.via.is_local

    @property
    def in_process(self) -> bool:
        """Whether only this process can reach it."""
        return self.via.in_process

    @property
    def parent(self) -> Location:
        folder, slash, _ = self.path.rstrip("/").rpartition("/")
        return replace(self, path=folder or slash)

    def child(self, path: str) -> Location:
        """The location at a relative path with forward slashes, which the caller has vetted."""
        if isinstance(self.via, Adapter):
            return Location(self.via, self.via.join(self.path, path))
        return Location(self.via, f"{self.path.rstrip('/')}/{path}" if self.path else path)

    # Reading

    def read(self, limit: int) -> Fetched:
        """The whole file, or a LimitError if it has more than `limit` bytes."""
        if isinstance(via := self.via, Adapter):
            return self.reading(lambda _: via.read_whole(self.path, limit))
        if "s3" in self.via.protocols:  # a range saves asking for the size first
            with suppress(_EmptyRangeError):
                data = self._cat(0, limit + 1)
                check_size(self.name, len(data), limit)
                return Fetched(data, len(data))
        size, stamp = self.entry()
        check_size(self.name, size or 0, limit)
        return Fetched(self._cat(0, size or 0), size or 0, stamp)

    def read_range(self, start: int, stop: int) -> Data:
        """The bytes `[start:stop]`, or as many of them as the file has."""
        if isinstance(via := self.via, Adapter):
            return self.reading(lambda _: via.read_range(self.path, start, stop)).data
        with suppress(_EmptyRangeError):
            return self._cat(start, stop)
        return b""

    def head(self, length: int) -> Fetched:
        return self._end(0, length)

    def tail(self, length: int) -> Fetched:
        return self._end(-length, None)

    def _end(self, start: int, stop: int | None) -> Fetched:
        if isinstance(via := self.via, Adapter):
            return self.reading(lambda _: via.read_range(self.path, start, stop))
        size, stamp = self.entry()
        span = range(size or 0)[start:stop]
        return Fetched(self._cat(span.start, span.stop), size or 0, stamp)

    def _cat(self, start: int, stop: int) -> Data:
        def read_local(filesystem: Any) -> Data:
            buffer = np.empty(stop - start, np.uint8).data  # its huge pages fault far less
            with filesystem.open(self.path, "rb") as file:
                file.seek(start)
                return buffer[: file.readinto(buffer)]

        if stop <= start:
            return b""
        if self.is_local:
            return self.reading(read_local)
        data: bytes = self.reading(lambda fs: fs.cat_file(self.path, start=start, end=stop))
        return data

    # Looking

    def entry(self) -> Entry:
        """The file as it is now."""
        details = self.reading(lambda fs: fs.info(self.path), fresh=True)
        if details["type"] == "directory":
            raise FolderError(f"{self.name} is a folder, not a file")
        if details["type"] != "file":  # opening a pipe would wait for ever
            raise SourceError(f"{self.name} is not a regular file; save it, or pass its bytes")
        return Entry.of(details)

    def exists(self) -> bool:
        """Whether a file is here."""
        with suppress(NotFoundError):
            return self.entry() is not None
        return False

    def files(self, *, recursive: bool = True) -> dict[str, Entry]:
        """The files below this folder, by relative path, from one listing."""

        def listed(filesystem: Any) -> Iterable[Mapping[str, Any]]:
            if recursive and not (self.is_local or self.is_object_store):
                return list(_walk(filesystem, self.path))
            if recursive:
                found = filesystem.find(self.path, detail=True)
                return found.values() if isinstance(found, dict) else []  # Azure's, for a file
            return filesystem.ls(self.path, detail=True)  # type: ignore[no-any-return]

        start = f"{self.path.strip('/')}/".lstrip("/")
        with suppress(NotFoundError):
            return {
                name.removeprefix(start): Entry.of(details)
                for details in self.reading(listed, fresh=True)
                if details  # an older fsspec finds a file in itself, and tells nothing of it
                and details["type"] != "directory"
                and (name := details["name"].lstrip("/")).startswith(start)
                and not name.endswith("/")
            }
        return {}

    def matches(self) -> list[Location]:
        """The locations that this one names as a glob pattern, sorted; else itself."""
        if not (self.listable and glob.has_magic(self.path)):
            return [self]
        if self.reading(lambda fs: fs.exists(self.path)):
            return [self]
        if not self.is_local:
            found = self.reading(lambda fs: fs.glob(self.path), fresh=True)
            return [replace(self, path=path.rstrip("/")) for path in sorted(found)]
        # Folders that exist are meant literally, even with brackets in their names.
        root = self.path
        while not os.path.isdir(root) and root != os.path.dirname(root):
            root = os.path.dirname(root)
        found = glob.glob(self.path.removeprefix(root).lstrip("/"), root_dir=root, recursive=True)
        return [replace(self, path=root).child(path.replace(os.sep, "/")) for path in sorted(found)]

    # Calling fsspec

    def reading(self, action: Callable[[Any], T], *, fresh: bool = False) -> T:
        failure: SogError
        try:
            return self._call_again_if_dropped(action, fresh=fresh)
        except (SogError, MemoryError):
            raise
        except IsADirectoryError:
            failure = FolderError(f"{self.name} is a folder, not a file")
        except (FileNotFoundError, NotADirectoryError):
            # A local name may be a URL that has lost its scheme.
            name = (
                _MISPLACED_SECRETS.sub("", without_secrets(self.name))
                if self.is_local
                else self.name
            )
            failure = NotFoundError(f"{name}: no such file or folder")
        except PermissionError as error:
            advice = "" if self.is_local else "; see storage_options"
            failure = AccessError(f"{self.name}: access denied ({self._cause(error)}){advice}")
        except Exception as error:
            cause = self._cause(error)
            kind = _EmptyRangeError if "range is not satisfiable" in cause else SourceError
            failure = kind(f"{self.name} cannot be read: {cause}")
        raise failure  # out here, the other library's error and its secrets are not chained to it

    def writing(self, action: Callable[[Any], T], *, name: str | None = None) -> T:
        """Change something through the filesystem. A failure names this location, or `name`."""
        try:
            return self._call(action)
        except (SogError, MemoryError):
            raise
        except Exception as error:
            kind = ExistsError if isinstance(error, FileExistsError) else DestinationError
            failure = kind(f"{name or self.name} cannot be written: {self._cause(error)}")
        raise failure

    def _call_again_if_dropped(self, action: Callable[[Any], T], *, fresh: bool) -> T:
        """FTP and SFTP servers hang up on idle clients, and fsspec keeps the dead connection."""
        filesystem = self.filesystem
        try:
            return self._call(action, fresh=fresh)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception:
            if isinstance(self.via, Adapter) or not self.via.stays_connected:
                raise
        self.via.reconnect(filesystem)
        return self._call(action, fresh=fresh)

    def _call(self, action: Callable[[Any], T], *, fresh: bool = False) -> T:
        filesystem = self.filesystem
        with nullcontext() if isinstance(self.via, Adapter) else self.via.turn(filesystem):
            if fresh and not self.is_local:
                filesystem.invalidate_cache()
            return action(filesystem)

    def _cause(self, error: Exception) -> str:
        return describe(error, getattr(self.via, "options", {}))


class _EmptyRangeError(SourceError):
    """S3 refuses a range that starts past the end, and so any range of an empty file."""


def _walk(filesystem: Any, folder: str) -> Iterator[Mapping[str, Any]]:
    """fsspec's own walk takes a folder that it cannot list for an empty one."""
    for details in filesystem.ls(folder, detail=True):
        if details["type"] != "directory":
            yield details
        elif details["name"].strip("/") != folder.strip("/"):
            with suppress(FileNotFoundError, PermissionError):  # just removed, or lost+found
                yield from _walk(filesystem, details["name"])


def holds(outer: str, inner: str) -> bool:
    """Whether one address is another, or a folder above it."""
    return f"{inner}/".startswith(f"{outer}/")
