"""Keeping a second writer out, on a local disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sogstream.errors import DestinationError
from sogstream.io.location import Location
from sogstream.io.writing import aside

LOCK = ".sogstream-lock"  # inside a folder that has no room beside it


@contextmanager
def locked(location: Location) -> Iterator[None]:
    """The system frees a killed process's lock."""
    if not location.is_local:
        yield
        return
    from filelock import FileLock, Timeout

    lock = FileLock(_lock_file(location), blocking=False)

    def acquire(_: object) -> None:
        try:
            lock.acquire()
        except Timeout:
            raise DestinationError(
                f"{location.name} is being written by another conversion"
            ) from None

    location.writing(acquire)
    try:
        yield
    finally:
        with suppress(OSError):  # filelock sees if the file it waited for has gone
            os.remove(lock.lock_file)
        lock.release()


def remove_stale_lock(location: Location) -> None:
    """A writer that was killed just as it finished leaves its lock's file."""
    if location.is_local and os.path.exists(_lock_file(location)):
        with suppress(DestinationError), locked(location):
            pass


def _lock_file(location: Location) -> str:
    return (location.child(LOCK) if is_fixed(location) else aside(location, "lock")).path


def is_fixed(folder: Location) -> bool:
    """Whether a local folder has no room beside it: a mount point, or in a read-only folder."""
    path = folder.path
    return os.path.isdir(path) and (
        os.path.ismount(path) or not os.access(folder.parent.path, os.W_OK)
    )
