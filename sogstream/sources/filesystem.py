"""Any fsspec filesystem: S3, GCS, Azure, SFTP, memory and the rest."""

from __future__ import annotations

import glob
import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import fsspec

from sogstream.errors import AccessError, MissingExtraError, NotFoundError, SogError, SourceError
from sogstream.extras import require
from sogstream.redaction import describe, without_secrets
from sogstream.sources.files import Fetched, Place, StampedPlace, Version, not_a_file

T = TypeVar("T")

# What the filesystems call it, best first.
_STAMP_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")


def connect(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The filesystem of a URL, and the path on it."""
    if url.startswith(("s3://", "s3a://")):
        require("s3")
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except Exception as error:
        kind = MissingExtraError if isinstance(error, ImportError) else SourceError
        failure = kind(f"{without_secrets(url)}: {describe(error, options)}")
    else:
        return filesystem, path.rstrip("/")
    raise failure  # out here, the other library's error and its secrets are not chained to it


def speaks(filesystem: object, protocol: str) -> bool:
    """A filesystem has one protocol, as a string, or a tuple of them."""
    protocols = getattr(filesystem, "protocol", ())
    return protocol in ((protocols,) if isinstance(protocols, str) else protocols)


class FsspecPlace(StampedPlace):
    remote = True

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path
        self.name = without_secrets(filesystem.unstrip_protocol(path))

    @property
    def parent(self) -> FsspecPlace:
        return FsspecPlace(self._filesystem, self._path.rpartition("/")[0])

    def child(self, path: str) -> FsspecPlace:
        return FsspecPlace(self._filesystem, f"{self._path}/{path}" if self._path else path)

    def matches(self) -> list[Place]:
        if not glob.has_magic(self._path) or self._call(self._filesystem.exists):
            return [self]
        found = self._call(self._filesystem.glob, fresh=True)
        return [FsspecPlace(self._filesystem, path) for path in sorted(found)]

    def read(self, limit: int) -> Fetched:
        # The stamp is asked for afterwards, so that it vouches for these bytes.
        return Fetched(self._download(limit), self._version())

    def read_unchanged(self, limit: int, stamp: str | None) -> Fetched:
        data = self._download(limit)
        # Most ETags are the file's MD5, which saves asking again.
        proven = stamp is not None and hashlib.md5(data, usedforsecurity=False).hexdigest() in stamp
        if not proven and self.stamp() != stamp:
            raise self.changed()
        return Fetched(data, Version(len(data), stamp))

    def _download(self, limit: int) -> bytes:
        try:
            data: bytes = self._call(self._filesystem.cat_file, start=0, end=limit + 1)
        except SourceError as error:  # an empty file has no range to give
            if "range" not in str(error).removeprefix(self.name) or self._version().size:
                raise
            return b""
        self.check_size(len(data), limit)
        return data

    def read_range(self, start: int, stop: int | None) -> Fetched:
        version = self._version() if start < 0 else None
        if version is not None:
            start, stop = max(0, (version.size or 0) + start), version.size
        data = self._call(self._filesystem.cat_file, start=start, end=stop) if stop else b""
        return Fetched(data, version or Version(None))

    def head(self, length: int) -> Fetched:
        return Fetched(self.read_range(0, length).data, self._version())

    def stamp(self) -> str | None:
        return self._version().stamp

    def stamps(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        found = {}
        with suppress(SourceError):  # a bucket may allow reading but not listing
            for entry in self._call(self._filesystem.ls, fresh=True, detail=True):
                if stamp := _stamp(entry):
                    found[entry["name"].rpartition("/")[2]] = stamp, stamp
        return found

    def _version(self) -> Version:
        entry = self._call(self._filesystem.info, fresh=True)
        if entry["type"] == "directory":
            raise not_a_file(self)
        return Version(entry["size"], _stamp(entry))

    def _call(self, method: Callable[..., T], *, fresh: bool = False, **arguments: object) -> T:
        failure: SogError
        try:
            if fresh:
                self._filesystem.invalidate_cache(self._path)
            return method(self._path, **arguments)
        except SogError:
            raise
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            failure = NotFoundError(f"{self.name}: no such file or folder")
        except Exception as error:
            cause = describe(error, self._filesystem.storage_options)
            if isinstance(error, PermissionError):
                failure = AccessError(f"{self.name}: access denied ({cause}); see storage_options")
            else:
                failure = SourceError(f"{self.name} cannot be read: {cause}")
        raise failure


def _stamp(entry: Mapping[str, Any]) -> str | None:
    mark = next((entry[key] for key in _STAMP_KEYS if entry.get(key)), None)
    if mark is None:
        return None
    # Listings and single look-ups give times in different types.
    return f"{entry['size']}-{mark.timestamp() if hasattr(mark, 'timestamp') else mark}"
