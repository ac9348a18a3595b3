"""Changing files: writing, moving and removing them, on any filesystem."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from sogstream.errors import DestinationError
from sogstream.io.background import gather
from sogstream.io.buckets import MultipartBucket
from sogstream.io.location import Location
from sogstream.io.scratch import scratch_folder


def aside(location: Location, purpose: str) -> Location:
    """A hidden name beside a location."""
    return location.parent.child(f".{location.base_name}.sogstream-{purpose}")


def joined(pieces: Iterable[Any]) -> bytes:
    """Join pieces that share a buffer: unlike `bytes.join`, copy each before taking the next."""
    whole = io.BytesIO()
    whole.writelines(pieces)
    return whole.getvalue()


def write(
    file: Location, pieces: Iterable[Any], *, draft: Location | None = None, name: str | None = None
) -> None:
    """Write a file whole, or leave it as it was.

    The pieces may share a buffer, so each is used before the next is taken. Where half a file could
    show, the bytes go to `draft`, by default beside the file, which is then renamed. A failure
    names the file, or `name`.
    """
    if file.filesystem.is_object_store:
        data = joined(pieces)
        file.writing(lambda fs: fs.pipe_file(file.path, data), name=name)
        return
    if not file.is_local:  # compute the pieces before taking the connection, which threads share
        pieces = [joined(pieces)]
    if draft is None:
        make_folder(file.parent)
    partial = draft or aside(file, os.urandom(4).hex())

    def action(filesystem: Any) -> None:
        try:
            with filesystem.open(partial.path, "wb") as opened:
                for piece in pieces:
                    opened.write(piece)
            _rename(filesystem, partial, file)
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(partial.path)
            raise

    file.writing(action, name=name)


def create(file: Location, data: bytes) -> bool:
    """Write a file unless it exists. With conditional writes, only one of two writers succeeds."""
    if not file.filesystem.is_object_store:
        if is_new := not file.exists():
            write(file, [data])
        return is_new

    def action(filesystem: Any) -> bool:
        try:
            file.filesystem.create(file.path, data)
        except Exception:  # the filesystems differ in what they raise for a file that exists
            if not file.exists():
                raise
            # A request that was sent twice finds its own file.
            return bool(filesystem.cat_file(file.path) == data)
        return True

    return file.writing(action)


def move(source: Location, target: Location) -> None:
    """Move a file within a filesystem, replacing the target.

    On an object store, the source is removed only after its copy has been seen to finish.
    """
    if source.filesystem.is_object_store:
        target.writing(lambda _: target.filesystem.copy(source.path, target.path))
        target.writing(lambda fs: fs.rm_file(source.path))
    else:
        target.writing(lambda fs: _rename(fs, source, target))


def _rename(filesystem: Any, source: Location, target: Location) -> None:
    rename = target.filesystem.rename
    try:
        return rename(source.path, target.path)
    except Exception:
        source.filesystem.forget_listings()
        if not filesystem.exists(source.path):
            raise
    if target.is_local or not filesystem.isfile(target.path):
        filesystem.makedirs(target.parent.path, exist_ok=True)
        return rename(source.path, target.path)
    # Some servers rename only to a free name. The old file is kept until the new one is in place.
    old = f"{source.path}-old"
    rename(target.path, old)
    try:
        rename(source.path, target.path)
    except BaseException:
        rename(old, target.path)
        raise
    filesystem.rm_file(old)


def copy_permissions(old: str, new: str) -> None:
    """Give a new local file or folder the mode, owner and group of the one it replaces."""
    before = os.stat(old)
    for user, group in (-1, before.st_gid), (before.st_uid, -1):
        with suppress(OSError, AttributeError):  # chown needs rights, and Windows lacks it
            os.chown(new, user, group)
    # SMB shares and their like refuse modes or times. `copystat` brings access control lists.
    with suppress(OSError):
        shutil.copymode(old, new)
    with suppress(OSError):
        shutil.copystat(old, new)
    with suppress(OSError):
        os.utime(new)


def make_folder(folder: Location) -> None:
    if not folder.filesystem.is_object_store:
        folder.writing(lambda fs: fs.makedirs(folder.path, exist_ok=True))


def remove(folder: Location, paths: Sequence[str]) -> None:
    """Remove these files of a folder, and the folders in it that are then empty."""

    def remove_file(filesystem: Any, path: str) -> None:
        # `rm` would read brackets in a name as a pattern, and could remove a neighbour's files.
        with suppress(FileNotFoundError):
            filesystem.rm_file(folder.child(path).path)

    gather(lambda path: folder.writing(lambda fs: remove_file(fs, path)), paths, at=folder)
    prune(folder, paths)


def prune(folder: Location, paths: Iterable[str]) -> None:
    """Remove the folders that led to these files, if they are empty."""
    inner = {path[:end] for path in paths for end, char in enumerate(path) if char == "/"}
    for path in sorted(inner, reverse=True):
        remove_if_empty(folder.child(path))


def remove_if_empty(folder: Location) -> None:
    def action(filesystem: Any) -> None:
        folder.filesystem.forget_listings()
        # Some servers would remove a folder with all that is in it.
        if folder.is_local or not filesystem.ls(folder.path):
            filesystem.rmdir(folder.path)

    if not folder.filesystem.is_object_store:
        with suppress(DestinationError):
            folder.writing(action)


def is_streamed(file: Location) -> bool:
    """Whether the filesystem takes a file piece by piece, and holds it back until the end."""
    return isinstance(file.filesystem, MultipartBucket)


@contextmanager
def upload_in_pieces(file: Location, overwrite: bool) -> Iterator[BinaryIO]:
    bucket = cast(MultipartBucket, file.filesystem)
    opened = file.writing(
        lambda fs: fs.open(file.path, "wb" if overwrite else "xb", autocommit=False)
    )
    try:
        yield cast(BinaryIO, _Upload(file, opened))
        file.writing(lambda _: opened.close())
        file.writing(lambda _: bucket.commit(opened))
    except BaseException:
        with suppress(Exception):
            opened.discard()
        opened.closed = True  # else the file would send the rest when it is collected
        raise
    with suppress(DestinationError):  # the file is whole, and the account may not be allowed this
        file.writing(lambda _: bucket.abort_abandoned_uploads(file.path))


class _Upload(io.RawIOBase):
    """A file being uploaded, whose failures are DestinationErrors whatever the client raises."""

    def __init__(self, file: Location, opened: Any) -> None:
        self._file, self._opened = file, opened

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._opened.tell())

    def write(self, data: Any) -> int:
        return self._file.writing(lambda _: self._write(memoryview(data)))

    def _write(self, data: memoryview) -> int:
        """Cloudflare R2 wants all parts but the last to be of one size.

        fsspec sends its whole buffer once that is a block long, so no write crosses a block's end.
        """
        block = self._opened.blocksize
        rest = data.cast("B") if data.nbytes else b""
        while rest:
            room = block - self.tell() % block
            self._opened.write(rest[:room])
            rest = rest[room:]
        return data.nbytes


@contextmanager
def upload_when_finished(file: Location, overwrite: bool) -> Iterator[BinaryIO]:
    """Finish a file on this machine first, for a filesystem that would show half of it."""
    with scratch_folder() as folder:
        local = os.path.join(folder, "file")
        with open(local, "wb") as opened:
            yield opened
        if file.filesystem.is_object_store:
            only_new = {} if overwrite else {"mode": "create"}
            file.writing(lambda fs: fs.put_file(local, file.path, **only_new))
            return
        partial = aside(file, os.urandom(4).hex())
        make_folder(file.parent)
        try:
            file.writing(lambda _: file.filesystem.inherit_mode(file.path, partial.path))
            file.writing(lambda fs: fs.put_file(local, partial.path))
            move(partial, file)
        except BaseException:
            with suppress(DestinationError):
                file.writing(lambda fs: fs.rm_file(partial.path))
            raise
