"""What is at a store's destination: a store, finished or not, or other people's files."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from sogstream.destinations.folders import MARKER, SCRATCH, Folder
from sogstream.digests import digest
from sogstream.errors import ExistsError, SogError
from sogstream.sog.documents import parse_json
from sogstream.store.metadata import FORMAT, ROOT, Own, own_attributes, stated_format
from sogstream.text import brief

_NODE_KEY = re.compile(r"(.+?)/(?:zarr\.json|c(?:/\d+)+)")


class Marker(msgspec.Struct):
    """Says what an unfinished store is for. It is written first and removed last."""

    sources: list[str]
    request: str  # the sources' names and the options
    shapes: str  # the arrays' shapes and the parts' sizes
    pieces: list[str]  # the parts' contents
    arrays: list[str]

    def is_resumed_by(self, other: Marker) -> bool:
        """Whether a chunk of parts that have not changed would be the same for both."""
        same = (self.request, self.shapes) == (other.request, other.shapes)
        return same and len(self.pieces) == len(other.pieces)

    def save(self, folder: Folder) -> None:
        folder.write(MARKER, [self.text()])

    def text(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self)).encode()


@dataclass
class Survey:
    name: str
    finished: Own | None
    root_digest: str | None
    marker: Marker | None
    ours: list[str]
    foreign: list[str]

    @property
    def chunks(self) -> list[str]:
        return [key for key in self.ours if "/c/" in key]

    def refuse_foreign(self) -> None:
        if self.foreign:
            raise ExistsError(
                f"{self.name} holds files that sogstream did not write, {brief(self.foreign[:3])}, "
                "and it never removes those; move them, or write elsewhere"
            )


def survey(folder: Folder) -> Survey:
    keys = folder.keys()
    root = folder.read(ROOT) if ROOT in keys else None
    finished = None if root is None else _finished(root, folder.name)
    marker = None
    if MARKER in keys:
        text = folder.read(MARKER)
        with suppress(ValueError):
            marker = msgspec.convert(json.loads(text), Marker)
    arrays = {*(finished.arrays if finished else ()), *(marker.arrays if marker else ())}
    nodes = arrays | {path.partition("/")[0] for path in arrays}

    def is_ours(key: str) -> bool:
        if key == ROOT:  # zarr.open_group adds an empty root to an unfinished store
            return bool(finished or marker)
        node = _NODE_KEY.fullmatch(key)
        return key.startswith(f"{SCRATCH}/") or (node is not None and node[1] in nodes)

    ours = [key for key in keys if is_ours(key)]
    foreign = sorted(set(keys) - set(ours))
    return Survey(folder.name, finished, digest(root) if root else None, marker, ours, foreign)


def _finished(root: bytes, name: str) -> Own | None:
    stated = None
    with suppress(SogError):
        document = parse_json(root, ROOT)
        stated = stated_format(document)
        return own_attributes(document, ROOT)
    if stated not in (None, FORMAT):
        raise ExistsError(
            f"{name} has store format version {brief(stated)}, and this sogstream knows only the "
            f"files of version {FORMAT}; upgrade sogstream, or write elsewhere"
        )
    return None
