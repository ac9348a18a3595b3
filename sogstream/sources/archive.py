"""A ZIP file as a tree of places. The directory is read once; then each member is one range."""

from __future__ import annotations

import io
import posixpath
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sogstream.errors import FormatError, LimitError, NotFoundError, SogError
from sogstream.limits import Limits
from sogstream.sources.files import Fetched, File, Opened, Place, not_a_file
from sogstream.sources.members import Member
from sogstream.text import brief

TAIL_BYTES = 24 * 1024  # a bundle's directory and its meta.json
END_RECORD = b"PK\x05\x06"  # starts the 22 bytes that end a ZIP, but for a comment


class Archive:
    def __init__(self, file: File, limits: Limits, tail: Fetched | None = None) -> None:
        self.file, self._limits = file, limits
        self._tail = _Tail(file, tail or file.read_range(-TAIL_BYTES, None), limits)
        try:
            with zipfile.ZipFile(self._tail) as directory:
                entries, end = directory.infolist(), directory.start_dir
        except SogError:
            raise
        except (
            zipfile.BadZipFile,
            ValueError,
            NotImplementedError,
            OverflowError,
            OSError,
        ) as error:
            raise self._tail.failure or FormatError(
                f"{file.name}: the ZIP is truncated or its directory is damaged ({error}); "
                "download it again"
            ) from None
        except MemoryError:
            raise LimitError(f"{file.name}: out of memory for the ZIP's directory") from None
        self._entries: dict[str, tuple[zipfile.ZipInfo, int]] = {}
        self._repeated: set[str] = set()
        for entry in sorted(entries, key=lambda entry: -entry.header_offset):
            path = posixpath.normpath(_name(entry).replace("\\", "/")).lstrip("/")
            if not entry.filename.endswith(("/", "\\")) and not _is_litter(path):
                if path in self._entries:
                    self._repeated.add(path)
                self._entries[path] = entry, end
            end = entry.header_offset

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries))

    def member(self, path: str) -> Member:
        if path not in self._entries:
            raise NotFoundError(f"{self.file.name}: the member {brief(path)} is missing")
        if path in self._repeated:
            raise FormatError(f"{self.file.name}: two members are named {brief(path)}")
        entry, end = self._entries[path]
        known = self._tail.overlap(entry.header_offset, end)
        return Member(self.file, self._tail.version, path, entry, end, known, self._limits)


class ZipPlace(Place):
    def __init__(self, archive: Archive, path: str = "") -> None:
        self._archive, self._path = archive, path.strip("/")
        self.name = f"{archive.file.name}/{self._path}".rstrip("/")
        self.remote = archive.file.remote

    @property
    def address(self) -> str:
        outer = self._archive.file
        return f"{outer.address}/{self._path}".rstrip("/")

    @property
    def parent(self) -> ZipPlace:
        return ZipPlace(self._archive, posixpath.dirname(self._path))

    def child(self, path: str) -> ZipPlace:
        return ZipPlace(self._archive, posixpath.join(self._path, path))

    def matches(self) -> list[Place]:
        if not any(char in self._path for char in "*?[") or self._path in self._archive:
            return [self]
        found = (path for path in self._archive if fnmatchcase(path, self._path))
        return [ZipPlace(self._archive, path) for path in found]

    @property
    def archive(self) -> Archive | None:
        """The archive, if this place is all of it."""
        return None if self._path else self._archive

    def neighbour(self, opened: Opened, path: str) -> File:
        return self.parent.child(path).as_file()

    def as_file(self) -> File:
        if not self._path:
            raise not_a_file(self)
        return self._archive.member(self._path)

    def read(self, limit: int) -> Fetched:
        return self.as_file().read(limit)

    def read_range(self, start: int, stop: int | None) -> Fetched:
        return self.as_file().read_range(start, stop)


class _Tail(io.RawIOBase):
    """The end of a file, as the seekable whole that `zipfile` wants. It grows when it must."""

    def __init__(self, file: File, tail: Fetched, limits: Limits) -> None:
        self._file, self._data, self.version = file, _uncommented(bytes(tail.data)), tail.version
        self._size = (tail.version.size or 0) - len(tail.data) + len(self._data)
        self._position, self._limits = 0, limits
        self.failure: SogError | None = None  # zipfile swallows those that are OSErrors

    @property
    def _start(self) -> int:
        return self._size - len(self._data)

    def overlap(self, start: int, stop: int) -> bytes:
        """The end of a range, as far as it has been fetched."""
        return self._data[max(0, start - self._start) : max(0, stop - self._start)]

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self._position < self._start:
            self._grow()
        data = self.overlap(self._position, self._size if size < 0 else self._position + size)
        self._position += len(data)
        return data

    def _grow(self) -> None:
        wanted = self._size - self._position
        self._limits.check("index_bytes", wanted, self._file.name, "bytes of ZIP directory")
        try:
            fetched = self._file.read_range(self._position, self._start)
            short = len(fetched.data) != self._start - self._position
            if short or fetched.version.differs_from(self.version):
                raise self._file.changed()
        except SogError as error:
            self.failure = error
            raise
        self._data = bytes(fetched.data) + self._data


def _uncommented(tail: bytes) -> bytes:
    """A ZIP's end without its comment, on seeing which `zipfile` would read another 64 KB."""
    start = tail.rfind(END_RECORD, 0, max(0, len(tail) - 18))
    return tail if start < 0 else tail[: start + 20] + b"\0\0"  # the comment's length comes last


def _name(entry: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 names without the flag that says so."""
    try:
        return (
            entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return entry.filename


def _is_litter(path: str) -> bool:
    return "__MACOSX" in path.split("/") or posixpath.basename(path).startswith("._")
