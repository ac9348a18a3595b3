"""A Buffer is what is fetched and decoded once, and then serves many blocks of rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sogstream.io.changes import Snapshot
from sogstream.model.arrays import Array

if TYPE_CHECKING:
    import dask.array as da


Key: TypeAlias = Any  # of a dask task


class Buffer:
    key: Key  # its name in dask graphs and in the cache
    nbytes: int  # once decoded
    remote: bool = False
    document: Snapshot | None = None  # the JSON to confirm once the buffer has arrived
    batch: Key = None  # buffers of one batch download together, and confirm their JSON once
    source: Buffer | None = None  # what it is made from, if not from a file
    array: da.Array | None = None  # the dask array that it is a block of
    is_chunk: bool = False  # of a store
    keep: bool = False  # in the cache
    cached_whole: bool = True  # else it sees to the cache itself

    def fetch(self) -> Any:
        return None

    def decode(self, data: Any) -> Array:
        return np.asarray(data)


# Tells a graph that a buffer is needed, and gives the key under which decoders will find it.
Use: TypeAlias = Callable[[Buffer], Key]
