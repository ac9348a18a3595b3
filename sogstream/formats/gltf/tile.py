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
from sogstream.model.places import Place
from sogstream.model.view import View
from sogstream.ops import cells, projections
from sogstream.ops.simplifying import spilling
from sogstream.ops.simplifying.structured import StructuredPart, view_of_parts
from sogstream.ops.transforming import Transform, transformed

TREES = "main", "strays"
EXTENSIONS = dict.fromkeys(("extensionsUsed", "extensionsRequired"), (SPLATS, SPZ))
_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # from east, north and up to glTF's axes
LARGEST_LOG_SCALE = 4.8  # Cesium does not draw a splat of more than 128 m


class Tile(NamedTuple):
    path: str
    box: Array  # around all that can be seen of its splats, in east, north and up
    error: float  # if it stands in for finer tiles


def leaf_groups(cell: Array) -> Iterator[tuple[str, Array]]:
    """The bulk and the strays, each halved until SPZ's step is a small part of a splat's size."""
    bulk, *strays = cells.leaves_of(cell["means"], cell["log_scales"], len(cell))
    pending = [("main", bulk), *(("strays", rows) for rows in strays)]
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
    # The turn goes into the splats, since Cesium takes the harmonics' frame from one node for all.
    middle, turn = ends.mean(axis=0), _turn_at(like.info.place, splats["means"][0])
    splats["means"] = (centres - middle) @ turn
    scales = np.sort(splats["log_scales"].clip(-10, LARGEST_LOG_SCALE, out=splats["log_scales"]))
    buffer = MemoryBuffer(("splats", os.urandom(16).hex()), splats)
    part = StructuredPart(like, buffer, len(splats), splats.dtype)
    view = transformed(view_of_parts(like, [part]), Transform.of(_Y_UP @ turn))
    drafts.write({path: _glb(view, middle, ends)})
    # Three sigmas, and a little for the rounding of sizes and centres.
    reach = 3.2 * np.exp(scales[:, 2:]) + abs(ends - middle).max() / 2**22 + 2**-12
    box = np.array([box_of(centres - reach)[0], box_of(centres + reach)[1]])
    return Tile(path, box, 8 * float(np.exp(np.median(scales[:, 1] + scales[:, 2]) / 2)))


def _turn_at(place: Place, centre: Array) -> Array:
    """The rotation that is nearest to what the way onto the tangent plane does around a centre."""
    *stepped, start = projections.on_tangent_plane(place, centre + np.eye(4, 3))
    left, _, right = np.linalg.svd(np.subtract(stepped, start).T)
    return np.asarray(left @ right)


def _glb(centred: View, middle: Array, ends: Array) -> bytes:
    data, widths = spz_bytes(centred), attribute_widths(centred.info.sh_bands)
    bounds = np.sort((ends - middle) @ _Y_UP.T, axis=0)
    settings = SETTINGS | {"extensions": {SPZ: {"bufferView": 0}}}
    document = document_of(widths, len(centred), bounds, [0, len(data)], settings)
    document["nodes"][0]["matrix"] = [*np.eye(3, 4).ravel(), *_Y_UP @ middle, 1]
    data += bytes(-len(data) % 4)
    return glb_head(document | EXTENSIONS, len(data)) + data
