"""A store's file as a buffer: a whole chunk, or the chunks of a shard that hold some rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from sogstream.engine import cache
from sogstream.engine.cache import SelfCaching
from sogstream.errors import FormatError, LimitError, NotFoundError
from sogstream.fingerprints import fingerprint
from sogstream.formats.sog.tables import Tables
from sogstream.formats.zarr.arrays import ArraySpec, checksum_of
from sogstream.formats.zarr.metadata import changed_by_others
from sogstream.io.background import gather
from sogstream.io.changes import Snapshot
from sogstream.io.filesystem import Data
from sogstream.io.location import Location
from sogstream.model.arrays import Array
from sogstream.model.buffers import FileBuffer
from sogstream.model.fields import COEFFICIENTS


class Chunk(FileBuffer):
    def __init__(
        self,
        file: Location,
        array: ArraySpec,
        root: Snapshot,
        checksums: Sequence[int] | None,
        part: str,
    ) -> None:
        """`checksums` are what the root lists for this file's chunks. Format 1 lists none."""
        self._array, self._root, self._checksums = array, root, checksums
        key = (f"load-{array.path}", f"{part}-{array.path}")
        document = None if checksums else root
        super().__init__(key, array.chunk_bytes, file, part, document)

    def fetch(self) -> Any:
        with self._explaining():
            return self.location.read(self._array.most_bytes()).data

    def decode(self, data: Any) -> Array:
        return self._decode_chunk(0, data)

    def _decode_chunk(self, number: int, data: Data) -> Array:
        with self._explaining():
            values = self._array.decode(data, self.location.name)
            if self._checksums is not None and checksum_of(data) != self._checksums[number]:
                raise changed_by_others(self.location.name, "the store's root lists another chunk")
            return values

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Explain a missing or bad chunk. The likeliest cause is that the store was replaced."""
        try:
            yield
        except (NotFoundError, FormatError, LimitError) as error:
            self._root.confirm()
            if not isinstance(error, NotFoundError):
                raise
            raise NotFoundError(
                f"{error}; the store lacks a chunk, so delete it and convert again"
            ) from None


class Shard(Chunk, SelfCaching):
    """Some chunks of a shard. The other chunks' rows are never filled, and so take no memory."""

    def only(self, wanted: list[int], *, is_all: bool) -> Shard:
        self._wanted, self._is_all, self._name = wanted, is_all, self.key[1]
        self.key = (self.key[0], f"{self._name}-{fingerprint(wanted)}")
        self.nbytes = len(wanted) * self._array.chunk_bytes
        return self

    def fetch(self) -> dict[int, Array]:
        """The values of each wanted chunk."""
        return self._chunks(self._wanted, keep=False)

    def fetch_and_keep(self) -> dict[int, Array]:
        # Two parts of a packed store may share a chunk, and so may two threads' queries.
        locks = {number: cache.decode_lock((self._name, number)) for number in self._wanted}
        mine = [number for number, lock in locks.items() if lock.acquire(blocking=False)]
        try:
            found = self._chunks(mine, keep=True)
        finally:
            for number in mine:
                locks[number].release()
        theirs = [number for number in self._wanted if number not in found]
        for number in theirs:
            with locks[number]:  # wait until the other thread has cached the chunk
                pass
        return found | self._chunks(theirs, keep=True)

    def decode(self, data: dict[int, Array]) -> Array:
        array, rows = self._array, self._array.chunk_rows
        values = np.empty((array.file_rows, *array.shape[1:]), array.dtype)
        for number, chunk in data.items():
            values[number * rows : (number + 1) * rows] = chunk
        return values

    def _chunks(self, numbers: list[int], *, keep: bool) -> dict[int, Array]:
        found = {
            number: one for number in numbers if (one := self._cached(number, keep)) is not None
        }
        if missing := [number for number in numbers if number not in found]:
            with self._explaining():
                is_all = self._is_all and missing == self._wanted
                fetched = self._read_all() if is_all else self._read_ranges(missing, keep)
            for number in missing:
                found[number] = self._decode_chunk(number, fetched[number])
                if keep:
                    cache.put((self._name, number), found[number].copy())
        return found

    def _read_all(self) -> dict[int, Data]:
        """Fetch the whole shard, with its index, in one request."""
        whole = memoryview(self.location.read(self._array.most_bytes()).data)
        spans = self._array.spans(whole[: self._array.index_bytes], self.location.name)
        return {number: whole[span.start : span.stop] for number, span in enumerate(spans)}

    def _read_ranges(self, numbers: list[int], keep: bool) -> dict[int, Data]:
        """One request for each run of neighbouring chunks, side by side."""
        spans = self._spans(keep)
        found: dict[int, Data] = {}

        def read(run: list[int]) -> None:
            start = spans[run[0]].start
            data = memoryview(self.location.read_range(start, spans[run[-1]].stop))
            for number in run:
                found[number] = data[spans[number].start - start : spans[number].stop - start]

        neighbours = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
        gather(read, [[number for _, number in run] for _, run in neighbours], at=self.location)
        return found

    def _spans(self, keep: bool) -> list[range]:
        if not self._array.compress:
            return self._array.spans(None, self.location.name)
        with cache.decode_lock((self._name, "index")):
            if (index := self._cached("index", keep)) is None:
                index = np.frombuffer(
                    self.location.read_range(0, self._array.index_bytes), np.uint8
                )
            spans = self._array.spans(index.data, self.location.name)
            if keep:
                cache.put((self._name, "index"), index)
        return spans

    def _cached(self, what: int | str, keep: bool) -> Array | None:
        return cache.look_up(self, (self._name, what), is_kept=keep)


class Centroids(Chunk):
    """One part's palette, without the padding that it has in the store."""

    def of(self, tables: Tables) -> Centroids:
        self._shape = min(tables.palette_count, self._array.shape[1]), COEFFICIENTS[tables.sh_bands]
        self.nbytes = 3 * self._shape[0] * self._shape[1]
        return self

    def decode(self, data: Data) -> Array:
        return np.ascontiguousarray(super().decode(data)[0, : self._shape[0], : self._shape[1]])
