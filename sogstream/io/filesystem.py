"""The FileSystem behind a Location: one of fsspec's, or an adapter that acts like one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, NoReturn, Protocol, Self

from sogstream.errors import LimitError, NotFoundError, SogError, SourceError

Data = bytes | bytearray | memoryview

# The keys under which filesystems report a file's version, best first.
_STAMPS = ("ETag", "etag", "generation", "blob_id", "mtime", "modify", "modified", "created")


class Fetched(NamedTuple):
    """Some bytes of a file, and what the same request reported about the whole file."""

    data: Data
    size: int
    stamp: str | None = None  # changes when the file does
    url: str | None = None  # where a redirect led
    modified: str | None = None  # HTTP's Last-Modified, which may change though the file does not


class Entry(NamedTuple):
    """A file's size and stamp, from a listing or an `info`."""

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


def is_litter(path: str) -> bool:
    """Whether a path is one of the files that file managers leave among the user's."""
    *folders, name = path.split("/")
    by_name = name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")
    return by_name or "__MACOSX" in folders


class SceneDocument(Protocol):
    """The JSON document that a file belongs to, as it was when the scene was opened."""

    @property
    def fingerprint(self) -> str: ...

    def confirm(self, *, past_cache: bool = False) -> None: ...


class FileSystem(ABC):
    """A filesystem holds addresses and no handles, so it pickles and survives a fork.

    Subclasses override methods for whatever they do differently. The attributes are only those
    facts on which several callers base their plans.
    """

    is_local = False  # the paths are on this machine's disks
    remote = True  # requests wait for a network, and so gain from running side by side
    in_process = False  # a copy in another process would not reach the same files
    listable = True  # a folder's files can be listed
    has_checksums = False  # a file's stamp is its checksum, and is known at no cost

    # For writers
    is_object_store = True  # a file appears whole or not at all, and there are no folders
    keeps_scratch = True  # a writer may keep temporary files there, and delete them again

    identity: object = None  # what else decides the bytes at an address, such as credentials
    options: Mapping[str, Any] = {}  # the user's storage_options, which no message may show

    @abstractmethod
    def using(self) -> AbstractContextManager[Any]:
        """Lend this thread the object that takes fsspec's calls, such as `ls` and `pipe_file`."""

    def forget_listings(self) -> None:  # noqa: B027
        """Drop any listings that the filesystem has kept."""

    def is_denial(self, error: Exception) -> bool:
        """Whether an error of this filesystem means that the user lacks a permission."""
        return isinstance(error, PermissionError)

    # Names

    @abstractmethod
    def name(self, path: str) -> str:
        """The path as messages show it, without any secret."""

    def url(self, path: str) -> str:
        """The URL that opens this path again, which may hold a password."""
        return self.name(path)

    def address(self, path: str) -> str:
        """A text that is equal for all spellings of this path, and differs between servers."""
        return self.name(path)

    def join(self, folder: str, path: str) -> str:
        return f"{folder.rstrip('/')}/{path}" if folder else path

    # Reading

    def for_file(self, path: str, document: SceneDocument | None) -> Self:
        """A filesystem that pickles with no more than it takes to read this one file."""
        return self

    def without_cache(self) -> FileSystem:
        return self

    @abstractmethod
    def read_whole(self, path: str, limit: int) -> Fetched: ...

    @abstractmethod
    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        """The bytes `[start:stop]`. Only a tail, `[-n:None]`, has a negative start or no stop."""

    def read_range(self, path: str, start: int, stop: int) -> Data:
        """Return only the bytes, which may save a request for the file's size."""
        return self.read_part(path, start, stop).data

    def read_stamped(self, path: str, start: int, stop: int) -> Fetched:
        """A range, with the size and stamp that the file had during the read or after it."""
        return self.read_part(path, start, stop)

    def read_into(self, path: str, start: int, buffer: memoryview) -> Fetched:
        """As `read_stamped`, but the bytes go to the start of the caller's buffer."""
        fetched = self.read_stamped(path, start, start + len(buffer))
        buffer[: len(fetched.data)] = fetched.data
        return fetched

    def read_if_changed(self, path: str, limit: int, stamp: str | None) -> Fetched | None:
        """The whole file, or None if the server says that the file still has this stamp."""
        return self.read_whole(path, limit)

    # Looking

    def stamps(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        """Return the stamps of these files in a folder, or none if asking would be slow."""
        return {}

    def _stamps_one_by_one(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        found = {}
        for name in names:
            with suppress(OSError, SourceError):  # reading the file will say what is wrong
                found[name] = self.entry(self.join(folder, name)).stamp
        return found

    @abstractmethod
    def info(self, path: str) -> Mapping[str, Any]: ...

    def entry(self, path: str) -> Entry:
        """Return the file's current size and stamp."""
        details = self.info(path)
        if details["type"] == "directory":
            raise IsADirectoryError
        if details["type"] != "file":  # opening a pipe would wait for ever
            raise SourceError(
                f"{self.name(path)} is not a regular file; save it, or pass its bytes"
            )
        return Entry.of(details)

    # Writing. `writing.py` makes these calls inside `Location.writing`.

    def create(self, path: str, data: bytes) -> None:
        """Write a file on an object store, and fail if the file exists."""
        with self.using() as filesystem:
            filesystem.pipe_file(path, data, mode="create")

    def check_can_delete(self, folder: str) -> None:  # noqa: B027
        """Refuse to overwrite a folder whose files could not be deleted."""

    def check_can_replace(self, folder: str) -> None:  # noqa: B027
        """Refuse to replace a finished folder where that might stop half way for good."""

    def copy(self, path: str, target: str) -> None:
        """Copy a file on an object store, and return once the copy is complete."""
        with self.using() as filesystem:
            filesystem.cp_file(path, target)

    def rename(self, path: str, target: str) -> None:
        with self.using() as filesystem:
            filesystem.mv(path, target)

    def inherit_mode(self, old: str, new: str) -> None:  # noqa: B027
        """Prepare a new file to have an old file's permissions, where a client can set them."""


class Adapter(FileSystem):
    """A filesystem of our own, which answers fsspec's calls such as `info`, `ls` and `find`."""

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


class BytesFile(Adapter):
    """Bytes that the caller has read already, as a file that is in no folder."""

    remote = listable = False

    def __init__(self, data: bytes) -> None:
        self._data = data

    def name(self, path: str) -> str:
        return path or "<bytes>"

    def join(self, folder: str, path: str) -> NoReturn:
        raise SourceError(
            "these bytes are JSON, whose images or buffers are elsewhere: pass its path or URL, "
            "or the bytes of a .sog bundle or a .glb"
        )

    def read_whole(self, path: str, limit: int) -> Fetched:
        check_size("<bytes>", len(self._data), limit)
        return self.read_part(path, 0, None)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        return Fetched(memoryview(self._data)[start:stop], len(self._data))


class Unreachable(Adapter):
    """A source that could not be located. Every read raises the error that locating gave."""

    remote = listable = False

    def __init__(self, name: str, error: SogError) -> None:
        self._name, self._error = name, error

    def name(self, path: str) -> str:
        return self._name

    def read_whole(self, path: str, limit: int) -> NoReturn:
        raise self._error

    def read_part(self, path: str, start: int, stop: int | None) -> NoReturn:
        raise self._error
