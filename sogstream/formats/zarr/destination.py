"""What is at a store's destination: a store, finished or not, or other files."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sogstream.errors import ExistsError, SogError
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
from sogstream.io.publishing import SCRATCH, files_in, half_moved, is_scratch, text_of
from sogstream.io.writing import remove
from sogstream.limits import Limits
from sogstream.text import brief

MARKER = f"{SCRATCH}/job.json"

_NODE_KEY = re.compile(r"(.+?)/(?:zarr\.json|c(?:/\d+)+)")


class Marker(msgspec.Struct):
    """Says what an unfinished store is for. The marker is written first and removed last."""

    sources: list[str]
    request: str  # a fingerprint of the sources' names and the options
    shapes: str  # a fingerprint of the arrays' shapes and the parts' sizes
    pieces: list[str]  # a fingerprint of each part's contents
    arrays: list[str]
    run: str = ""  # tells two writers of one request apart
    contested: bool = False  # another writer may still be uploading, so do not resume

    def text(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self)).encode()


@dataclass
class Survey:
    """What one listing found at a destination."""

    folder: Location
    root: bytes | None
    finished: Attributes | None  # the root's attributes, if the root is a store's
    marker: Marker | None
    is_half_moved: bool  # an overwrite has begun to move its files in, one by one
    ours: dict[str, Entry]  # the files that sogstream wrote
    foreign: list[str]

    @property
    def has_chunks(self) -> bool:
        return any("/c/" in key and not is_scratch(key) for key in self.ours)

    def whole_root(self, fingerprint: str) -> Root | None:
        """The root of a finished store that has this fingerprint and all of its chunks."""
        if self.root is None or self.finished is None or self.finished.fingerprint != fingerprint:
            return None
        with suppress(SogError):
            root = parse_root(parse_json(self.root, ROOT), ROOT, Limits())
            return None if any(root.missing(self.ours)) else root
        return None

    def finished_count(self, fingerprint: str) -> int | None:
        """The splats in a whole store of this fingerprint, if nothing is left to tidy."""
        root = None if any(map(is_scratch, self.ours)) else self.whole_root(fingerprint)
        return root.info.count if root else None

    @property
    def written_outside_batch(self) -> bool:
        """Stores of format 1 do not record who wrote them, and count as a batch's."""
        return self.finished is not None and self.finished.format > 1 and not self.finished.batch


def survey(folder: Location, expected: tuple[str, ...] = ()) -> Survey:
    """List a destination. If a power cut emptied its metadata, the `expected` arrays are ours."""
    files = files_in(folder)
    root, text = (text_of(folder.child(key)) if key in files else None for key in (ROOT, MARKER))
    finished = None if root is None else _attributes(root, folder.name)
    root_was_emptied = root is not None and not root.strip(b"\0")
    marker = None
    if text is not None or root_was_emptied:
        marker = Marker([], "", "", [], list(expected))
        with suppress(ValueError):
            marker = msgspec.convert(json.loads(text or b""), Marker)
    arrays = {*(finished.arrays if finished else ()), *(marker.arrays if marker else ())}
    nodes = arrays | {path.partition("/")[0] for path in arrays}
    moving = half_moved(folder, files)

    def is_ours(key: str) -> bool:
        if key in moving or is_scratch(key):
            return True
        if key == ROOT:  # zarr.open_group adds an empty root to an unfinished store
            return bool(finished or marker)
        node = _NODE_KEY.fullmatch(key)
        return node is not None and node[1] in nodes

    ours = {key: entry for key, entry in files.items() if is_ours(key)}
    foreign = [key for key in files if key not in ours]
    return Survey(folder, root, finished, marker, bool(moving), ours, foreign)


def clear(folder: Location, keys: list[str]) -> None:
    """Remove files, metadata first, because an array without chunks would read as zeros."""
    remove(folder, [key for key in keys if key == ROOT])
    remove(folder, [key for key in keys if key.endswith(f"/{ROOT}")])
    remove(folder, [key for key in keys if not key.endswith(ROOT)])


def _attributes(root: bytes, name: str) -> Attributes | None:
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
