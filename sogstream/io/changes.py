"""Telling that files still belong to the JSON document that explains them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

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

    @classmethod
    def of(cls, location: Location, fetched: Fetched) -> Snapshot:
        text = bytes(fetched.data)
        return cls(for_single_file(location), fingerprint(text), len(text), fetched.stamp)

    def confirm(self) -> None:
        """Fail unless the file still has this text."""
        location, limit = self.location, self.size + 2**16
        with suppress(TooLargeError, NotFoundError):
            if self.stamp and (ask := getattr(location.filesystem, "read_if_changed", None)):
                fetched = ask(location.path, limit, self.stamp)
            else:
                fetched = location.read(limit)
            if fetched is None or fingerprint(bytes(fetched.data)) == self.fingerprint:
                return
        raise changed(location.name)


def for_single_file(file: Location, document: Snapshot | None = None) -> Location:
    """A location that holds no more than it takes to read this one file."""
    return Location(file.filesystem.for_file(file.path, document), file.path)


def stamps_in(folder: Location, names: Iterable[str]) -> dict[str, str]:
    """The stamps of those of these files that have one, if asking is cheap."""
    found: dict[str, str | None] = {}
    if folder.is_local or folder.filesystem.has_checksums:
        for name in names:
            with suppress(SourceError):  # reading it will say what is wrong
                found[name] = folder.child(name).entry().stamp
    elif folder.filesystem.lists_stamps:
        with suppress(SourceError):  # a bucket may allow reading but not listing
            listed = folder.files(recursive=False)
            found = {name: listed[name].stamp for name in names if name in listed}
    return {name: stamp for name, stamp in found.items() if stamp}


def read_unchanged(file: Location, limit: int, stamp: str) -> Data:
    """The whole file, provided that it still has this stamp afterwards."""
    data = file.read(limit).data
    # Most object stores' ETags are the file's MD5, which saves asking again.
    if file.remote and hashlib.md5(data, usedforsecurity=False).hexdigest() in stamp:
        return data
    if file.entry().stamp == stamp:
        return data
    # Some filesystems spell a stamp otherwise in a listing.
    if stamps_in(file.parent, [file.base_name]).get(file.base_name) == stamp:
        return data
    raise changed(file.name)
