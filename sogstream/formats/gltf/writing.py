"""Writing a .glb of floats. Each attribute is an array of its own, as all viewers take it."""

import json
import shutil
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.flat.packing import as_bytes, packed_blocks, unit_quats
from sogstream.formats.gltf import document as gltf
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.io.scratch import scratch_file
from sogstream.io.writing import is_streamed
from sogstream.model.arrays import Array
from sogstream.model.boxes import box_of, union
from sogstream.model.derived import SH0_TO_COLOUR
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.places import UPRIGHTING
from sogstream.model.view import View
from sogstream.ops.transforming import Transform, transformed

_HEAD_BYTES = 6144  # kept free for the JSON, whose bounds are known only at the end
_VERTICES = 34962  # what a buffer view holds


def write(view: View, target: Location, request: Request) -> None:
    bands = min(3, view.selected_bands)
    widths = attribute_widths(bands) | {gltf.OPACITY: 1, gltf.SH0: 3}
    row_bytes = {name: 4 if name == "COLOR_0" else 4 * width for name, width in widths.items()}
    if len(view) > (most := (2**32 - 1 - _HEAD_BYTES) // sum(row_bytes.values())):
        raise OptionError(
            f"{view.name} has {len(view):,} splats, and the 4 GiB of a GLB hold {most:,} of them; "
            "simplify it, keep fewer bands, or write 3D Tiles (to tileset.json)"
        )
    upright = transformed(view, Transform.of(UPRIGHTING[view.info.up or "-y"]))
    view, count = transformed(fitted(upright, "glTF"), gltf.HALF_TURN), len(view)
    *starts, size = accumulate((count * width for width in row_bytes.values()), initial=0)

    def fill(file: IO[bytes]) -> None:
        box = union([])
        for rows, arrays in packed_blocks(view, _attributes, request.progress):
            for (name, width), start in zip(row_bytes.items(), starts, strict=True):
                file.seek(_HEAD_BYTES + start + rows.start * width)
                file.write(arrays[name].data)
            box = union([box, box_of(arrays["POSITION"])])
        document = document_of(widths, count, box, [*starts, size], gltf.SETTINGS)
        for index, accessor in enumerate(document["accessors"]):
            accessor["bufferView"], document["bufferViews"][index]["target"] = index, _VERTICES
        file.seek(0)
        file.write(glb_head(document, size, _HEAD_BYTES))

    def fill_by_way_of_a_disk(upload: IO[bytes]) -> None:
        with scratch_file() as file:
            fill(file)
            file.seek(0)
            shutil.copyfileobj(file, upload, 2**20)

    chosen = fill_by_way_of_a_disk if is_streamed(target) else fill
    write_file(target, chosen, overwrite=request.overwrite, origins=view.origins)


def _attributes(values: dict[str, Array]) -> dict[str, Array]:
    linear = (0.5 + SH0_TO_COLOUR * values["sh0"]).clip(0, 1) ** 2.2  # for viewers of points
    arrays = {
        "POSITION": values["means"],
        "COLOR_0": as_bytes(np.column_stack([linear, values["opacities"]]), 255),
        gltf.ROTATION: unit_quats(values["quats"])[0][[1, 2, 3, 0]].T,
        gltf.SCALE: np.exp(values["log_scales"].clip(None, 80)),
        gltf.OPACITY: values["opacities"],
        gltf.SH0: values["sh0"],
    }
    if "shN" in values:  # as one item a colour, or NumPy would run a short loop for each
        arrays |= zip(gltf.SHN, values["shN"].view("V12")[..., 0].T.copy().view("f4"), strict=False)
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def attribute_widths(bands: int) -> dict[str, int]:
    """Those of a tile. Cesium needs COLOR_0, and drops all harmonics if band 0 is listed."""
    usual = {"POSITION": 3, "COLOR_0": 4, gltf.ROTATION: 4, gltf.SCALE: 3}
    return usual | dict.fromkeys(gltf.SHN[: COEFFICIENTS[bands]], 3)


def document_of(
    widths: Mapping[str, int], count: int, box: Array, ends: list[int], settings: object
) -> dict[str, Any]:
    """The JSON of one primitive whose buffer views lie between `ends`. No accessor has one yet."""
    accessors: dict[str, dict[str, Any]] = {
        name: {"componentType": 5126, "count": count, "type": gltf.TYPES[width]}
        for name, width in widths.items()
    }
    accessors["POSITION"] |= {"min": box[0].tolist(), "max": box[1].tolist()}
    accessors["COLOR_0"] |= {"componentType": 5121, "normalized": True}
    primitive = {"mode": 0, "attributes": {name: index for index, name in enumerate(widths)}}
    return {
        "asset": {"version": "2.0", "generator": "sogstream"},
        "extensionsUsed": [gltf.SPLATS],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive | {"extensions": {gltf.SPLATS: settings}}]}],
        "accessors": list(accessors.values()),
        "bufferViews": [
            {"buffer": 0, "byteOffset": a, "byteLength": b - a} for a, b in pairwise(ends)
        ],
        "buffers": [{"byteLength": ends[-1]}],
    }


def glb_head(document: Mapping[str, Any], size: int, length: int = 0) -> bytes:
    """All that goes before `size` bytes of data, which is a multiple of 4, padded to `length`."""
    text, frame = json.dumps(document, separators=(",", ":")).encode(), gltf.GLB_HEADER.size + 8
    text = text.ljust(max(length - frame, len(text) + -len(text) % 4))
    header = gltf.GLB_HEADER.pack(b"glTF", 2, frame + len(text) + size, len(text), b"JSON")
    return header + text + size.to_bytes(4, "little") + b"BIN\0"
