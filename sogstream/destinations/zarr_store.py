"""A Zarr store object as a folder."""

from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import MemoryStore, WrapperStore, ZipStore

from sogstream.destinations.failures import attempt
from sogstream.destinations.folders import SCRATCH, Chunk, Folder, joined
from sogstream.errors import ExistsError
from sogstream.sources.filesystem import speaks
from sogstream.sources.zarr_store import ZarrPlace, store_name

T = TypeVar("T")


class ZarrFolder(Folder):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.name = self.address = store_name(store)
        while isinstance(store, WrapperStore):
            store = store._store
        in_memory = speaks(_filesystem(store), "memory")
        self.in_process = in_memory or isinstance(store, MemoryStore | ZipStore)
        self.remote = not self.in_process
        self._scratch: dict[str, bytes] = {}  # for a store that could not delete it, such as a ZIP

    def keys(self) -> list[str]:
        async def listed() -> list[str]:
            await self._store._ensure_open()
            return [key async for key in self._store.list()]

        return [*self._do(listed()), *self._scratch]

    def read(self, key: str) -> bytes:
        return self._scratch.get(key) or bytes(ZarrPlace(self._store, key).read(2**62).data)

    def write(self, key: str, parts: Iterable[Chunk]) -> None:
        data = joined(parts)
        if key.startswith(SCRATCH) and not self._store.supports_deletes:
            self._scratch[key] = data
        else:
            self._do(self._store.set(key, default_buffer_prototype().buffer.from_bytes(data)))

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            if self._scratch.pop(key, None) is None:
                if not self._store.supports_deletes:
                    raise ExistsError(f"{self.name} cannot delete, so it cannot be overwritten")
                self._do(self._store.delete(key))

    def _do(self, call: Coroutine[Any, Any, T]) -> T:
        options = getattr(getattr(self._store, "fs", None), "storage_options", {})
        return attempt(self.name, options, lambda: sync(call))


def path_on_disk(store: Store) -> str | None:
    """The folder of a store that writes to this machine through fsspec, and so not atomically."""
    on_disk = speaks(_filesystem(store), "file")
    return getattr(store, "path", None) if on_disk else None


def _filesystem(store: Store) -> object:
    filesystem = getattr(store, "fs", None)
    return getattr(filesystem, "sync_fs", filesystem)
