"""The keys of a Zarr store object, as a tree of places."""

from __future__ import annotations

import posixpath

from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from sogstream.digests import digest
from sogstream.errors import NotFoundError, SourceError
from sogstream.redaction import describe
from sogstream.sources.files import Fetched, StampedPlace, Version, not_a_file


def store_name(store: Store) -> str:
    return f"<{type(store).__name__} at {id(store):#x}>"


class ZarrPlace(StampedPlace):
    def __init__(self, store: Store, key: str = "") -> None:
        self._store, self._key = store, key
        self.name = f"{store_name(store)}/{key}".rstrip("/")

    @property
    def parent(self) -> ZarrPlace:
        return ZarrPlace(self._store, posixpath.dirname(self._key))

    def child(self, path: str) -> ZarrPlace:
        return ZarrPlace(self._store, posixpath.join(self._key, path))

    def read(self, limit: int) -> Fetched:
        if not self._key:
            raise not_a_file(self)
        try:
            found = sync(self._store.get(self._key, default_buffer_prototype()))
        except Exception as error:
            raise SourceError(f"{self.name} cannot be read: {describe(error, {})}") from None
        if found is None:
            raise NotFoundError(f"{self.name}: no such key")
        data = found.to_bytes()
        self.check_size(len(data), limit)
        # A store has no dates, so a JSON file's text is its own stamp.
        stamp = digest(data) if self._key.endswith(".json") else None
        return Fetched(data, Version(len(data), stamp))

    def read_range(self, start: int, stop: int | None) -> Fetched:
        data, version = self.read(2**62)
        return Fetched(data[start:stop], version)

    def stamp(self) -> str | None:
        return self.read_range(0, 0).version.stamp
