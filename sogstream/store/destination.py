"""What is at a store's destination, and whose it is: a store, finished or not, or other files."""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sogstream.errors import DestinationError, ExistsError, NotFoundError, SogError, SourceError
from sogstream.fingerprints import fingerprint
from sogstream.io.location import Entry, Location
from sogstream.io.writing import LOCK, create, make_folder, remove, remove_if_empty, write
from sogstream.io.zip_directory import is_litter
from sogstream.limits import Limits
from sogstream.sog.documents import parse_json
from sogstream.store.metadata import (
    FORMAT,
    FORMATS,
    ROOT,
    Attributes,
    parse_attributes,
    parse_root,
    stated_format,
)
from sogstream.text import brief

SCRATCH = "sogstream-unfinished"  # what is below it is no part of the finished store
MARKER = f"{SCRATCH}/job.json"

_NODE_KEY = re.compile(r"(.+?)/(?:zarr\.json|c(?:/\d+)+)")


class Marker(msgspec.Struct):
    """Says what an unfinished store is for. It is written first and removed last."""

    sources: list[str]
    request: str  # the sources' names and the options
    shapes: str  # the arrays' shapes and the parts' sizes
    pieces: list[str]  # the parts' contents
    arrays: list[str]
    run: str = ""  # tells two writers of one request apart
    replaces: bool = False  # a finished store's files are being moved in

    def text(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self)).encode()


@dataclass
class Survey:
    folder: Location
    root: bytes | None
    finished: Attributes | None
    marker: Marker | None
    ours: dict[str, Entry]
    foreign: list[str]

    @property
    def has_chunks(self) -> bool:
        return any("/c/" in key and not key.startswith(SCRATCH) for key in self.ours)

    def is_whole(self, job: str) -> bool:
        """Whether this is that job's finished store, with all of its chunks."""
        if self.root is None or self.finished is None or self.finished.job != job:
            return False
        with suppress(SogError):
            return not any(
                parse_root(parse_json(self.root, ROOT), ROOT, Limits()).missing(self.ours)
            )
        return False

    def has_root(self, root_fingerprint: str) -> bool:
        return self.root is not None and fingerprint(self.root) == root_fingerprint

    def refuse_foreign(self) -> None:
        if self.foreign:
            raise ExistsError(
                f"{self.folder.name} holds files that sogstream did not write, "
                f"{brief(self.foreign[:3])}, and it never removes those; "
                "move them, or write elsewhere"
            )


def survey(folder: Location, expected: tuple[str, ...] = ()) -> Survey:
    """If a power cut has emptied the marker, the `expected` arrays are taken for its own."""
    try:
        files = folder.files()
        if not files and folder.path and folder.exists():
            raise ExistsError(f"{folder.name} is a file; expected a folder, or nothing")
        root, text = (_read(folder, key) if key in files else None for key in (ROOT, MARKER))
    except SourceError as error:
        raise DestinationError(str(error)) from None
    finished, marker = None if root is None else _finished(root, folder.name), None
    if text is not None:
        marker = Marker([], "", "", [], list(expected))
        with suppress(ValueError):
            marker = msgspec.convert(json.loads(text), Marker)
    arrays = {*(finished.arrays if finished else ()), *(marker.arrays if marker else ())}
    nodes = arrays | {path.partition("/")[0] for path in arrays}

    def is_ours(key: str) -> bool:
        if key == ROOT:  # zarr.open_group adds an empty root to an unfinished store
            return bool(finished or marker)
        node = _NODE_KEY.fullmatch(key)
        return key.startswith(f"{SCRATCH}/") or (node is not None and node[1] in nodes)

    ours = {key: entry for key, entry in files.items() if is_ours(key)}
    others = (key for key in files if key not in ours and key != LOCK and not is_litter(key))
    foreign = sorted(key for key in others if not key.startswith("lost+found/"))
    return Survey(folder, root, finished, marker, ours, foreign)


def keeps_scratch(folder: Location) -> bool:
    """A ZipStore cannot delete, and Icechunk takes only Zarr's own keys."""
    return getattr(folder.via, "keeps_scratch", True)


def claim(found: Survey, marker: Marker) -> None:
    """Make the folder this run's. Of two writers that both found it free, one fails."""
    folder, file = found.folder, found.folder.child(MARKER)
    if not keeps_scratch(folder):
        return
    if found.marker is not None or folder.is_local:  # a disk has a lock
        return write(file, [marker.text()])
    if create(file, marker.text()):
        if _read(folder, ROOT) == found.root:
            return
        remove(folder, [MARKER])
    raise ExistsError(f"{folder.name} is being written, or was just written, by another conversion")


def is_claimed(folder: Location, marker: Marker) -> bool:
    return not keeps_scratch(folder) or _read(folder, MARKER) == marker.text()


def check_is_claimed(folder: Location, marker: Marker) -> None:
    if not is_claimed(folder, marker):
        raise DestinationError(f"{folder.name} was taken over by another conversion")


def open_drafts(folder: Location, run: str) -> Location:
    """The folder where a run writes each file before it renames it into place.

    A cluster's tasks can outlive their run. Removing this folder shuts them out of a later one's.
    """
    close_drafts(folder)
    make_folder(drafts := folder.child(f"{SCRATCH}/drafts-{run}"))
    return drafts


def close_drafts(folder: Location) -> None:
    scratch = folder.child(SCRATCH)
    if folder.is_local:
        with suppress(OSError):
            for name in (name for name in os.listdir(scratch.path) if name.startswith("drafts-")):
                os.rename(scratch.child(name).path, closed := scratch.child(f"{name}-").path)
                shutil.rmtree(closed)  # renamed first, because that happens at once
    elif not folder.is_object_store:
        with suppress(SogError):
            for entry in scratch.reading(lambda fs: fs.ls(scratch.path, detail=True), fresh=True):
                if (name := entry["name"].rstrip("/").rpartition("/")[2]).startswith("drafts-"):
                    remove(drafts := scratch.child(name), list(drafts.files()))
                    remove_if_empty(drafts)


def discard(folder: Location, keys: list[str]) -> None:
    """Remove what a conversion left: the marker last, and then the folder if it is empty."""
    if keeps_scratch(folder):
        close_drafts(folder)
        remove(folder, [key for key in keys if key != MARKER])
        remove(folder, [MARKER])
        remove_if_empty(folder)


def _read(folder: Location, key: str) -> bytes | None:
    with suppress(NotFoundError):
        return bytes(folder.child(key).read(Limits().index_bytes).data)
    return None


def _finished(root: bytes, name: str) -> Attributes | None:
    stated = None
    with suppress(SogError):
        document = parse_json(root, ROOT)
        stated = stated_format(document)
        return parse_attributes(document, ROOT)
    if stated is not None and stated not in FORMATS:
        raise ExistsError(
            f"{name} has store format version {brief(stated)}, and this sogstream knows only the "
            f"files of versions 1 to {FORMAT}; upgrade sogstream, or write elsewhere"
        )
    return None
