"""Writing a PLY file, with its properties in the order of the original 3DGS trainer."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job, scheduler_for
from sogstream.engine.progress import Progress
from sogstream.engine.streaming import stream
from sogstream.errors import OptionError, SogError
from sogstream.formats.ply.comments import Comments
from sogstream.formats.ply.header import TYPES
from sogstream.formats.ply.trainer import MIP_FILTER, NORMALS, USUAL_FIELDS
from sogstream.formats.records import CUT_SHORT, BatchRecord, record_in
from sogstream.formats.sog.codes import codes_of
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.io.writing import is_streamed
from sogstream.model.arrays import STEP, Array, scratch
from sogstream.model.decoders import Decoder
from sogstream.model.fields import SCENE_ID, Field, is_known, known_field
from sogstream.model.parts import MakeDecoder, Piece
from sogstream.model.statements import with_true_comments
from sogstream.model.view import CHUNK_ROWS, View
from sogstream.ops.measuring import with_all_sources
from sogstream.spelling import SOME_FIELDS

_TYPES = {dtype: kind for kind, dtype in TYPES.items()}
# PLY lacks these types. The values of the 64-bit integers are checked as they are written.
_STAND_INS = {"bool": "uint8", "float16": "float32", "int64": "int32", "uint64": "uint32"}
_END = b"\nend_header\n"


class Properties(NamedTuple):
    """Neighbouring properties that one field fills. Those without a field are zero."""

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
        "means": [Properties("means", ["x", "y", "z"])],
        "sh0": [numbered("sh0", "f_dc", 3)],
        "shN": [numbered("shN", "f_rest", math.prod(known_field("shN", view.info.sh_bands).shape))],
        "opacities": logits,
        "opacity_logits": [] if "opacities" in view.fields else logits,
        "log_scales": [numbered("log_scales", "scale", 2 if view.info.model == "2dgs" else 3)],
        "quats": [numbered("quats", "rot", 4)],
    }
    if "normals" in view.fields and view.field("normals").shape == (3,):
        standard = {
            "means": standard["means"],
            "normals": [Properties("normals", NORMALS)],
        } | standard
        standard |= {name: [] for name in NORMALS}
    elif zeros := [name for name in NORMALS if name not in view.fields]:
        standard["means"].append(Properties(None, zeros))
    layout = [
        properties for name in standard if name in view.fields for properties in standard[name]
    ]
    if opacity_above_one and "opacities" in view.fields:
        layout.append(Properties("opacities", ["opacity_linear"]))
    return layout + [_other(view, view.field(name)) for name in view.fields if name not in standard]


def header_of(view: View, layout: list[Properties], record: BatchRecord | None) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0"]
    if record is not None:
        lines.append(f"comment {record}")
    lines += [f"comment {line}" for line in _comments(view).lines()]
    lines.append(f"element vertex {len(view)}")
    lines += [
        f"property {_TYPES[properties.dtype]} {name}"
        for properties in layout
        for name in properties.names
    ]
    return "\n".join([*lines, "end_header", ""]).encode("ascii")


def _comments(view: View) -> Comments:
    """A file lists its fields if it would pass for a point cloud, or for Mip-Splatting's."""
    known = (name for name in view.fields if is_known(name) or name == MIP_FILTER)
    fields = {"opacities" if name == "opacity_logits" else name for name in known} - {"shN"}
    return Comments(
        model=view.info.model,
        texts=with_true_comments(view).info.comments,
        place=view.info.place,
        extras=view.info.extras,
        fields=None if fields == set(USUAL_FIELDS) else sorted(fields),
        scenes=len(with_all_sources(view).sources) if SCENE_ID in view.fields else None,
    )


def read_record(file: Location) -> BatchRecord | None:
    head, size, *_ = file.head(2**14)
    if _END not in bytes(head):
        head = file.read_range(0, 2**24)
    header = bytes(head).partition(_END)[0]
    if (record := record_in(b"".join(header.split(b"\n")[2:3]))) is None:
        return None
    sizes = {kind.encode(): np.dtype(dtype).itemsize for dtype, kind in _TYPES.items()}
    row = sum(sizes.get(kind, 0) for kind in re.findall(rb"\nproperty (\w+)", header))
    return record if size == len(header) + len(_END) + row * record.count else CUT_SHORT


def _other(view: View, field: Field) -> Properties:
    if re.search(
        r"(?i)end_header|SplatRenderMode|packed_(position|rotation|scale|color)", field.name
    ):
        raise OptionError(
            f"the field {field.name} cannot be a PLY property, because readers search the whole "
            "header for that word; leave it out with "
            + SOME_FIELDS
            + ", assign it under another name, "
            "or write Zarr or Parquet"
        )
    if field.shape and field.name in view.schema.custom:
        raise OptionError(
            f"{field.name} has {field.shape[0]} values for each splat, and a PLY property has one; "
            "assign its columns one by one, leave it out with "
            + SOME_FIELDS
            + ", or write Zarr or Parquet"
        )
    return Properties(field.name, field.columns, _STAND_INS.get(field.dtype, field.dtype))


_BLOCK_BYTES, _SLAB_BYTES = 2**23, 2**20


class _OpacityAboveOneError(SogError):
    """An opacity exceeds 1, though the scene's JSON gave no hint of it."""


def write(view: View, file: Location, request: Request) -> None:
    above_one = view.opacity_above_one
    layout_of(view, opacity_above_one=above_one)  # refuses what PLY cannot hold
    publish = partial(write_file, file, overwrite=request.overwrite, origins=view.origins)
    fill = partial(_fill, view, request.record(view), not is_streamed(file), request.progress)
    with suppress(_OpacityAboveOneError):
        return publish(partial(fill, above_one))
    publish(partial(fill, True))


def _fill(
    view: View,
    record: BatchRecord | None,
    may_seek: bool,
    progress: Progress,
    opacity_above_one: bool,
    file: BinaryIO,
) -> None:
    layout = layout_of(view, opacity_above_one=opacity_above_one)
    header, width = header_of(view, layout, record), sum(properties.nbytes for properties in layout)
    watch = "opacities" in view.fields and not opacity_above_one and _may_exceed_one(view)
    names = [properties.field for properties in layout if properties.field] + ["opacities"] * watch
    decoders: dict[str, MakeDecoder] = view.decoders(names)
    if "shN" in decoders:
        decoders["shN"] = partial(_planar, view.field("shN"))
    size, slabs = max(1, min(STEP, _BLOCK_BYTES // width)), partial(_slabs, layout, width, watch)
    file.write(header)
    on_cluster = view.has_graphs or record is not None  # a batch's client decodes nothing
    if not may_seek or (on_cluster and scheduler_for(view)):
        done = 0
        joined = partial(_joined, slabs)
        for data in stream(
            view, decoders, joined, rows=size, row_bytes=width, on_cluster=on_cluster
        ):
            file.write(data)
            progress((done := done + len(data)) / (width * len(view)))
        return
    turn = threading.Lock()

    def write_in_place(blocks: Iterator[Block]) -> None:
        """A disk takes each slab at once, while it is in the processor's cache."""
        for block in split(blocks, size):
            for start, slab in slabs(block):
                with turn:
                    file.seek(len(header) + width * start)
                    file.write(slab.data)

    job = Job(view, here=True)
    runs = view.runs_of_about(max(CHUNK_ROWS // 2, job.run_rows(len(view)) // 2))
    job.run([job.over("ply", write_in_place, run, decoders) for run in runs], progress)


def _may_exceed_one(view: View) -> bool:
    codes = (codes_of(piece, "opacities") for piece in view.pieces)
    return any(held is None or held.tables.version >= 3 for held in codes)


def _planar(field: Field, piece: Piece) -> Decoder:
    return piece.decoder(field).transposed()


def _joined(slabs: partial[Iterator[tuple[int, Array]]], block: Block) -> bytes:
    return b"".join(slab.tobytes() for _, slab in slabs(block))


def _slabs(
    layout: list[Properties], width: int, watch: bool, block: Block
) -> Iterator[tuple[int, Array]]:
    """A block's rows, a few at a time in the same memory, and where they start in the scene."""
    if watch and (block.values("opacities") > 1).any():
        raise _OpacityAboveOneError("an opacity exceeds 1")
    count = len(block.rows)
    slab = scratch("ply", (max(1, min(count, _SLAB_BYTES // width)), width), np.uint8)
    narrow, harmonics, rest = [], None, slab
    for properties in layout:
        out, rest = (
            rest[:, : properties.nbytes].view(properties.dtype),
            rest[:, properties.nbytes :],
        )
        if properties.field is None:
            _as_items(out)[...] = _as_items(np.zeros((1, len(properties.names)), properties.dtype))
        elif properties.field == "shN":
            harmonics = out.reshape(len(out), 3, -1, copy=False)
        else:
            values = _in_type(properties, block.values(properties.field)).reshape(count, -1)[
                :, : len(properties.names)
            ]
            narrow.append((_as_items(out), _as_items(values)))
    for part in block.split(len(slab)):
        start, length = part.start - block.start, len(part.rows)
        if harmonics is not None:
            part.fill("shN", harmonics[:length])
        for out, values in narrow:
            out[:length] = values[start : start + length]
        yield part.start, slab[:length]


def _in_type(properties: Properties, values: Array) -> Array:
    written = values.astype(properties.dtype, copy=False)
    if written.itemsize < values.itemsize and (written != values).any():
        raise OptionError(
            f"{properties.field} has values past 32 bits, which PLY's integers cannot hold; "
            "leave it out with " + SOME_FIELDS + ", or write Zarr or Parquet"
        )
    return written


def _as_items(rows: Array) -> Array:
    """Contiguous rows as one item each. To copy them, NumPy would run a short loop for each."""
    flat = rows.reshape(len(rows), -1, copy=False)
    return flat.view(f"V{flat[0].nbytes}")
