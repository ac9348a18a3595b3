"""What is at a store's destination, and whose it is: a store, finished or not, or other files."""

from __future__ import annotations

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sogstream.errors import ExistsError, SogError
from sogstream.fingerprints import fingerprint
from sogstream.formats.documents import parse_json
from sogstream.formats.zarr.metadata import (
    FORMAT,
    FORMATS,
    ROOT,
    Attributes,
    Root,
    parse_attributes,
    parse_root,
    stated_format,
)
from sogstream.io.filesystem import Entry
from sogstream.io.location import Location
from sogstream.io.publishing import SCRATCH, Claim, files_in, text_of
from sogstream.io.writing import make_folder, remove, remove_if_empty
from sogstream.limits import Limits
from sogstream.text import brief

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
    contested: bool = False  # it displaced a writer whose chunks may still land, so keep none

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

    def whole_root(self, job: str) -> Root | None:
        """If this is that job's finished store, with all of its chunks."""
        if self.root is None or self.finished is None or self.finished.job != job:
            return None
        with suppress(SogError):
            root = parse_root(parse_json(self.root, ROOT), ROOT, Limits())
            return None if any(root.missing(self.ours)) else root
        return None

    def finished_count(self, job: str) -> int | None:
        """The splats in this job's finished store, if it is whole and nothing is left over."""
        is_tidy = not any(key.startswith(SCRATCH) for key in self.ours)
        root = self.whole_root(job) if is_tidy else None
        return root.info.count if root else None

    @property
    def written_outside_batch(self) -> bool:
        """Format 1 does not tell."""
        return self.finished is not None and self.finished.format > 1 and not self.finished.batch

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
    """If a power cut has emptied the marker or the root, the `expected` arrays count as theirs."""
    files = files_in(folder)
    root, text = (text_of(folder.child(key)) if key in files else None for key in (ROOT, MARKER))
    finished, marker = None if root is None else _finished(root, folder.name), None
    if text is not None or (root is not None and not root.strip(b"\0")):
        marker = Marker([], "", "", [], list(expected))
        with suppress(ValueError):
            marker = msgspec.convert(json.loads(text or b""), Marker)
    arrays = {*(finished.arrays if finished else ()), *(marker.arrays if marker else ())}
    nodes = arrays | {path.partition("/")[0] for path in arrays}

    def is_ours(key: str) -> bool:
        if key == ROOT:  # zarr.open_group adds an empty root to an unfinished store
            return bool(finished or marker)
        node = _NODE_KEY.fullmatch(key)
        return key.startswith(f"{SCRATCH}/") or (node is not None and node[1] in nodes)

    ours = {key: entry for key, entry in files.items() if is_ours(key)}
    return Survey(folder, root, finished, marker, ours, sorted(set(files) - set(ours)))


def claim(found: Survey, marker: Marker) -> None:
    """Make the folder this run's. Of two writers that both found it free, one fails."""
    folder, is_free = found.folder, found.marker is None
    if folder.filesystem.keeps_scratch:
        Claim(folder, MARKER, marker.text()).take(from_another=not is_free)
        if is_free and not folder.is_local and text_of(folder.child(ROOT)) != found.root:
            remove(folder, [MARKER])
            raise ExistsError(f"{folder.name} was just written by another conversion")


def check_is_claimed(folder: Location, marker: Marker) -> None:
    if folder.filesystem.keeps_scratch:
        Claim(folder, MARKER, marker.text()).check()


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
    elif not folder.filesystem.is_object_store:
        with suppress(SogError):
            for entry in scratch.reading(lambda fs: fs.ls(scratch.path, detail=True), fresh=True):
                if (name := entry["name"].rstrip("/").rpartition("/")[2]).startswith("drafts-"):
                    remove(drafts := scratch.child(name), list(drafts.files()))
                    remove_if_empty(drafts)


def clear(folder: Location, keys: list[str]) -> None:
    """The root goes first, and then other metadata: an array without chunks would read as zeros."""
    remove(folder, [key for key in keys if key == ROOT])
    remove(folder, [key for key in keys if key.endswith(f"/{ROOT}")])
    remove(folder, [key for key in keys if not key.endswith(ROOT)])


def discard(folder: Location, keys: list[str]) -> None:
    """Remove what a conversion left: the marker last, and then the folder if it is empty."""
    if folder.filesystem.keeps_scratch:
        close_drafts(folder)
        remove(folder, [key for key in keys if key != MARKER])
        remove(folder, [MARKER])
        remove_if_empty(folder)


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
