"""The properties and the header of a PLY file, in the order of the original 3DGS trainer."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.export.stamps import CUT_SHORT, Stamp, stamp_in
from sogstream.io.location import Location
from sogstream.scene.view import View
from sogstream.sog.fields import Field, known_field
from sogstream.text import printable

_RENDER_MODES = {"antialiased": "mip", "2dgs": "2dgs"}
_TYPES = {
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "float32": "float",
    "float64": "double",
}
# PLY lacks these. The values of the 64-bit integers are checked as they are written.
_STAND_INS = {"bool": "uint8", "float16": "float32", "int64": "int32", "uint64": "uint32"}
_END = b"\nend_header\n"


class Properties(NamedTuple):
    """Neighbouring properties that one field fills. The normals have no field, and are zero."""

    field: str | None
    names: list[str]
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        return len(self.names) * np.dtype(self.dtype).itemsize


def layout_of(view: View, *, opacity_above_one: bool) -> list[Properties]:
    def numbered(field: str, prefix: str, count: int) -> Properties:
        return Properties(field, [f"{prefix}_{index}" for index in range(count)])

    logits = [Properties("opacity_logits", ["opacity"])]
    standard = {
        "means": [Properties("means", ["x", "y", "z"]), Properties(None, ["nx", "ny", "nz"])],
        "sh0": [numbered("sh0", "f_dc", 3)],
        "shN": [numbered("shN", "f_rest", math.prod(known_field("shN", view.info.sh_bands).shape))],
        "opacities": logits,
        "opacity_logits": [] if "opacities" in view.fields else logits,
        "log_scales": [numbered("log_scales", "scale", 2 if view.info.model == "2dgs" else 3)],
        "quats": [numbered("quats", "rot", 4)],
    }
    layout = [one for name in standard if name in view.fields for one in standard[name]]
    if opacity_above_one and "opacities" in view.fields:
        layout.append(Properties("opacities", ["opacity_linear"]))
    return layout + [_other(view, view.field(name)) for name in view.fields if name not in standard]


def header_of(view: View, layout: list[Properties], stamp: Stamp | None) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0"]
    if stamp is not None:
        lines.append(f"comment {stamp}")
    if view.info.model in _RENDER_MODES:
        lines.append(f"comment SplatRenderMode: {_RENDER_MODES[view.info.model]}")
    lines += [f"comment {_harmless(comment)}" for comment in view.info.comments]
    lines.append(f"element vertex {len(view)}")
    lines += [f"property {_TYPES[one.dtype]} {name}" for one in layout for name in one.names]
    return "\n".join([*lines, "end_header", ""]).encode("ascii", "backslashreplace")


def read_stamp(file: Location) -> Stamp | None:
    head, size, *_ = file.head(2**14)
    if _END not in bytes(head):
        head = file.read_range(0, 2**24)
    header = bytes(head).partition(_END)[0]
    if (stamp := stamp_in(b"".join(header.split(b"\n")[2:3]))) is None:
        return None
    sizes = {kind.encode(): np.dtype(dtype).itemsize for dtype, kind in _TYPES.items()}
    row = sum(sizes.get(kind, 0) for kind in re.findall(rb"\nproperty (\w+)", header))
    return stamp if size == len(header) + len(_END) + row * stamp.count else CUT_SHORT


def _other(view: View, field: Field) -> Properties:
    if field.shape and field.name in view.own:
        raise OptionError(
            f"{field.name} has {field.shape[0]} values for each splat, and a PLY property has one; "
            "assign its columns one by one, select it away, or write Zarr or Parquet"
        )
    return Properties(field.name, field.columns, _STAND_INS.get(field.dtype, field.dtype))


def _harmless(comment: str) -> str:
    """One line, with the words escaped that readers search a whole header for."""
    return re.sub(
        r"(?i)e(?=nd_header|lement\s+vertex)|s(?=platRenderMode|ogstream job)",
        lambda letter: f"\\x{ord(letter[0]):02x}",
        printable(comment),
    )
