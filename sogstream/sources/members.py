"""One member of a ZIP file, fetched as one range and checked against its CRC."""

from __future__ import annotations

import struct
import zipfile
import zlib

from imagecodecs import deflate_crc32  # five times as fast as zlib's

from sogstream.errors import FormatError
from sogstream.limits import Limits
from sogstream.sources.copies import Download, LocalCopy, TemporaryFile
from sogstream.sources.files import Data, Fetched, File, Version

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of name and extra field
_LONGEST_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_USUAL_HEADER = 512
_HARMLESS_BYTES = 16 * 2**20
_HARMLESS_JSON_BYTES = 2**20  # parsing can take 25 times as much memory


class Member(File):
    def __init__(
        self,
        archive: File,
        version: Version,
        path: str,
        entry: zipfile.ZipInfo,
        end: int,
        known: bytes,
        limits: Limits,
    ) -> None:
        """`end` is where the next member starts, and `known` the bytes just before it."""
        self.name, self.remote = f"{archive.name}/{path}", archive.remote
        self.identity = f"{entry.file_size}-{entry.CRC}"
        self._archive, self._archive_version, self._path = archive, version, path
        self._offset, self._end, self._crc = entry.header_offset, end, entry.CRC
        self._size, self._packed_size = entry.file_size, entry.compress_size
        self._deflated = entry.compress_type == zipfile.ZIP_DEFLATED
        self._known = known if self.remote else b""
        self._version = Version(self._size, self.identity)
        self._data_start: int | None = None
        self._copy = LocalCopy() if self._deflated else None
        if entry.flag_bits & 1:
            raise FormatError(f"{self.name} is encrypted; unzip it with its password first")
        if not self._deflated and entry.compress_type != zipfile.ZIP_STORED:
            raise FormatError(
                f"{self.name} uses ZIP compression method {entry.compress_type}; "
                "expected stored or deflate, so zip it again"
            )
        if self._offset < 0 or self._offset + _LOCAL_HEADER.size + self._packed_size > end:
            raise self._damaged("is truncated, or overlaps the next member")
        is_json = path.lower().endswith(".json")
        if self._size > (_HARMLESS_JSON_BYTES if is_json else _HARMLESS_BYTES):
            ratio = self._size / max(1, self._packed_size)
            limits.check("inflation", ratio, self.name, "times its zipped size")

    @property
    def address(self) -> str:
        return f"{self._archive.address}/{self._path}"

    def read(self, limit: int) -> Fetched:
        self.check_size(max(self._size, self._packed_size), limit)
        data = self._unpack(
            self._span(self._offset, _LONGEST_HEADER + self._packed_size), self._size
        )
        if len(data) != self._size:
            raise self._damaged(f"is truncated: it has {len(data):,} of {self._size:,} bytes")
        if deflate_crc32(data) != self._crc:  # type: ignore[arg-type, unused-ignore]
            raise self._damaged("fails its CRC check")
        return Fetched(data, self._version)

    def head(self, length: int) -> Fetched:
        wanted = min(length, self._size)
        data = self._unpack(self._span(self._offset, _USUAL_HEADER + length), wanted)
        if len(data) < wanted:
            data = self._unpack(self._span(self._offset, 2 * _LONGEST_HEADER + length), wanted)
        return Fetched(data, self._version)

    def read_range(self, start: int, stop: int | None) -> Fetched:
        """For a ZIP within a ZIP, whose own members have CRCs."""
        if self._copy is not None:
            return self._copy.read_range(start, stop, self._inflate_to_disk)
        if self._data_start is None:
            header = self._span(self._offset, _LOCAL_HEADER.size)
            self._data_start = self._offset + self._header_length(header)
        start, stop, _ = slice(start, stop).indices(self._size)
        return Fetched(self._span(self._data_start + start, stop - start), self._version)

    def _inflate_to_disk(self) -> Download:
        file = TemporaryFile()
        file.append(self.read(self._size + self._packed_size).data)
        return file, self._version

    def _span(self, start: int, length: int) -> Data:
        """Bytes of the archive up to this member's end, without fetching any twice."""
        stop, known_start = min(start + length, self._end), self._end - len(self._known)
        known = self._known[max(0, start - known_start) : max(0, stop - known_start)]
        if start >= stop - len(known):
            return known
        data, version = self._archive.read_range(start, stop - len(known))
        # Mirrors may give one file different ETags. If its size and date agree, the CRC decides.
        then = self._archive_version
        mirrored = version.modified and (version.size, version.modified) == (
            then.size,
            then.modified,
        )
        if version.differs_from(then) and not mirrored:
            raise self._archive.changed()
        return b"".join((data, known)) if known else data

    def _header_length(self, raw: Data) -> int:
        if len(raw) < _LOCAL_HEADER.size or bytes(raw[:4]) != b"PK\x03\x04":
            raise self._damaged("is not where the ZIP's directory says")
        _, name_length, extra_length = _LOCAL_HEADER.unpack_from(raw)
        return int(_LOCAL_HEADER.size + name_length + extra_length)

    def _unpack(self, raw: Data, most: int) -> Data:
        start = self._header_length(raw)
        packed = memoryview(raw)[start : start + self._packed_size]
        if not self._deflated or not most:  # to zlib, a limit of 0 is no limit
            return packed[:most]
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, most)
        except zlib.error as error:
            raise self._damaged(f"does not inflate ({error})") from None

    def _damaged(self, how: str) -> FormatError:
        return FormatError(f"{self.name} {how}: the ZIP is damaged or was replaced; get it again")
