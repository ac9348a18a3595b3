"""One file that appears whole or not at all."""

import os
import posixpath
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from sogstream.destinations.failures import attempt
from sogstream.destinations.folders import Destination, holds_any
from sogstream.destinations.local import aside, locked
from sogstream.errors import ExistsError, NotFoundError
from sogstream.sources.files import FolderError, Place
from sogstream.sources.local import LocalPlace
from sogstream.sources.locate import StorageOptions, local_path

_EXPORTS = (".ply", ".parquet")


class OutputFile:
    place: Place  # to read what is there now

    def __init__(self, destination: Destination, storage_options: StorageOptions) -> None:
        self._filesystem: Any = None
        self._options = storage_options or {}
        if (path := local_path(destination)) is not None:
            self._path = os.path.realpath(path)
            self.place = LocalPlace(self._path)
        else:
            from sogstream.destinations.filesystem import connect_to_write
            from sogstream.sources.filesystem import FsspecPlace

            self._filesystem, self._path = connect_to_write(str(destination), self._options)
            self.place = FsspecPlace(self._filesystem, self._path)

    def check(self, *, overwrite: bool, origins: Sequence[str]) -> None:
        """Refuse to replace what must stay: anything unless asked, and the source always."""
        if not attempt(self.place.name, self._options, self._exists):
            return
        address = self.place.address
        is_near = any(address.startswith(f"{posixpath.dirname(origin)}/") for origin in origins)
        if holds_any(address, origins) or (is_near and not address.lower().endswith(_EXPORTS)):
            raise ExistsError(f"{self.place.name} is among the source's files; write elsewhere")
        if not overwrite:
            raise ExistsError(f"{self.place.name} exists; pass overwrite to replace it")

    def write(self, fill: Callable[[BinaryIO], None], *, overwrite: bool) -> None:
        def action() -> None:
            with self._local(overwrite) if self._filesystem is None else self._remote() as file:
                fill(file)

        attempt(self.place.name, self._options, action)

    def _exists(self) -> bool:
        try:
            self.place.read_range(-1, None)
        except FolderError:
            raise ExistsError(f"{self.place.name} is a folder; expected a file's name") from None
        except NotFoundError:
            return False
        return True

    @contextmanager
    def _local(self, overwrite: bool) -> Iterator[BinaryIO]:
        partial = aside(self._path, "partial")  # always this name, so a rerun clears it away
        with locked(self._path):
            try:
                with open(partial, "wb") as file:
                    yield file
                self.check(overwrite=overwrite, origins=())  # it may have appeared meanwhile
                with suppress(FileNotFoundError):  # a private file stays private
                    shutil.copymode(self._path, partial)
                os.replace(partial, self._path)
            finally:
                with suppress(FileNotFoundError):
                    os.remove(partial)

    @contextmanager
    def _remote(self) -> Iterator[BinaryIO]:
        if not self._filesystem.async_impl:  # object stores have no folders
            self._filesystem.makedirs(posixpath.dirname(self._path), exist_ok=True)
        file = self._filesystem.open(self._path, "wb", autocommit=False)
        try:
            with file:
                yield file
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            raise
        if hasattr(self._filesystem, "call_s3"):
            with suppress(Exception):  # the file is whole, and these keys may not allow this
                self._abort_abandoned_uploads()

    def _abort_abandoned_uploads(self) -> None:
        """S3 keeps, and bills, the pieces of a killed upload, though no listing shows them."""
        bucket, key, _ = self._filesystem.split_path(self._path)
        call = self._filesystem.call_s3
        for upload in call("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads", ()):
            if upload["Key"] == key:
                call("abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"])
