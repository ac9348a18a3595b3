"""One array of a store: its metadata, and the bytes of its chunks.

Zarr runs its codecs on one event loop, some versions read a missing chunk as zeros, and importing
it takes longer than converting a small scene. So it only reads what is written here, in the tests.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import google_crc32c
import numpy as np

from sogstream.destinations.folders import Chunk, joined
from sogstream.errors import FormatError
from sogstream.sog.tables import Array
from sogstream.sources.files import Data

_ZSTD_LEVEL = 3


@dataclass(frozen=True)
class ArraySpec:
    """An array that is cut along its first dimension only."""

    path: str
    shape: tuple[int, ...]
    chunk_rows: int
    dtype: str
    compress: bool
    dimensions: tuple[str, ...] = ()
    domain: str = ""

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * np.dtype(self.dtype).itemsize

    @property
    def chunk_count(self) -> int:
        return -(-self.shape[0] // self.chunk_rows)

    def key(self, index: int) -> str:
        return f"{self.path}/c/{index}" + "/0" * (len(self.shape) - 1)

    def encode(self, slices: Iterable[Array]) -> Iterator[Chunk]:
        """A chunk's bytes from its rows, piece by piece, so that it need never be held whole."""
        payload: Iterable[Any] = self._padded(slices)
        if self.compress:
            from imagecodecs import zstd_encode

            payload = [zstd_encode(joined(payload), _ZSTD_LEVEL)]
        checksum = 0
        for data in payload:
            checksum = google_crc32c.extend(checksum, data)
            yield data
        yield checksum.to_bytes(4, "little")

    def _padded(self, slices: Iterable[Array]) -> Iterator[Array]:
        """Zarr's chunks have one size, so the last one is filled up with zeros."""
        missing = self.chunk_bytes
        for values in slices:
            missing -= values.nbytes
            yield np.ascontiguousarray(values, self._stored_dtype).reshape(-1).view(np.uint8)
        if missing:
            yield np.zeros(missing, np.uint8)

    def decode(self, data: Data, name: str) -> Array:
        payload: Any = np.frombuffer(data, np.uint8)[:-4]
        if len(data) <= 4 or google_crc32c.value(payload) != int.from_bytes(data[-4:], "little"):
            raise FormatError(
                f"{name}: the chunk is damaged (a bad checksum); delete the store and convert again"
            )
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
    def _stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype).newbyteorder("<")

    def document(self) -> dict[str, Any]:
        """The array's `zarr.json`."""
        order = {} if self.dtype == "uint8" else {"configuration": {"endian": "little"}}
        zstd = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            # What other readers see of a lost chunk.
            "fill_value": "NaN" if self.dtype.startswith("float") else 0,
            "codecs": [{"name": "bytes", **order}, *[zstd] * self.compress, {"name": "crc32c"}],
            "storage_transformers": [],
            "dimension_names": self.dimensions,
            "attributes": {"domain": self.domain},
        }
