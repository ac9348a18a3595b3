"""Writing 3D Tiles. A cell's task writes its leaves, and spills its share of each tile above them.

A tile over n cells keeps one splat in n, so all tiles are about as large as a cell. Strays have a
tree of their own, since a box that reaches the camera keeps all of its tile at full detail.
"""

import json
import re
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sogstream.engine.progress import Progress, share
from sogstream.engine.running import run_weighted
from sogstream.formats.gltf.tile import (
    EXTENSIONS,
    LARGEST_LOG_SCALE,
    TREES,
    Tile,
    leaf_groups,
    write_tile,
)
from sogstream.formats.records import CUT_SHORT, BatchRecord, record_of_tail
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted, note_clamped_sizes
from sogstream.io.location import Location
from sogstream.io.publishing import Drafts, nonempty_files_in, text_of, write_folder
from sogstream.model.arrays import Array
from sogstream.model.boxes import union
from sogstream.model.view import View
from sogstream.notes import note
from sogstream.ops import projections
from sogstream.ops.sampling import sample
from sogstream.ops.simplifying import spilling
from sogstream.ops.simplifying.merging import merged_levels
from sogstream.ops.simplifying.spilling import Spilled

_INDEX, _MARK = "tileset.json", rb'"generator":\s*"sogstream"'
_TILE = r"(main|strays)_\d+_\d+_\d+\.glb"  # the tree, the first cell, how many cells, a number
_Nodes = list[dict[str, Any]]


class _Leaf(NamedTuple):
    tile: Tile
    # For a tile over so many cells, its merged splats: their scratch file, first row and count.
    shares: dict[int, tuple[int, int, int]]


def write(view: View, target: Location, request: Request) -> None:
    view, root = fitted(view, "3D Tiles", keeps_place=True), dict[str, Any](refine="REPLACE")
    if view.info.crs:
        projections.site_of(view.info.place)  # refuses a system that cannot serve
        root["transform"] = projections.tangent_frame(view.info.place).T.ravel().tolist()
    else:
        note("the tileset is local, and not on the globe, since the scene has no CRS")
    if len(sizes := sample(view, ["log_scales"], 1024)["log_scales"]):
        note_clamped_sizes(sizes, "3D Tiles", LARGEST_LOG_SCALE)
    publish = partial(write_folder, overwrite=request.overwrite, origins=view.origins)
    with publish(_folder(target), _INDEX, _own) as (drafts, paths):
        tops, tiles = _write_tiles(view, drafts, request.progress)
        root |= tops[0] if len(tops) == 1 else {"children": tops}
        # Cesium holds the centres as float32 from the root's middle, so strays must not move that.
        bulk = [tile.box.mean(axis=0) for path, tile in tiles.items() if path.startswith("main")]
        reach = abs(_measure(root, tiles) - (middle := np.median(bulk, axis=0))).max(axis=0)
        root["boundingVolume"] = _volume(middle + np.array([-reach, reach]))
        tileset = {
            "asset": {"version": "1.1"},
            "extensionsUsed": ["3DTILES_content_gltf"],
            "extensions": {"3DTILES_content_gltf": EXTENSIONS},
            "geometricError": max(8 * reach.max(), 2 * root["geometricError"]),
            "root": root,
            "extras": {"generator": "sogstream", "batch": str(request.record(view) or "")},
        }
        drafts.write({_INDEX: json.dumps(tileset, separators=(",", ":")).encode()})
        paths += [*tiles, _INDEX]


def _write_tiles(view: View, drafts: Drafts, report: Progress) -> tuple[_Nodes, dict[str, Tile]]:
    here = spilling.runs_here(view, drafts.folder)
    like, planned = view.with_pieces([]), dict[str, Array]()
    with spilling.scratch_for(drafts.folder, here=here) as scratch:
        found, _ = spilling.cut_into_cells(view, scratch, share(report, 0, 0.2), here=here)
        shares, span = scratch.child("shares"), range(len(found))
        task = partial(_write_cell, like, drafts, shares, span)
        calls = [(partial(task, number, cell), len(cell)) for number, cell in enumerate(found)]
        by_cell = run_weighted("write-cell", calls, share(report, 0.2, 0.9), here=here)
        tops = [top for tree in TREES for top in _nodes(tree, span, by_cell, planned)]
        parents = ((path, Spilled(shares, found[0].dtype, at)) for path, at in planned.items())
        joins = [(partial(write_tile, like, drafts, path, own), len(own)) for path, own in parents]
        above = run_weighted("write-tile", joins, share(report, 0.9, 1), here=here)
    tiles = [*(leaf.tile for leaves in by_cell for leaf in leaves), *above]
    return tops, {tile.path: tile for tile in tiles}


def read_record(target: Location) -> BatchRecord | None:
    record = record_of_tail(index := _folder(target).child(_INDEX), rb"\}\}\Z")
    files = nonempty_files_in(index.parent)
    named = {match[0] for match in re.finditer(_TILE, (text_of(index) or b"").decode("latin-1"))}
    return CUT_SHORT if record and not named <= files else record


def _folder(target: Location) -> Location:
    return target.parent if target.base_name == _INDEX else target


def _own(folder: Location, files: Collection[str]) -> list[str]:
    """The files of a tileset that sogstream wrote. A power cut can leave its JSON empty."""
    text = (text_of(folder.child(_INDEX)) or b"").strip(b"\0") if _INDEX in files else None
    is_own = text is not None and (not text or re.search(_MARK, text))
    return [path for path in files if is_own and (path == _INDEX or re.fullmatch(_TILE, path))]


def _quarters(span: range, cuts: int = 2) -> list[range]:
    """Halve twice, where `cells.plan` did."""
    if not cuts or len(span) == 1:
        return [span]
    half = len(span) // 2
    return [*_quarters(span[:half], cuts - 1), *_quarters(span[half:], cuts - 1)]


def _write_cell(
    like: View, drafts: Drafts, folder: Location, span: range, number: int, cell: Spilled
) -> list[_Leaf]:
    spans, leaves, levels = list[int](), list[_Leaf](), list[Array]()
    while len(span) > 1:
        spans.insert(0, len(span))
        span = next(quarter for quarter in _quarters(span) if number in quarter)
    for tree, splats in leaf_groups(cell.read()):
        tile = write_tile(like, drafts, f"{tree}_{number}_1_{len(leaves)}.glb", splats)
        leaves.append(_Leaf(tile, {}))
        targets = [len(splats) // cells for cells in spans]
        merged = merged_levels(splats, np.array([len(splats)]), targets, like.info.model)
        for cells, (level, _) in zip(spans, merged, strict=False):
            leaves[-1].shares[cells] = number, sum(map(len, levels)), len(level)
            levels.append(level)
    spilling.spill(folder, number, levels)
    return leaves


def _nodes(tree: str, span: range, by_cell: list[list[_Leaf]], planned: dict[str, Array]) -> _Nodes:
    """The top nodes of one tree over some cells. Each parent's spilled ranges go into `planned`."""
    leaves = [leaf for cell in span for leaf in by_cell[cell] if leaf.tile.path.startswith(tree)]
    if len(span) == 1:
        return [{"content": {"uri": leaf.tile.path}} for leaf in leaves]
    children = [node for part in _quarters(span) for node in _nodes(tree, part, by_cell, planned)]
    if len(children) < 2:
        return children
    path = f"{tree}_{span.start}_{len(span)}_0.glb"
    planned[path] = np.array([leaf.shares[len(span)] for leaf in leaves])
    return [{"content": {"uri": path}, "children": children}]


def _measure(node: dict[str, Any], tiles: dict[str, Tile]) -> Array:
    """Give a node and all below it their boxes and errors. A node without splats always refines."""
    own, children = tiles.get(node.get("content", {}).get("uri")), node.get("children", [])
    box = union([*(_measure(child, tiles) for child in children), *([own.box] if own else [])])
    error = own.error if own else 4 * np.ptp(box, axis=0).max()
    errors = (max(error, 1.1 * child["geometricError"]) for child in children)
    node |= {"boundingVolume": _volume(box), "geometricError": max(errors, default=0)}
    return box


def _volume(box: Array) -> dict[str, list[float]]:
    return {"box": [*box.mean(axis=0), *np.diag(np.ptp(box, axis=0) / 2).ravel()]}
