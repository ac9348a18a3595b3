"""LCC2, the index that XGRIDS scanners write over SOG, SPZ or PLY files.

It is a streamed scene with other keys. Data Organization Format originated from XGRIDS:
https://github.com/xgrids/LCC2Whitepaper
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from sogstream.errors import FormatError
from sogstream.formats.documents import as_record, whole_number
from sogstream.limits import Limits


class _Run(Struct):
    name: float  # an index into splatFiles
    count: float | None = None
    start: float = 0


class _Sky(Struct):
    name: float | None = None


class _Data(Struct):
    splats: _Run | None = field(name="3dgs", default=None)
    env: _Sky | None = None


class _Node(Struct):
    data: _Data | None = None
    child: list[Any] | dict[str, Any] | None = None  # checked by depth, without recursion

    @property
    def children(self) -> list[Any]:
        return list(self.child.values()) if isinstance(self.child, dict) else self.child or []


class _Root(_Node, kw_only=True):
    splatFiles: list[str]


class _Document(Struct):
    totalLevels: float
    root: _Root
    lodSplats: list[float] | None = None


class _OlderRoot(Struct):
    files: list[str]


class _OlderDocument(Struct):
    lod_3dgs_info: list[float]  # the coarsest level's count comes first
    root: _OlderRoot
    lod_level: float | None = None


def as_lod_meta(document: dict[str, Any], name: str, limits: Limits) -> dict[str, Any]:
    """The `lod-meta.json` that says the same. Its tree is a flat list of leaves, without boxes."""
    if "total_splats" in document and "totalLevels" not in document:
        document = _from_older_form(document, name)
    raw = as_record(document, _Document, name)
    levels = whole_number(raw.totalLevels, name, "totalLevels", least=1)
    files = raw.root.splatFiles

    def file_index(stated: float, what: str) -> int:
        index = whole_number(stated, name, what)
        if index >= len(files):
            raise FormatError(f"{name}: {what} is {index}, but there are {len(files)} splatFiles")
        return index

    sky = raw.root.data.env if raw.root.data else None
    sky_index = None if sky is None or sky.name is None else file_index(sky.name, "the sky's name")
    leaves = []
    depths: dict[int, int] = {}  # of the files
    runs = list(_runs(raw.root, name, limits))
    is_uncounted = any(run.count is None for _, run in runs)
    for depth, run in runs:
        file = file_index(run.name, "a node's name")
        if file == sky_index or run.count == 0:
            continue
        if not 1 <= depth <= levels:
            raise FormatError(
                f"{name}: a node at depth {depth} holds splats; "
                f"expected a depth of 1 to {levels}, which is totalLevels"
            )
        if depths.setdefault(file, depth) != depth and is_uncounted:
            raise FormatError(
                f"{name}: nodes at depths {depths[file]} and {depth} name file {file}; "
                "expected each file to hold one level"
            )
        span = {"file": file, "offset": run.start, "count": run.count}
        leaves.append({"lods": {str(levels - depth): span}})
    return {
        "lodLevels": levels,
        "counts": raw.lodSplats,
        "filenames": files,
        "environment": None if sky_index is None else files[sky_index],
        "tree": {"children": leaves},
    }


def _from_older_form(document: dict[str, Any], name: str) -> dict[str, Any]:
    """Its paths start with a slash, which stands for the index's folder, and lack their suffix."""
    older = as_record(document, _OlderDocument, name)
    files = [re.sub(r"^[/\\]|\.sog$", "", path) + ".sog" for path in older.root.files]
    return {
        "totalLevels": older.lod_level or len(older.lod_3dgs_info),
        "lodSplats": older.lod_3dgs_info[::-1],
        "root": {**document["root"], "splatFiles": files},
    }


def _runs(root: _Root, name: str, limits: Limits) -> Iterator[tuple[int, _Run]]:
    """Each node's run of splats, with the node's depth."""
    nodes: list[_Node] = [root]
    depth = 0
    while nodes:
        limits.check("tree_depth", depth, name, "or more levels of depth in the tree")
        yield from ((depth, node.data.splats) for node in nodes if node.data and node.data.splats)
        depth += 1
        children = [child for node in nodes for child in node.children]
        nodes = as_record(children, list[_Node], name, f"$.root(depth {depth})")
