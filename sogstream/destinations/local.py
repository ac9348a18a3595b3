"""Files and folders on this machine: written aside, then renamed into place, under a lock."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from sogstream.destinations.failures import attempt
from sogstream.destinations.folders import MARKER, SCRATCH, Chunk, Folder, folders_of
from sogstream.errors import DestinationError, ExistsError

T = TypeVar("T")

_STAGING = "staging-"


def aside(path: str, purpose: str) -> str:
    """A hidden name beside a path, on the same disk."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.sogstream-{purpose}")


@contextmanager
def locked(path: str) -> Iterator[None]:
    """The system frees the lock of a killed process, so a rerun never finds a stale one."""
    from filelock import FileLock, Timeout

    lock = FileLock(aside(path, "lock"), blocking=False)

    def acquire() -> None:
        try:
            lock.acquire()
        except Timeout:
            raise DestinationError(f"{path} is being written by another conversion") from None

    attempt(path, {}, acquire)
    try:
        yield
    finally:
        with suppress(OSError):  # filelock sees if the file it waited for has gone
            os.remove(lock.lock_file)
        lock.release()


class LocalFolder(Folder):
    """Each run writes through a staging folder of its own, and renames the files into place.

    A cluster's tasks can outlive their run and its lock. Removing the staging folder shuts them
    out, so they cannot write into a later run's store.
    """

    def __init__(self, path: str) -> None:
        self.name = self.address = self._path = os.path.realpath(path)
        self._staging = os.path.join(self._path, SCRATCH, _STAGING + os.urandom(8).hex())

    def keys(self) -> list[str]:
        if os.path.isfile(self._path):
            raise ExistsError(f"{self.name} is a file; expected a folder, or nothing")
        found = self._do(lambda: list(_files(self._path)) if os.path.isdir(self._path) else [])
        return [key for key in found if not key.startswith(f"{SCRATCH}/{_STAGING}")]

    def read(self, key: str) -> bytes:
        def action() -> bytes:
            with open(os.path.join(self._path, key), "rb") as file:
                return file.read()

        return self._do(action)

    def write(self, key: str, parts: Iterable[Chunk]) -> None:
        def action() -> None:
            path = os.path.join(self._path, key)
            partial = os.path.join(self._staging, os.urandom(8).hex())
            if key == MARKER:  # tasks write other keys, so a late one cannot let itself in
                os.makedirs(self._staging, exist_ok=True)
            try:
                with open(partial, "wb") as file:
                    file.writelines(parts)  # type: ignore[arg-type, unused-ignore]
                try:
                    os.replace(partial, path)
                except FileNotFoundError:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.replace(partial, path)
            except BaseException:
                with suppress(OSError):
                    os.remove(partial)
                raise

        self._do(action)

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._do(lambda key=key: os.remove(os.path.join(self._path, key)))  # type: ignore[misc]
        for folder in folders_of(keys):
            with suppress(OSError):  # not empty
                os.rmdir(os.path.join(self._path, folder))

    def discard(self, keys: Sequence[str]) -> None:
        super().discard(keys)
        with suppress(OSError):
            self._shut_out_tasks()
            os.rmdir(self._path)

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with locked(self._path):
            self._do(self._settle_swap)
            self._do(self._shut_out_tasks)
            try:
                yield
            finally:
                with suppress(OSError):
                    self._shut_out_tasks()
            shutil.rmtree(aside(self._path, "new"), ignore_errors=True)  # of an abandoned overwrite

    @contextmanager
    def replacement(self) -> Iterator[Folder]:
        new = LocalFolder(aside(self._path, "new"))
        new.name = self.name
        yield new

        def swap() -> None:
            os.rename(self._path, aside(self._path, "old"))
            try:
                os.rename(new._path, self._path)
            finally:
                self._settle_swap()

        self._do(swap)

    def _shut_out_tasks(self) -> None:
        for folder in self._path, aside(self._path, "new"):
            if not os.path.isdir(scratch := os.path.join(folder, SCRATCH)):
                continue
            for name in glob.glob(f"{_STAGING}*", root_dir=scratch):
                closed = os.path.join(scratch, f"{name}-closed")
                os.rename(os.path.join(scratch, name), closed)  # at once, unlike removing
                shutil.rmtree(closed)
            with suppress(OSError):  # not empty
                os.rmdir(scratch)

    def _settle_swap(self) -> None:
        """After a swap, even a killed one: drop the old folder if the new one is in its place."""
        old = aside(self._path, "old")
        if os.path.isdir(old):
            if os.path.exists(self._path):
                shutil.rmtree(old)
            elif os.path.isdir(aside(self._path, "new")):
                os.rename(old, self._path)

    def _do(self, action: Callable[[], T]) -> T:
        return attempt(self.name, {}, action)


def _files(folder: str, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name
