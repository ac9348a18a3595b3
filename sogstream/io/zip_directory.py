"""A ZIP file's directory, read by `zipfile` from as little of the file's end as will do."""

from __future__ import annotations

import io
import posixpath
import zipfile
from typing import NamedTuple

from sogstream.errors import FormatError, LimitError, SogError
from sogstream.io.changes import changed
from sogstream.io.folders import is_litter
from sogstream.io.location import Location
from sogstream.io.via import Fetched
from sogstream.limits import Limits

TAIL_BYTES = 24 * 1024  # a bundle's directory and its meta.json
END_RECORD = b"PK\x05\x06"  # starts the 22 bytes that end a ZIP, but for a comment


class Member(NamedTuple):
    start: int  # of its header
    end: int  # where the next member starts
    known: bytes  # the bytes just before `end`, as far as they came with the directory
    size: int
    packed_size: int
    crc: int
    method: int
    encrypted: bool
    repeated: bool  # another has the same name


def read_directory(file: Location, tail: Fetched, limits: Limits) -> dict[str, Member]:
    ending = _Ending(file, tail, limits)
    try:
        with zipfile.ZipFile(ending) as directory:
            entries, end = directory.infolist(), directory.start_dir
    except SogError:
        raise
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, OSError) as error:
        raise ending.failure or FormatError(
            f"{file.name}: the ZIP is truncated or its directory is damaged ({error}); "
            "download it again"
        ) from None
    except MemoryError:
        raise LimitError(f"{file.name}: out of memory for the ZIP's directory") from None
    members: dict[str, Member] = {}
    for entry in sorted(entries, key=lambda entry: -entry.header_offset):
        start, path = entry.header_offset, posixpath.normpath(_name(entry)).lstrip("/")
        if not entry.filename.endswith(("/", "\\")) and not is_litter(path):
            members[path] = Member(
                start=start,
                end=end,
                known=ending.overlap(start, end) if file.remote else b"",
                size=entry.file_size,
                packed_size=entry.compress_size,
                crc=entry.CRC,
                method=entry.compress_type,
                encrypted=bool(entry.flag_bits & 1),
                repeated=path in members,
            )
        end = start
    return dict(sorted(members.items()))


class _Ending(io.RawIOBase):
    """The end of a file, as the seekable whole that `zipfile` wants. It grows when it must."""

    def __init__(self, file: Location, tail: Fetched, limits: Limits) -> None:
        self._file, self._data = file, _uncommented(bytes(tail.data))
        self._size = tail.size - len(tail.data) + len(self._data)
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
            data = self._file.read_range(self._position, self._start)
            if len(data) != self._start - self._position:
                raise changed(self._file.name)
        except SogError as error:
            self.failure = error
            raise
        self._data = bytes(data) + self._data


def _uncommented(tail: bytes) -> bytes:
    """A ZIP's end without its comment, on seeing which `zipfile` would read another 64 KB."""
    start = tail.rfind(END_RECORD, 0, max(0, len(tail) - 18))
    return tail if start < 0 else tail[: start + 20] + b"\0\0"  # the comment's length comes last


def _name(entry: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 names without the flag that says so."""
    name = entry.filename.replace("\\", "/")
    try:
        return name if entry.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name
