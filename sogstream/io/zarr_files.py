"""The keys of a Zarr store object, as files."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from zarr.abc.store import RangeByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath, WrapperStore, ZipStore

from sogstream.errors import ExistsError
from sogstream.io.connection import protocols_of
from sogstream.io.filesystem import Adapter, Fetched, check_size
from sogstream.private_names import run_on_zarrs_loop, wrapped_store

T = TypeVar("T")


def path_on_disk(store: Store) -> str | None:
    """Return the store's folder if the store is plain files on this machine, or else None."""
    if type(store).__name__ == "LocalStore":
        return str(store.root)  # type: ignore[attr-defined]
    return getattr(store, "path", None) if "file" in protocols_of(_filesystem(store)) else None


def _filesystem(store: Store) -> object:
    filesystem = getattr(store, "fs", None)
    return getattr(filesystem, "sync_fs", filesystem)


class ZarrFiles(Adapter):
    def __init__(self, store: Store) -> None:
        self._store, self._name = store, f"<{type(store).__name__} at {id(store):#x}>"
        while isinstance(store, WrapperStore):
            store = wrapped_store(store)
        # Icechunk takes only Zarr's own keys, and its commit is what makes a store whole.
        self._is_icechunk = is_icechunk = type(store).__module__.startswith("icechunk")
        self._can_delete = store.supports_deletes
        self.keeps_scratch = self._can_delete and not is_icechunk
        in_memory = isinstance(store, MemoryStore) or "memory" in protocols_of(_filesystem(store))
        self.in_process = in_memory or is_icechunk or isinstance(store, ZipStore)
        self.remote = is_icechunk or not self.in_process
        self.options = getattr(getattr(store, "fs", None), "storage_options", {})

    def name(self, path: str) -> str:
        return f"{self._name}/{path}".rstrip("/")

    def read_whole(self, path: str, limit: int) -> Fetched:
        data = self._get(path, None)
        check_size(self.name(path), len(data), limit)
        return Fetched(data, len(data))

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        data = self._get(path, None)
        return Fetched(data[start:stop], len(data))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        return self._get(path, RangeByteRequest(start, stop))

    def cat_file(self, path: str) -> bytes:
        return self._get(path, None)

    def find(self, path: str, **_: object) -> dict[str, Any]:
        async def listed() -> list[str]:
            return [key async for key in self._store.list() if key.startswith(path)]

        return {key: {"name": key, "type": "file", "size": None} for key in self._run(listed())}

    def ls(self, path: str, **_: object) -> list[dict[str, Any]]:
        return [entry for key, entry in self.find(path).items() if key.rpartition("/")[0] == path]

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite") -> None:
        buffer = default_buffer_prototype().buffer.from_bytes(value)
        if mode == "create" and self._run(self._store.exists(path)):
            raise FileExistsError(path)
        self._run(self._store.set(path, buffer))

    def cp_file(self, path: str, target: str) -> None:
        self.pipe_file(target, self.cat_file(path))

    def check_can_delete(self, folder: str) -> None:
        if not self._can_delete:
            raise ExistsError(f"{self.name(folder)} cannot delete, so it cannot be overwritten")

    def rm_file(self, path: str) -> None:
        with suppress(KeyError):  # Icechunk has removed the key with its group
            self._run(self._store.delete(path))

    def _get(self, path: str, span: RangeByteRequest | None) -> bytes:
        if not path:
            raise IsADirectoryError
        if self._is_icechunk and not (path.endswith("zarr.json") or "/c/" in path):
            raise FileNotFoundError  # Icechunk would raise another kind of error for this key
        found = self._run(self._store.get(path, default_buffer_prototype(), span))
        if found is None:
            raise FileNotFoundError
        return found.to_bytes()

    def _run(self, call: Coroutine[Any, Any, T]) -> T:
        async def opened() -> T:
            await StorePath.open(self._store, "")
            return await call

        return run_on_zarrs_loop(opened())
