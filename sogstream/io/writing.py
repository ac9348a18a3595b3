"""Changing files: writing, moving and removing them, on any filesystem."""

from __future__ import annotations

import errno
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from sogstream.errors import DestinationError
from sogstream.io.background import gather
from sogstream.io.location import Location


def aside(location: Location, purpose: str) -> Location:
    """A hidden name beside a location."""
    return location.parent.child(f".{location.base_name}.sogstream-{purpose}")


def joined(pieces: Iterable[Any]) -> bytes:
    """Unlike `bytes.join`, it copies each piece before it asks for the next."""
    whole = io.BytesIO()
    whole.writelines(pieces)
    return whole.getvalue()


def write(
    file: Location, pieces: Iterable[Any], *, draft: Location | None = None, name: str | None = None
) -> None:
    """Afterwards the file holds these bytes, or is as it was.

    Each piece is good only until the next is asked for. Where half a file could show, it is
    written as `draft`, by default beside it, and then renamed. A failure names the file, or `name`.
    """
    if file.filesystem.is_object_store:
        data = joined(pieces)
        file.writing(lambda fs: fs.pipe_file(file.path, data), name=name)
        return
    pieces = pieces if file.is_local else [joined(pieces)]  # no computing while others wait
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
    """Write a file unless it exists. On S3, GCS and Azure only one of two writers succeeds."""
    if not file.filesystem.is_object_store:
        if is_new := not file.exists():
            write(file, [data])
        return is_new

    def action(filesystem: Any) -> bool:
        try:
            filesystem.pipe_file(file.path, data, mode="create")
        except Exception:  # the filesystems differ in what they raise for it
            if not file.exists():
                raise
            # A request that was sent twice finds its own file.
            return bool(filesystem.cat_file(file.path) == data)
        return True

    return file.writing(action)


def move(source: Location, target: Location) -> None:
    """To another name on the same filesystem. It replaces what is there."""

    def action(filesystem: Any) -> None:
        if source.filesystem.is_object_store:
            filesystem.cp_file(source.path, target.path)
            filesystem.rm_file(source.path)
        else:
            _rename(filesystem, source, target)

    target.writing(action)


def _rename(filesystem: Any, source: Location, target: Location) -> None:
    rename = _renamer(filesystem, target)
    try:
        return rename(source.path, target.path)
    except Exception:
        filesystem.invalidate_cache()
        if not filesystem.exists(source.path):
            raise
    if target.is_local or not filesystem.isfile(target.path):
        filesystem.makedirs(target.parent.path, exist_ok=True)
        return rename(source.path, target.path)
    # Some servers rename only to a free name. The old file is kept until the new one is in place.
    rename(target.path, old := f"{source.path}-old")
    try:
        rename(source.path, target.path)
    except BaseException:
        rename(old, target.path)
        raise
    filesystem.rm_file(old)


def _renamer(filesystem: Any, target: Location) -> Callable[[str, str], None]:
    if target.is_local:
        return _rename_on_disk
    if "webdav" in target.filesystem.protocols:  # its `mv` copies, and reads brackets as a pattern
        return lambda old, new: filesystem.client.move(old, new, overwrite=True)
    return filesystem.mv  # type: ignore[no-any-return]


def _rename_on_disk(old: str, new: str) -> None:
    try:
        os.replace(old, new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(old, new)  # into a bind mount, which looks like any other folder


def copy_permissions(old: str, new: str) -> None:
    """On a disk: what is private stays so, and what a group shares stays that group's."""
    before = os.stat(old)
    for user, group in (-1, before.st_gid), (before.st_uid, -1):
        with suppress(OSError, AttributeError):  # it takes the right to, and Windows has no owners
            os.chown(new, user, group)
    shutil.copystat(old, new)  # with any access control lists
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
        filesystem.invalidate_cache()
        # Some servers would remove a folder with all that is in it.
        if folder.is_local or not filesystem.ls(folder.path):
            filesystem.rmdir(folder.path)

    if not folder.filesystem.is_object_store:
        with suppress(DestinationError):
            folder.writing(action)


def is_streamed(file: Location) -> bool:
    """Whether the filesystem takes a file piece by piece, and holds it back until the end."""
    return bool(file.filesystem.protocols & {"s3", "gs"})


@contextmanager
def upload_in_pieces(file: Location, overwrite: bool) -> Iterator[BinaryIO]:
    opened = file.writing(
        lambda fs: fs.open(file.path, "wb" if overwrite else "xb", autocommit=False)
    )
    try:
        yield cast(BinaryIO, _Upload(file, opened))
        file.writing(lambda _: opened.close())
        file.writing(lambda _: opened.commit())
    except BaseException:
        with suppress(Exception):
            opened.discard()
        opened.closed = True  # else it would send the rest when it is collected
        raise
    if "s3" in file.filesystem.protocols:
        with suppress(DestinationError):  # the file is whole, and these keys may not allow this
            file.writing(lambda fs: _abort_abandoned_uploads(fs, file.path))


class _Upload(io.RawIOBase):
    """A file being uploaded, whose failures are DestinationErrors whatever the client raises."""

    def __init__(self, file: Location, opened: BinaryIO) -> None:
        self._file, self._opened = file, opened

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._opened.tell()

    def write(self, data: Any) -> int:
        return self._file.writing(lambda _: self._opened.write(data))


def _abort_abandoned_uploads(s3: Any, path: str) -> None:
    """S3 keeps, and bills, the pieces of a killed upload, though no listing shows them."""
    bucket, key, _ = s3.split_path(path)
    for upload in s3.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get(
        "Uploads", ()
    ):
        if upload["Key"] == key:
            s3.call_s3(
                "abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"]
            )


@contextmanager
def upload_when_finished(file: Location, overwrite: bool) -> Iterator[BinaryIO]:
    """These filesystems would show half a file, so it is finished on this machine first."""
    with tempfile.TemporaryDirectory(prefix="sogstream-") as folder:
        with open(local := os.path.join(folder, "file"), "wb") as opened:
            yield opened
        if file.filesystem.is_object_store:
            only_new = {} if overwrite else {"mode": "create"}
            file.writing(lambda fs: fs.put_file(local, file.path, **only_new))
            return
        partial = aside(file, os.urandom(4).hex())
        make_folder(file.parent)
        try:
            if "sftp" in file.filesystem.protocols:
                file.writing(lambda fs: _start_with_the_mode_of(fs.ftp, file.path, partial.path))
            file.writing(lambda fs: fs.put_file(local, partial.path))
            move(partial, file)
        except BaseException:
            with suppress(DestinationError):
                file.writing(lambda fs: fs.rm_file(partial.path))
            raise


def _start_with_the_mode_of(sftp: Any, old: str, new: str) -> None:
    with suppress(OSError):  # there is no old file, or the server has no modes
        mode = sftp.stat(old).st_mode
        sftp.open(new, "wb").close()
        sftp.chmod(new, mode & 0o777 | 0o200)
