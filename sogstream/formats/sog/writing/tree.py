"""The tree of a `lod-meta.json`: for new levels, or for what a filter leaves of another tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from sogstream.errors import FormatError
from sogstream.formats.documents import as_record
from sogstream.model.arrays import Array
from sogstream.model.boxes import NO_BOX, union
from sogstream.model.derived import axes

_DEVIATIONS = 3  # how far from its centre a splat is seen


class _Run(Struct):
    file: float
    count: float
    offset: float = 0


class _Bound(Struct):
    min: tuple[float, float, float]
    max: tuple[float, float, float]


class _Leaf(Struct):
    lods: dict[str, _Run] | None = None
    bound: _Bound | None = None


@dataclass(frozen=True, eq=False)
class Kept:
    """What is left of one leaf's run of rows."""

    offset: int
    count: int
    centres: Array  # (2, 3): their box
    reach: float  # of the largest splat


class LeafRun(NamedTuple):
    """A new leaf's splats at one level."""

    file: int
    offset: int
    size: int
    box: Array  # (2, 3)


def reach_box(means: Array, quats: Array, log_scales: Array) -> Array:
    """The box around all that can be seen of these splats."""
    centres, lengths = means.T.astype(np.float64, order="C"), np.exp(log_scales.T.clip(None, 40))
    turned = axes(np.ascontiguousarray(quats.T), np.ascontiguousarray(lengths))
    reach = _DEVIATIONS * np.sqrt((turned * turned).sum(axis=1))
    return np.array([(centres - reach).min(axis=1), (centres + reach).max(axis=1)])


def new_index(paths: list[str], cells: Sequence[Sequence[Sequence[LeafRun]]]) -> dict[str, Any]:
    """The counts, files and tree, from each cell's leaves, and each leaf's runs by level."""
    counts = np.sum([[run.size for run in leaf] for cell in cells for leaf in cell], axis=0)
    root = _halved([_halved([*map(_new_leaf, cell)]) for cell in cells])
    return _index(counts.tolist(), paths, root)


def _new_leaf(runs: Sequence[LeafRun]) -> dict[str, Any]:
    # The corners are rounded outwards, to the few digits that a viewer's float32 keeps.
    box = np.nextafter(union(run.box for run in runs).astype(np.float32), NO_BOX[::-1])
    low, high = ([float(str(value)) for value in corner] for corner in box)
    lods = {
        str(level): {"file": run.file, "offset": run.offset, "count": run.size}
        for level, run in enumerate(runs)
    }
    return {"bound": {"min": low, "max": high}, "lods": lods}


def _halved(nodes: list[dict[str, Any]]) -> dict[str, Any]:
    """A binary tree. Space was cut in the same way, so each node's children are neighbours."""
    half = len(nodes) // 2
    return _parent([_halved(nodes[:half]), _halved(nodes[half:])]) if half else nodes[0]


def _index(counts: list[int], paths: list[str], root: dict[str, Any]) -> dict[str, Any]:
    return {
        "count": sum(counts),
        "counts": counts,
        "lodLevels": len(counts),
        "filenames": paths,
        "tree": root,
    }


def run_offsets(document: dict[str, Any], name: str) -> dict[int, list[int]]:
    """For each file, the rows at which its leaves' runs start. They must cover it exactly."""
    runs = defaultdict(list)
    for node in _nodes(document["tree"]):
        for run in (as_record(node, _Leaf, name, "$.tree").lods or {}).values():
            if run.count:
                runs[int(run.file)].append((run.offset, run.count))
    for file, spans in runs.items():
        offsets, counts = np.array(sorted(spans)).T
        if not np.array_equal(offsets, np.cumsum(counts) - counts):
            raise FormatError(
                f"{name}: the leaves that name file {file} overlap or leave gaps; "
                "expected each of its rows in exactly one leaf"
            )
    return {file: sorted(int(offset) for offset, _ in spans) for file, spans in runs.items()}


def _nodes(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Parents before their children, without recursion."""
    nodes = [root]
    for node in nodes:
        nodes += node.get("children") or ()
        yield node


def kept_runs(
    offsets: Sequence[int], rows: Array, means: Array, log_scales: Array
) -> dict[int, Kept]:
    """What is left of each run, by its old offset. `rows` are the rows that stay, ascending."""
    starts = np.searchsorted(rows, offsets).tolist()
    kept = {}
    for offset, start, stop in zip(offsets, starts, [*starts[1:], len(rows)], strict=True):
        if stop > start:
            box = np.array([(axis.min(), axis.max()) for axis in means[start:stop].T], np.float64)
            reach = _DEVIATIONS * np.exp(min(80.0, float(log_scales[start:stop].max())))
            kept[offset] = Kept(start, stop - start, box.T, reach)
    return kept


def filtered_index(
    document: dict[str, Any], paths: Mapping[int, str], kept: Mapping[int, Mapping[int, Kept]]
) -> dict[str, Any]:
    """The counts, files and tree. Files, levels and nodes with no splat left are dropped."""
    files = {old: new for new, old in enumerate(sorted(file for file in kept if kept[file]))}
    nodes = list(_nodes(document["tree"]))
    runs = {id(node): _kept_of(node, kept) for node in nodes}
    used = sorted({level for node in runs.values() for level in node})
    levels = {old: new for new, old in enumerate(used)}
    counts = [0] * len(levels)
    rebuilt: dict[int, dict[str, Any]] = {}
    for node in reversed(nodes):
        children = [
            rebuilt[id(child)] for child in node.get("children") or () if id(child) in rebuilt
        ]
        lods = {}
        for level, (file, run) in runs[id(node)].items():
            counts[levels[level]] += run.count
            lods[str(levels[level])] = {
                "file": files[file],
                "offset": run.offset,
                "count": run.count,
            }
        if lods:
            bound = _leaf_bound(node.get("bound"), [run for _, run in runs[id(node)].values()])
            children.insert(0, {"bound": bound, "lods": lods})
        if children:
            rebuilt[id(node)] = children[0] if len(children) == 1 else _parent(children)
    return _index(counts, [paths[file] for file in files], rebuilt[id(nodes[0])])


def _kept_of(
    node: dict[str, Any], kept: Mapping[int, Mapping[int, Kept]]
) -> dict[int, tuple[int, Kept]]:
    """By level, the node's file and what is left of its run."""
    found = {}
    for level, run in (node.get("lods") or {}).items():
        file, offset = int(run["file"]), int(run.get("offset", 0))
        if run["count"] and offset in kept.get(file, ()):
            found[int(level)] = file, kept[file][offset]
    return found


def _leaf_bound(stated: dict[str, Any] | None, runs: list[Kept]) -> dict[str, list[float]]:
    """The stated box, cut down to the splats that are left, and never without their centres."""
    centres = np.concatenate([run.centres for run in runs])
    reach = max(run.reach for run in runs)
    least, greatest = centres.min(axis=0), centres.max(axis=0)
    low, high = least - reach, greatest + reach
    if stated:
        low = np.minimum(np.fmax(low, stated["min"]), least)
        high = np.maximum(np.fmin(high, stated["max"]), greatest)
    return {"min": low.tolist(), "max": high.tolist()}


def _parent(children: list[dict[str, Any]]) -> dict[str, Any]:
    low = np.min([child["bound"]["min"] for child in children], axis=0)
    high = np.max([child["bound"]["max"] for child in children], axis=0)
    return {"bound": {"min": low.tolist(), "max": high.tolist()}, "children": children}
