"""LCC2, the index that XGRIDS scanners write over SOG bundles: a streamed scene with other keys."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from sogstream.errors import FormatError
from sogstream.formats.documents import as_record, whole_number
from sogstream.limits import Limits
from sogstream.text import brief


class _Run(Struct):
    name: float  # an index into splatFiles
    count: float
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


def as_lod_meta(document: dict[str, Any], name: str, limits: Limits) -> dict[str, Any]:
    """The `lod-meta.json` that says the same. Its tree is a flat list of leaves, without boxes."""
    _check_form(document, name)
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
    for depth, run in _runs(raw.root, name, limits):
        file = file_index(run.name, "a node's name")
        if file == sky_index or not run.count:
            continue
        if not 1 <= depth <= levels:
            raise FormatError(
                f"{name}: a node at depth {depth} holds splats; "
                f"expected a depth of 1 to {levels}, which is totalLevels"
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


def _check_form(document: dict[str, Any], name: str) -> None:
    if "total_splats" in document:
        raise FormatError(
            f"{name} is the older form of LCC2, with `total_splats`; expected `totalLevels` and "
            "`lodSplats`, so export the scene again or convert it with splat-transform"
        )
    kind = document.get("splatType")
    if kind is not None and str(kind).lower() != ".sog":
        raise FormatError(
            f"{name}: the splatType of this LCC2 scene is {brief(kind)}; expected '.sog', "
            "so export the scene as SOG or convert it with splat-transform"
        )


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
