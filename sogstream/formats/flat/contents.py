"""The bytes of one splat file, plain or gzipped, as buffers."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from imagecodecs import DeflateError, gzip_decode

from sogstream.errors import FormatError
from sogstream.fingerprints import fingerprint
from sogstream.formats.table import SceneFile
from sogstream.io.changes import PinnedFile
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.buffers import FileBuffer

GZIP = b"\x1f\x8b\x08"
_HARMLESS_BYTES = 16 * 2**20  # a file may inflate to this size, whatever the ratio
_GZIP_STEP = 2**20


def plain_head(file: SceneFile) -> bytes:
    """Return a file's first bytes, inflated if they are gzip."""
    return inflated_head(file.head)


def inflated_head(head: bytes) -> bytes:
    if head.startswith(GZIP):
        with suppress(zlib.error):
            return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, 2**16)
    return head


def truncated(name: str, found: int, expected: int, unit: str = "bytes") -> FormatError:
    return FormatError(
        f"{name} is truncated: it has {found:,} {unit}, but its header needs {expected:,}; "
        "download or export it again"
    )


@dataclass(frozen=True)
class Contents:
    """Positions and sizes are those of the inflated bytes."""

    file: PinnedFile
    head: bytes  # the first few thousand bytes
    fingerprint: str
    token: str
    is_gzip: bool
    size: int  # of a gzip file, known only once it is `measured`
    is_one_member: bool = True  # of gzip; only then can libdeflate inflate the file

    @classmethod
    def of(cls, file: SceneFile) -> Self:
        pinned, head = PinnedFile.of(file.location, file.fetched), plain_head(file)
        location, stamp = pinned.location, pinned.stamp
        if location.filesystem.has_checksums:
            stamp = location.entry().stamp
        # Without a stamp, nothing tells that the rows are those of an earlier `open`.
        mark = fingerprint(file.head, pinned.size, stamp or os.urandom(16))
        token = fingerprint(location.address, location.filesystem.identity, mark)
        return cls(pinned, head, mark, token, head != file.head, pinned.size)

    @property
    def name(self) -> str:
        return self.file.location.name

    def measured(self, expected: int | None, limits: Limits) -> Self:
        """Return these contents with their true size, having checked how far they inflate."""
        if not self.is_gzip:
            return self
        # The last four bytes state the size, unless the file is cut short or has several members.
        stated = int.from_bytes(self.file.read_range(self.file.size - 4, self.file.size), "little")
        if expected is not None and expected % 2**32 == stated:
            size = expected
        else:
            with self._inflating() as stream:
                size = stream.seek(max(_HARMLESS_BYTES, limits.inflation * self.file.size) + 1)
        self.check_inflation(size, limits)
        return replace(self, size=size, is_one_member=size % 2**32 == stated)

    def check_inflation(self, size: int, limits: Limits) -> None:
        if size > _HARMLESS_BYTES:
            ratio = -(-size // self.file.size)
            limits.check("inflation", ratio, self.name, "or more times its size once inflated")

    def check_size(self, expected: int) -> None:
        if self.size < expected:
            raise truncated(self.name, self.size, expected)

    def read(self, start: int, stop: int) -> bytes:
        """Return some metadata, or as much of it as the file has."""
        if stop <= len(self.head):
            return self.head[start:stop]
        if not self.is_gzip:
            stop = min(stop, self.size)
            return bytes(self.file.read_range(start, stop)) if start < stop else b""
        with self._inflating() as stream:
            stream.seek(start)
            return stream.read(stop - start)

    def inflated(self, data: Array) -> Array:
        """Return the contents of a gzip file, given the whole file."""
        out = np.empty(self.size, np.uint8)
        if self.is_one_member:
            with suppress(DeflateError):  # gzip below names the fault
                found = gzip_decode(data, out=out)  # type: ignore[arg-type, unused-ignore]
                if len(found) == self.size:
                    return out
        with self._inflating(io.BytesIO(data.data)) as stream:
            if stream.readinto(out.data) < self.size or stream.read(1):
                raise gzip.BadGzipFile("it does not inflate to the size that it states")
        return out

    @contextmanager
    def _inflating(self, packed: io.BytesIO | None = None) -> Iterator[gzip.GzipFile]:
        try:
            source = packed or io.BufferedReader(_Sequential(self.file), _GZIP_STEP)
            with gzip.GzipFile(fileobj=source, mode="rb") as stream:
                yield stream
        except EOFError:
            raise FormatError(
                f"{self.name} is truncated: its gzip stream breaks off after {self.file.size:,} "
                "bytes; download or export it again"
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"{self.name} is damaged gzip: {error}") from None


class _Sequential(io.RawIOBase):
    """A file as the stream that `gzip` wants."""

    def __init__(self, file: PinnedFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if length := min(len(buffer), self._file.size - self._position):
            self._file.read_into(self._position, memoryview(buffer)[:length])
            self._position += length
        return length


class ByteRange(FileBuffer):
    """A range of a file's contents. A gzip file is fetched and inflated whole to give one."""

    def __init__(
        self,
        contents: Contents,
        span: range,
        *,
        convert: Callable[[Array], Array] | None = None,
        nbytes: int | None = None,
        label: str = "",
    ) -> None:
        """`convert` turns the range, such as text or a zstd stream, into `nbytes` of records.

        `label` tells apart the buffers that are made from one range.
        """
        key = ("read-range", f"{contents.token}-{span.start}-{span.stop}-{label}")
        super().__init__(key, nbytes or len(span), contents.file.location, contents.token)
        self._contents, self._span, self._convert = contents, span, convert
        self.is_costly = contents.is_gzip or convert is not None

    def fetch(self) -> Array:
        file = self._contents.file
        span = range(file.size) if self._contents.is_gzip else self._span
        data = np.empty(len(span), np.uint8)
        if span:
            file.read_into(span.start, data)
        return data

    def decode(self, data: Array) -> Array:
        if self._contents.is_gzip:
            data = self._contents.inflated(data)[self._span.start : self._span.stop]
        return self._convert(data) if self._convert else data


class ScatteredRecords(ByteRange):
    """A few records of a plain file, each fetched by itself, one after the other in the array."""

    def __init__(self, contents: Contents, starts: Array, width: int) -> None:
        span, label = range(starts[0], starts[-1] + width), fingerprint(starts.tobytes())
        super().__init__(contents, span, nbytes=len(starts) * width, label=label)
        self._starts, self._width = starts, width

    def fetch(self) -> Array:
        records = np.empty((len(self._starts), self._width), np.uint8)
        for start, record in zip(self._starts.tolist(), records, strict=True):
            self._contents.file.read_into(start, record)
        return records.reshape(-1)
