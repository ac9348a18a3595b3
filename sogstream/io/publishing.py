"""Making a result appear whole or not at all, and keeping a second writer out."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from sogstream.errors import DestinationError, ExistsError, NotFoundError, SogError, SourceError
from sogstream.io.filesystem import Entry, FolderError
from sogstream.io.location import Location, is_same_or_parent
from sogstream.io.writing import (
    aside,
    copy_permissions,
    create,
    is_streamed,
    upload_in_pieces,
    upload_when_finished,
    write,
)
from sogstream.limits import Limits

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


SCRATCH = "sogstream-unfinished"  # what is below it is no part of the finished result


def files_in(folder: Location) -> dict[str, Entry]:
    """The files at a destination, but for those that a system leaves in any folder."""
    try:
        files = folder.files()
        if not files and folder.path and folder.exists():
            raise ExistsError(f"{folder.name} is a file; expected a folder, or nothing")
    except SourceError as error:
        raise DestinationError(str(error)) from None
    return {
        path: entry
        for path, entry in files.items()
        if path != LOCK and not is_litter(path) and not path.startswith("lost+found/")
    }


def text_of(file: Location) -> bytes | None:
    """A small file at a destination, if it is there."""
    try:
        with suppress(NotFoundError):
            return bytes(file.read(Limits().index_bytes).data)
    except SourceError as error:
        raise DestinationError(str(error)) from None
    return None


def taken_over(folder: Location) -> DestinationError:
    return DestinationError(f"{folder.name} was taken over by another conversion")


@dataclass(frozen=True)
class Claim:
    """A marker file whose text names the run that may change a folder. Only disks have locks."""

    folder: Location
    marker: str
    text: bytes

    def take(self, *, from_another: bool) -> None:
        """Of two runs that both found no marker, one fails."""
        file = self.folder.child(self.marker)
        if from_another or self.folder.is_local:
            write(file, [self.text])
        elif not create(file, self.text):
            raise ExistsError(f"{self.folder.name} is being written by another conversion")

    @property
    def is_held(self) -> bool:
        return text_of(self.folder.child(self.marker)) == self.text

    def check(self) -> None:
        if not self.is_held:
            raise taken_over(self.folder)


def is_litter(path: str) -> bool:
    """Whether a file manager left this beside the user's files."""
    *folders, name = path.split("/")
    by_name = name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")
    return by_name or "__MACOSX" in folders


_EXPORTS = (".ply", ".parquet", ".sog")  # no scene's images are named so


def check_may_write(file: Location, *, overwrite: bool, origins: Sequence[str] = ()) -> None:
    """Refuse to replace what must stay: anything unless asked, and a source's files always."""
    try:
        file.entry()
    except FolderError:
        raise ExistsError(f"{file.name} is a folder; expected a file's name") from None
    except NotFoundError:
        return
    except SourceError as error:
        raise DestinationError(str(error)) from None
    address = file.address
    is_near = any(is_same_or_parent(posixpath.dirname(origin), address) for origin in origins)
    is_source = any(is_same_or_parent(address, origin) for origin in origins)
    if is_source or (is_near and not address.lower().endswith(_EXPORTS)):
        raise ExistsError(f"{file.name} is among the source's files; write elsewhere")
    if not overwrite:
        raise ExistsError(f"{file.name} exists; pass overwrite to replace it")


def write_file(file: Location, fill: Callable[[BinaryIO], None], *, overwrite: bool) -> None:
    """`fill` gets a file that it may seek in, unless `is_streamed`."""
    draft = (
        _on_disk
        if file.is_local
        else upload_in_pieces
        if is_streamed(file)
        else upload_when_finished
    )
    try:
        with draft(file, overwrite) as opened:
            fill(opened)
            check_may_write(file, overwrite=overwrite)  # it may have appeared meanwhile
        return
    except SogError:
        raise
    except OSError as error:
        failure = DestinationError(f"{file.name} cannot be written: {file.cause(error)}")
    raise failure  # out here, the other library's error and its secrets are not chained to it


@contextmanager
def _on_disk(file: Location, overwrite: bool) -> Iterator[BinaryIO]:
    partial = aside(file, "partial").path  # always this name, so a rerun clears it away
    with locked(file):
        try:
            with open(partial, "wb") as opened:
                with suppress(FileNotFoundError):
                    copy_permissions(file.path, partial)
                yield opened
            os.replace(partial, file.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)
