"""One of 3D Tiles: some splats in their place, as a GLB with an SPZ inside."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.gltf.document import SETTINGS, SPLATS, SPZ
from sogstream.formats.gltf.writing import attribute_widths, document_of, glb_head
from sogstream.formats.spz_writing import spz_bytes
from sogstream.io.publishing import Drafts
from sogstream.model.arrays import Array
from sogstream.model.boxes import box_of
from sogstream.model.buffers import MemoryBuffer
from sogstream.model.view import View
from sogstream.ops import cells, projections
from sogstream.ops.simplifying import spilling
from sogstream.ops.simplifying.structured import StructuredPart, view_of_parts
from sogstream.ops.transforming import Transform, transformed

TREES = "main", "strays"
EXTENSIONS = dict.fromkeys(("extensionsUsed", "extensionsRequired"), (SPLATS, SPZ))
_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # from east, north and up to glTF's axes
_LARGEST_LOG_SCALE = 4.8  # Cesium does not draw a splat of more than 128 m


class Tile(NamedTuple):
    path: str
    box: Array  # around all that can be seen of its splats, in east, north and up
    error: float  # if it stands in for finer tiles


def sharp_groups(cell: Array) -> Iterator[tuple[str, Array]]:
    """The bulk and the strays, each halved until SPZ's step is a small part of a splat's size."""
    leaves = cells.leaves_of(cell["means"], cell["log_scales"], len(cell))
    pending = [*zip(TREES, leaves, strict=False)]
    while pending:
        tree, rows = pending.pop()
        low, high = box_of(means := cell["means"][rows]).astype(np.float64)
        size = np.quantile(np.sort(cell["log_scales"][rows[:: len(rows) // 4096 + 1]])[:, 1], 0.1)
        if (high - low).max() <= 2**20 * np.exp(size.clip(-10, -3)):
            yield tree, spilling.in_morton_order(cell, [rows])
        else:
            is_lower = (means < (low + high) / 2)[:, (high - low).argmax()]
            pending += [(tree, rows[is_lower]), (tree, rows[~is_lower])]


def write_tile(like: View, drafts: Drafts, path: str, source: Array | spilling.Spilled) -> Tile:
    splats = np.array(source.read() if isinstance(source, spilling.Spilled) else source)
    centres = projections.on_tangent_plane(like.info.place, splats["means"])
    if not abs(ends := box_of(centres)).max() < 4e6:
        raise OptionError(f"{like.name}: some splats are over 4,000 km out; crop the scene")
    # Every node is unturned, since Cesium takes the harmonics' frame from one tile for all.
    middle, steps = ends.mean(axis=0), splats["means"][0] + np.eye(4, 3)
    *stepped, start = projections.on_tangent_plane(like.info.place, steps)
    left, _, right = np.linalg.svd(np.subtract(stepped, start).T)  # for the nearest rotation
    splats["means"] = (centres - middle) @ left @ right
    scales = np.sort(splats["log_scales"].clip(-10, _LARGEST_LOG_SCALE, out=splats["log_scales"]))
    buffer = MemoryBuffer(("splats", os.urandom(16).hex()), splats)
    part = StructuredPart(like, buffer, len(splats), splats.dtype)
    view = transformed(view_of_parts(like, [part]), Transform.of(_Y_UP @ left @ right))
    data, widths = spz_bytes(view, allow_smear=True), attribute_widths(like.info.sh_bands)
    bounds = np.sort((ends - middle) @ _Y_UP.T, axis=0)
    settings = SETTINGS | {"extensions": {SPZ: {"bufferView": 0}}}
    document = document_of(widths, len(splats), bounds, [0, len(data)], settings)
    document["nodes"][0]["matrix"] = [*np.eye(3, 4).ravel(), *_Y_UP @ middle, 1]
    data += bytes(-len(data) % 4)
    drafts.write({path: glb_head(document | EXTENSIONS, len(data)) + data})
    # Three sigmas, and a little for the rounding of sizes and centres.
    reach = 3.2 * np.exp(scales[:, 2:]) + abs(ends - middle).max() / 2**22 + 2**-12
    box = np.array([box_of(centres - reach)[0], box_of(centres + reach)[1]])
    return Tile(path, box, 8 * float(np.exp(np.median(scales[:, 1] + scales[:, 2]) / 2)))
