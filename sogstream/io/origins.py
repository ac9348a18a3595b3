"""The files that a source is read from, and the guard that keeps every writer off them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from sogstream.errors import ExistsError
from sogstream.io.connection import Connection
from sogstream.io.copies import CachedFiles
from sogstream.io.locating import locate
from sogstream.io.location import Location, rooted
from sogstream.io.zip_files import ZipFiles
from sogstream.limits import Limits


class Origin(NamedTuple):
    """Where one source is. An Origin holds only text, so it is cheap to send to a worker."""

    address: str  # of the file that was opened, which may be inside an archive
    paths: tuple[str, ...]  # the source's files, and the folders that hold nothing but its files
    is_local: bool  # whether `paths` are on this machine's disk, and not addresses


def origin_of(file: Location, others: Iterable[str] = ()) -> Origin:
    """`others` are the source's further files and folders, relative to the folder of `file`."""
    address = file.address
    while True:
        if isinstance(file.filesystem, CachedFiles):
            file = file.filesystem.at_origin(file.path)
        elif archive := _archive_of(file):
            file, others = archive, ()
        else:
            break
    path = file.path if file.is_local else file.address
    folder = posixpath.dirname(path)
    paths = [path, *(posixpath.join(folder, other).rstrip("/") for other in others)]
    return Origin(address, tuple(dict.fromkeys(paths)), file.is_local)


def _archive_of(file: Location) -> Location | None:
    """The ZIP that holds a file, or the last link of a chain such as `tar://a.sog::scans.tar`."""
    if isinstance(file.filesystem, ZipFiles):
        return file.filesystem.file
    if not isinstance(file.filesystem, Connection) or file.is_local:
        return None
    options = file.filesystem.fs.storage_options  # fsspec hands each link the next one as `fo`
    url = None
    while isinstance(options.get("fo"), str | os.PathLike):
        protocol, url = options.get("target_protocol"), os.fspath(options["fo"])
        url = f"{protocol}://{url}" if protocol and "://" not in url else url
        options = options.get("target_options") or {}
    return None if url is None else locate(url, options, Limits())


class SourceGuard:
    """Refuses a destination that would damage a source. More sources make no check slower.

    On a disk, files are compared as `os.path.samefile` compares them, so neither a link nor
    another case of the same name gets past.
    """

    def __init__(self, origins: Iterable[Origin]) -> None:
        self._sources: set[Hashable] = set()
        places: set[tuple[str, bool]] = set()
        for origin in origins:
            for named in origin.paths:
                for path in _with_link_targets(named) if origin.is_local else [named]:
                    self._sources.add(_identity(path, origin.is_local))
                    places.add((posixpath.dirname(path), origin.is_local))
        self._holders = {folder for place in places for folder in _folder_and_parents(*place)}

    def refuse_replacing(self, target: Location) -> None:
        """Refuse a destination that is one of the sources' files or folders, or holds one."""
        identity = _identity(target.path if target.is_local else target.address, target.is_local)
        if identity in self._sources or identity in self._holders:
            raise ExistsError(
                f"{target.name} is the source, or has some of the source's files; write elsewhere"
            )

    def refuse_touching(self, target: Location) -> None:
        """Also refuse a destination inside one of the sources' folders."""
        self.refuse_replacing(target)
        parents = _folder_and_parents(posixpath.dirname(target.address), target.is_local)
        if not self._sources.isdisjoint(parents):
            raise ExistsError(
                f"{target.name} is inside the source, among the source's files; write elsewhere"
            )


def _identity(path: str, is_local: bool) -> Hashable:
    with suppress(OSError):
        # Some network disks number no files.
        if is_local and (status := os.stat(rooted(path))).st_ino:
            return status.st_dev, status.st_ino
    return _resolved(path) if is_local else path


def _resolved(path: str) -> str:
    return os.path.normcase(os.path.realpath(rooted(path))).replace(os.sep, "/")


def _folder_and_parents(folder: str, is_local: bool) -> Iterator[Hashable]:
    names = (_resolved(folder) if is_local else folder).split("/")
    for depth in range(len(names), 0, -1):
        yield _identity("/".join(names[:depth]), is_local)


def _with_link_targets(path: str) -> Iterator[str]:
    """Yield a local path, its target if it is a link, and the target of every link below it."""
    yield path
    pending, seen = [path], set()
    while pending:
        path = pending.pop()
        if os.path.islink(path):
            path = _resolved(path)
            yield path
        if os.path.isdir(path) and path not in seen:
            seen.add(path)
            with suppress(OSError), os.scandir(path) as entries:
                pending += [entry.path for entry in entries if entry.is_symlink() or entry.is_dir()]
