"""Scratch files on this machine: under dask's `temporary-directory`, or else the system's own."""

from __future__ import annotations

import os
import platform
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from sogstream.errors import DestinationError

_PREFIX = "sogstream-scratch-"


class ScratchFolder:
    """A folder that only this user can read. Its lock tells later runs that it is still in use."""

    def __init__(self) -> None:
        with _root() as root:
            for other in root.glob(f"{_PREFIX}*"):
                _remove_if_abandoned(other)
            self._home, self._process = Path(tempfile.mkdtemp("", _PREFIX, root)), os.getpid()
            self._lock = _locked(self._home)
            # Other runs try the lock only once they see this folder, so they never get it first.
            _files(self._home).mkdir()
        self.path = str(_files(self._home))

    def delete(self) -> None:
        if os.getpid() == self._process:  # a forked child must leave its parent's files alone
            _remove(self._home, self._lock)


@contextmanager
def scratch_folder() -> Iterator[str]:
    folder = ScratchFolder()
    try:
        yield folder.path
    finally:
        folder.delete()


def scratch_file() -> IO[bytes]:
    """A file without a name, so that the system removes it however this process ends."""
    with _root() as root:
        return tempfile.TemporaryFile(dir=root)


def scratch_error(error: OSError) -> DestinationError:
    return DestinationError(
        f"scratch files cannot be written: {error}; "
        "set dask's temporary-directory, or else TMPDIR, to a writable folder with room"
    )


@contextmanager
def _root() -> Iterator[Path]:
    import dask.config

    try:
        root = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        root.mkdir(parents=True, exist_ok=True)
        yield root.absolute()
    except OSError as error:
        raise scratch_error(error) from None


def _files(home: Path) -> Path:
    """A network disk may hide one machine's locks from another, so each clears only its own."""
    return home / f"on-{platform.node()}"


def _locked(home: Path) -> Any:
    from filelock import FileLock

    lock = FileLock(home / "lock", blocking=False, thread_local=False)
    lock.acquire()
    return lock


def _remove_if_abandoned(home: Path) -> None:
    with suppress(OSError):  # filelock's Timeout is one, and means that the owner is alive
        status = home.lstat()
        is_own = not hasattr(os, "getuid") or status.st_uid == os.getuid()
        if is_own and stat.S_ISDIR(status.st_mode) and _files(home).exists():
            _remove(home, _locked(home))


def _remove(home: Path, lock: Any) -> None:
    shutil.rmtree(_files(home), ignore_errors=True)
    lock.release()  # Windows cannot remove an open file
    shutil.rmtree(home, ignore_errors=True)
