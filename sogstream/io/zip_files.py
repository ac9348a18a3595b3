"""A ZIP file as a folder. Each member is fetched as one range and checked against its CRC.

`zipfile` reads the directory, from as little of the file's end as will do.
"""

from __future__ import annotations

import copy
import io
import posixpath
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, BinaryIO, NamedTuple, Self

from imagecodecs import deflate_crc32  # five times as fast as zlib's

from sogstream.errors import FormatError, LimitError, NotFoundError, SogError
from sogstream.io.changes import PinnedFile, changed, for_single_file
from sogstream.io.copies import Copies, Version
from sogstream.io.filesystem import (
    Adapter,
    Data,
    Fetched,
    FolderError,
    SceneDocument,
    check_size,
    is_litter,
)
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.text import brief

TAIL_BYTES = 24 * 1024  # enough for a bundle's directory and its meta.json
END_RECORD = b"PK\x05\x06"  # starts a ZIP's last 22 bytes, which only a comment may follow


class Member(NamedTuple):
    start: int  # where the member's header starts
    end: int  # where the next member starts
    known: bytes  # the bytes just before `end`, as far as they came with the directory
    size: int
    packed_size: int
    crc: int
    method: int
    encrypted: bool
    repeated: bool  # another member has the same name

    @property
    def stamp(self) -> str:
        return f"{self.crc:08x}"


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
    """A seekable file for `zipfile`, of which only the end is fetched, and more as needed."""

    def __init__(self, file: Location, tail: Fetched, limits: Limits) -> None:
        self._file, self._data = file, _uncommented(bytes(tail.data))
        self._size = tail.size - len(tail.data) + len(self._data)
        self._position, self._limits = 0, limits
        self.failure: SogError | None = None  # kept, because zipfile swallows OSErrors

    @property
    def _start(self) -> int:
        return self._size - len(self._data)

    def overlap(self, start: int, stop: int) -> bytes:
        """Return the bytes of a range that have been fetched already, which are its last."""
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
    """Cut the comment off a ZIP's end, because a comment makes `zipfile` read another 64 KB."""
    start = tail.rfind(END_RECORD, 0, max(0, len(tail) - 18))
    return tail if start < 0 else tail[: start + 20] + b"\0\0"  # the comment's length comes last


def _name(entry: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 names without the flag that says so."""
    name = entry.filename.replace("\\", "/")
    try:
        return name if entry.flag_bits & 0x800 else name.encode("cp437").decode()
    except UnicodeError:
        return name


_ReadRange = Callable[[int, int], Data]
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of name and extra field
_LONGEST_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_USUAL_HEADER = 512
_LONGEST_HEAD = 2**20
_INFLATING_STEP = 16 * 2**20
_HARMLESS_BYTES = 16 * 2**20  # a smaller member may inflate by any ratio
_HARMLESS_JSON_BYTES = 2**20  # parsing can take 25 times as much memory


def zip_root(file: Location, limits: Limits, tail: Fetched | None = None) -> Location:
    return Location(ZipFiles(for_single_file(file), limits, tail or file.tail(TAIL_BYTES)), "")


class ZipFiles(Adapter):
    has_checksums = True

    def __init__(self, file: Location, limits: Limits, tail: Fetched) -> None:
        self.file, self._limits = file, limits
        self._version = tail.size, tail.stamp
        self.remote, self.in_process = file.remote, file.in_process
        self._members = read_directory(file, tail, limits)
        self._pinned = PinnedFile.of(file, tail, is_tail=True)
        self.identity = self._version
        self._copies = Copies()
        self._data_starts: dict[str, int] = {}

    def name(self, path: str) -> str:
        return f"{self.file.name}/{path}".rstrip("/")

    def address(self, path: str) -> str:
        return f"{self.file.address}/{path}"

    def for_file(self, path: str, document: SceneDocument | None) -> Self:
        files = copy.copy(self)
        files._members = {path: self._member(path)}
        files._data_starts = {path: self._data_starts[path]} if path in self._data_starts else {}
        return files

    def info(self, path: str) -> dict[str, Any]:
        if path not in self._members:
            self._member(path)
        member = self._members[path]
        return {"name": path, "type": "file", "size": member.size, "etag": member.stamp}

    def stamps(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        return self._stamps_one_by_one(folder, names)  # the directory has every CRC

    def find(self, path: str, **_: object) -> dict[str, Any]:
        return {name: self.info(name) for name in self._members if name.startswith(path)}

    def ls(self, path: str, **_: object) -> list[dict[str, Any]]:
        return [self.info(name) for name in self._members if name.rpartition("/")[0] == path]

    def glob(self, path: str) -> list[str]:
        return [name for name in self._members if fnmatchcase(name, path)]

    def read_whole(self, path: str, limit: int) -> Fetched:
        member = self._member(path)
        check_size(self.name(path), max(member.size, member.packed_size), limit)
        data = self._unpack(path, _LONGEST_HEADER + member.packed_size, member.size)
        self._check_whole(path, len(data), deflate_crc32(data))  # type: ignore[arg-type, unused-ignore]
        return Fetched(data, member.size)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        """Read without the member's CRC: the bytes are a header, or hold their own checksums."""
        member = self._member(path)
        span = range(member.size)[start:stop]
        if start == 0 and len(span) <= _LONGEST_HEAD and not self._copies.has(path):
            data = self._unpack(path, _USUAL_HEADER + len(span), len(span))
            if len(data) < len(span):
                data = self._unpack(path, 2 * _LONGEST_HEADER + len(span), len(span))
            return Fetched(data, member.size, member.stamp)
        return self._read_inside(path, span, self.file.read_range)

    def read_stamped(self, path: str, start: int, stop: int) -> Fetched:
        """No CRC covers a range of a stored member, so the ZIP itself must be unchanged."""
        span = range(self._member(path).size)[start:stop]
        return self._read_inside(path, span, self._pinned.read_range)

    def _read_inside(self, path: str, span: range, read: _ReadRange) -> Fetched:
        member = self._members[path]
        if path not in self._data_starts:
            header = self._span(member, member.start, _LOCAL_HEADER.size, read)
            self._data_starts[path] = member.start + self._header_length(path, header)
        if member.method == zipfile.ZIP_DEFLATED:
            self._copies.fill(path, lambda file: self._inflate(path, file))
            return self._copies.read(path, span.start, span.stop)
        data = self._span(member, self._data_starts[path] + span.start, len(span), read)
        return Fetched(data, member.size, member.stamp)

    def _inflate(self, path: str, file: BinaryIO) -> Version:
        """Inflate a whole member into a file, in steps, because a member may not fit in memory."""
        member, first = self._members[path], self._data_starts[path]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        end = first + member.packed_size
        crc = 0
        for start in range(first, end, _INFLATING_STEP):
            length = min(_INFLATING_STEP, end - start)
            packed = self._span(member, start, length, self.file.read_range)
            while file.tell() <= member.size and (data := self._inflated(path, inflater, packed)):
                file.write(data)
                crc = zlib.crc32(data, crc)
                packed = inflater.unconsumed_tail
        self._check_whole(path, file.tell(), crc)
        return member.stamp, None

    def _inflated(
        self, path: str, inflater: Any, packed: Data, most: int = _INFLATING_STEP
    ) -> bytes:
        try:
            return bytes(inflater.decompress(packed, most))
        except zlib.error as error:
            raise self._damaged(path, f"does not inflate ({error})") from None

    def _check_whole(self, path: str, size: int, crc: int) -> None:
        member = self._members[path]
        if size < member.size:
            raise self._damaged(path, f"is truncated: it has {size:,} of {member.size:,} bytes")
        if (size, crc) != (member.size, member.crc):
            raise self._damaged(path, "fails its CRC check")

    def _member(self, path: str) -> Member:
        name, member = self.name(path), self._members.get(path)
        if not path:
            raise FolderError(f"{name} is a folder, not a file")
        if member is None:
            raise NotFoundError(f"{self.file.name}: the member {brief(path)} is missing")
        if member.repeated:
            raise FormatError(f"{self.file.name}: two members are named {brief(path)}")
        if member.encrypted:
            raise FormatError(f"{name} is encrypted; unzip it with its password first")
        if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(
                f"{name} uses ZIP compression method {member.method}; "
                "expected stored or deflate, so zip it again"
            )
        if member.start < 0 or member.start + _LOCAL_HEADER.size + member.packed_size > member.end:
            raise self._damaged(path, "is truncated, or overlaps the next member")
        is_json = path.lower().endswith((".json", ".lcc2"))
        if member.size > (_HARMLESS_JSON_BYTES if is_json else _HARMLESS_BYTES):
            ratio = member.size / max(1, member.packed_size)
            self._limits.check("inflation", ratio, name, "times its zipped size")
        return member

    def _span(self, member: Member, start: int, length: int, read: _ReadRange) -> Data:
        """Bytes of the ZIP up to this member's end, without fetching any twice."""
        stop = min(start + length, member.end)
        known_start = member.end - len(member.known)
        known = member.known[max(0, start - known_start) : max(0, stop - known_start)]
        if start >= stop - len(known):
            return known
        data = read(start, stop - len(known))
        return b"".join((data, known)) if known else data

    def _header_length(self, path: str, raw: Data) -> int:
        if len(raw) < _LOCAL_HEADER.size or bytes(raw[:4]) != b"PK\x03\x04":
            raise self._damaged(path, "is not where the ZIP's directory says")
        _, name_length, extra_length = _LOCAL_HEADER.unpack_from(raw)
        return int(_LOCAL_HEADER.size + name_length + extra_length)

    def _unpack(self, path: str, length: int, most: int) -> Data:
        """Fetch a member's first `length` bytes in the ZIP, and unpack up to `most` bytes."""
        member = self._members[path]
        raw = self._span(member, member.start, length, self.file.read_range)
        start = self._header_length(path, raw)
        self._data_starts[path] = member.start + start  # saves each later range a request
        packed = memoryview(raw)[start : start + member.packed_size]
        if member.method == zipfile.ZIP_STORED or not most:  # to zlib, a limit of 0 is no limit
            return packed[:most]
        return self._inflated(path, zlib.decompressobj(-zlib.MAX_WBITS), packed, most)

    def _damaged(self, path: str, how: str) -> SogError:
        """Return the error for a bad member. The ZIP's size and stamp show if it was replaced."""
        now, (size, stamp) = self.file.head(1), self._version
        if now.size != size or (stamp and now.stamp and now.stamp != stamp):
            return changed(self.file.name)
        return FormatError(
            f"{self.name(path)} {how}: the ZIP is damaged or was replaced; get it again"
        )
