"""Detecting that a file, or the JSON that describes it, was replaced after a scene opened.

- A bundle's member has its CRC. A mismatch is a `ChangedError` if the file's size, ETag or date has
  changed, and otherwise a `FormatError`. A store's chunk has the checksum that the root lists.
- In a folder that can be listed, each image keeps the size and the ETag or date that it had at
  `open`. For any other folder, on `hf://`, and for a store of format 1, the JSON is asked for again
  once the images have arrived. A cache takes an image only while the JSON is unchanged.
- A file that is read by ranges keeps its size and its ETag or date, which costs a request except
  over HTTP and on S3. Where a source tells neither, its first bytes are read again and compared.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sogstream.errors import ChangedError, NotFoundError, SourceError
from sogstream.fingerprints import fingerprint
from sogstream.io.filesystem import Data, Fetched, TooLargeError
from sogstream.io.location import Location


def changed(name: str) -> ChangedError:
    return ChangedError(f"{name} was replaced after the scene was opened; open it again")


@dataclass(frozen=True)
class Snapshot:
    """A JSON file as it was when it was read."""

    location: Location
    fingerprint: str
    size: int
    stamp: str | None
    version: str | None  # the stamp, or else the date, which may change though the file does not

    @classmethod
    def of(cls, location: Location, fetched: Fetched) -> Snapshot:
        text = bytes(fetched.data)
        file = for_single_file(location)
        return cls(file, fingerprint(text), len(text), fetched.stamp, _version(fetched))

    def confirm(self, *, past_cache: bool = False) -> None:
        """Fail unless the file still has this text."""
        location = self.location
        limit = self.size + 2**16  # a file that has grown by more than this is not even fetched
        filesystem = location.filesystem.without_cache() if past_cache else location.filesystem
        with suppress(TooLargeError, NotFoundError):
            fetched = Location(filesystem, location.path).reading(
                lambda _: filesystem.read_if_changed(location.path, limit, self.stamp)
            )
            if fetched is None or fingerprint(bytes(fetched.data)) == self.fingerprint:
                return
        raise changed(location.name)


@dataclass(frozen=True)
class PinnedFile:
    """A file that is read by ranges, each of which must come from the version that was opened."""

    location: Location
    size: int
    stamp: str | None
    # If the file has no stamp, the bytes that were read first are read again and compared.
    _sample: range
    _sample_fingerprint: str | None

    @classmethod
    def of(cls, location: Location, first: Fetched, *, is_tail: bool = False) -> PinnedFile:
        """`first` is the result of the location's `head`, or of its `tail`."""
        stamp = _version(first)
        start = first.size - len(first.data) if is_tail else 0
        sample = range(start, start + len(first.data))
        digest = None if stamp else fingerprint(bytes(first.data))
        return cls(for_single_file(location), first.size, stamp, sample, digest)

    def read_range(self, start: int, stop: int) -> Data:
        """Exactly the bytes `[start:stop]`, which must lie inside the file, or a ChangedError."""
        filesystem, path = self.location.filesystem, self.location.path
        return self._checked(lambda _: filesystem.read_stamped(path, start, stop), stop - start)

    def read_into(self, start: int, buffer: Any) -> None:
        """As `read_range`, but fill a contiguous buffer or array. A disk's bytes are not copied."""
        filesystem, path = self.location.filesystem, self.location.path
        if (view := memoryview(buffer)).nbytes:
            self._checked(lambda _: filesystem.read_into(path, start, view.cast("B")), view.nbytes)

    def _checked(self, read: Callable[[Any], Fetched], length: int) -> Data:
        if not length:
            return b""
        with suppress(NotFoundError):
            now = self.location.reading(read)
            if len(now.data) == length and now.size == self.size and self._is_same_version(now):
                return now.data
        raise changed(self.location.name)

    def _is_same_version(self, now: Fetched) -> bool:
        if self.stamp:
            return _version(now) == self.stamp
        sample = self.location.read_range(self._sample.start, self._sample.stop)
        return fingerprint(bytes(sample)) == self._sample_fingerprint


def _version(fetched: Fetched) -> str | None:
    return fetched.stamp or fetched.modified


def for_single_file(file: Location, document: Snapshot | None = None) -> Location:
    """Return a location that pickles small: without the rest of a ZIP's directory, say."""
    return Location(file.filesystem.for_file(file.path, document), file.path)


def stamps_in(folder: Location, names: Iterable[str]) -> dict[str, str]:
    """Return the stamps of these files by name, leaving out any that are slow to get."""
    found: dict[str, str | None] = {}
    with suppress(SourceError):  # a bucket may allow reading but not listing
        found = folder.reading(lambda _: folder.filesystem.stamps(folder.path, names))
    return {name: stamp for name, stamp in found.items() if stamp}


def read_unchanged(file: Location, limit: int, stamp: str) -> Data:
    """The whole file, provided that it still has this stamp afterwards."""
    data = file.read(limit).data
    # Most object stores' ETags are the file's MD5, which saves asking again.
    if file.remote and hashlib.md5(data, usedforsecurity=False).hexdigest() in stamp:
        return data
    if file.entry().stamp == stamp:
        return data
    # Some filesystems write a stamp differently in a listing than in `info`.
    if stamps_in(file.parent, [file.base_name]).get(file.base_name) == stamp:
        return data
    raise changed(file.name)
