"""One array of a store, and the bytes of its files.

Zarr runs its codecs on one event loop, and some versions read a missing chunk as zeros. So chunks
are encoded and decoded here, inside the task that has their rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import google_crc32c
import numpy as np

from sogstream.errors import FormatError
from sogstream.io.filesystem import Data
from sogstream.io.writing import joined
from sogstream.model.arrays import Array

ZSTD_LEVEL = 3
CHECKSUM_BYTES = 4
_ABSENT = 2**64 - 1  # marks a missing chunk in a shard's index
_INDEX_ENTRY_BYTES = 16  # a chunk's offset and its length


@dataclass(frozen=True)
class ArraySpec:
    """An array that is cut along its first dimension only.

    A file is one chunk, or a shard: an index, and then several chunks.
    """

    path: str
    shape: tuple[int, ...]
    file_rows: int
    dtype: str
    compress: bool
    dimensions: tuple[str, ...] = ()
    domain: str = ""
    sharded_rows: int | None = None  # the rows in a chunk, if files are shards

    @property
    def chunk_rows(self) -> int:
        return self.sharded_rows or self.file_rows

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * np.dtype(self.dtype).itemsize

    @property
    def chunk_count(self) -> int:
        return -(-self.shape[0] // self.chunk_rows)

    @property
    def file_count(self) -> int:
        return -(-self.shape[0] // self.file_rows)

    @property
    def chunks_per_file(self) -> int:
        return self.file_rows // self.chunk_rows

    @property
    def index_bytes(self) -> int:
        if not self.sharded_rows:
            return 0
        return _INDEX_ENTRY_BYTES * self.chunks_per_file + CHECKSUM_BYTES

    def key(self, index: int) -> str:
        return f"{self.path}/c/{index}" + "/0" * (len(self.shape) - 1)

    def chunks_of(self, index: int) -> range:
        """The numbers of the chunks in a file."""
        return range(self.chunk_count)[index * self.chunks_per_file :][: self.chunks_per_file]

    def may_have_size(self, index: int, size: int | None) -> bool:
        """Whether the file at `index` can be whole at this size. An unknown size passes."""
        if size is None:
            return True
        if self.compress:
            return size > self.index_bytes + CHECKSUM_BYTES
        return size == self.index_bytes + len(self.chunks_of(index)) * self._plain_bytes

    def most_bytes(self) -> int:
        """The most bytes that one file can have, even if compression made its chunks grow."""
        return self.index_bytes + self.chunks_per_file * (2 * self.chunk_bytes + 1024)

    def encode(self, slices: Iterable[Array], checksums: list[int]) -> Iterator[Any]:
        """Yield a file's bytes piece by piece, and append its chunks' checksums to `checksums`."""
        if not self.sharded_rows:
            yield from self._encode_chunk(slices, checksums)
            return
        rows = np.frombuffer(joined(slices), self.dtype).reshape(-1, *self.shape[1:])
        starts = range(0, len(rows), self.chunk_rows)
        chunks = [
            [*self._encode_chunk([rows[at : at + self.chunk_rows]], checksums)] for at in starts
        ]
        sizes = np.array([sum(map(len, pieces)) for pieces in chunks])
        index = np.full((self.chunks_per_file, 2), _ABSENT, "<u8")
        index[: len(chunks)] = np.column_stack([self.index_bytes + sizes.cumsum() - sizes, sizes])
        yield from _with_checksum([index.tobytes()], [])
        yield from (piece for pieces in chunks for piece in pieces)

    def _encode_chunk(self, slices: Iterable[Array], checksums: list[int]) -> Iterator[Any]:
        payload: Iterable[Any] = self._padded(slices)
        if self.compress:
            from imagecodecs import zstd_encode

            payload = [zstd_encode(joined(payload), ZSTD_LEVEL)]
        return _with_checksum(payload, checksums)

    def _padded(self, slices: Iterable[Array]) -> Iterator[Array]:
        """Zarr's chunks have one size, so the last one is filled up with zeros."""
        missing = self.chunk_bytes
        for values in slices:
            missing -= values.nbytes
            yield np.ascontiguousarray(values, self._stored_dtype).reshape(-1).view(np.uint8)
        if missing:
            yield np.zeros(missing, np.uint8)

    def spans(self, index: Data | None, name: str) -> list[range]:
        """Return where each chunk of a shard is. An uncompressed shard needs no `index`."""
        if index is None:
            size = self._plain_bytes
            starts = (self.index_bytes + chunk * size for chunk in range(self.chunks_per_file))
            return [range(start, start + size) for start in starts]
        if len(index) != self.index_bytes:
            raise _damaged(name)
        pairs = _checked(index, name).view("<u8").reshape(-1, 2).tolist()
        return [range(start, min(start + size, self.most_bytes())) for start, size in pairs]

    def split(self, data: Data, index: int, name: str) -> list[Data]:
        """The chunks of a whole file."""
        if not self.sharded_rows:
            return [data]
        whole = memoryview(data)
        spans = self.spans(whole[: self.index_bytes], name)[: len(self.chunks_of(index))]
        return [whole[span.start : span.stop] for span in spans]

    def decode(self, chunk: Data, name: str) -> Array:
        payload: Any = _checked(chunk, name)
        try:
            if self.compress:
                from imagecodecs import zstd_decode

                payload = zstd_decode(payload, out=self.chunk_bytes)
            return np.frombuffer(payload, self._stored_dtype).reshape(self.chunk_shape)
        except (RuntimeError, ValueError):
            raise FormatError(
                f"{name}: the chunk does not hold {self.chunk_shape} values"
            ) from None

    @property
    def _plain_bytes(self) -> int:
        return self.chunk_bytes + CHECKSUM_BYTES

    @property
    def _stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<")


def checksum_of(chunk: Data) -> int:
    return int.from_bytes(chunk[-CHECKSUM_BYTES:], "little")


def _with_checksum(payload: Iterable[Any], checksums: list[int]) -> Iterator[Any]:
    checksum = 0
    for data in payload:
        checksum = google_crc32c.extend(checksum, data)
        yield data
    checksums.append(checksum)
    yield checksum.to_bytes(CHECKSUM_BYTES, "little")


def _checked(data: Data, name: str) -> Array:
    payload = np.frombuffer(data, np.uint8)[:-CHECKSUM_BYTES]
    if not len(payload) or google_crc32c.value(payload) != checksum_of(data):
        raise _damaged(name)
    return payload


def _damaged(name: str) -> FormatError:
    return FormatError(
        f"{name}: the chunk is damaged (a bad checksum); delete the store and convert again"
    )
