"""Writing the rows of a PLY file."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np

from sogstream.errors import OptionError, SogError
from sogstream.export.ply_layout import Properties, header_of, layout_of
from sogstream.export.stamps import Stamp
from sogstream.io.location import Location
from sogstream.io.output import check_may_write, is_streamed, write_file
from sogstream.scene.blocks import Block, split
from sogstream.scene.images import Use
from sogstream.scene.job import Job, scheduler_for
from sogstream.scene.pieces import MakeDecoder, Piece
from sogstream.scene.progress import Progress
from sogstream.scene.streaming import stream
from sogstream.scene.view import CHUNKS, View
from sogstream.sog.copying import STEP, scratch
from sogstream.sog.decoders import Decoder
from sogstream.sog.tables import COEFFICIENTS, Array

_BLOCK_BYTES, _SLAB_BYTES = 2**23, 2**20


class _OpacityAboveOneError(SogError):
    """An opacity exceeds 1, though the scene's JSON gave no hint of it."""


def write_ply(
    view: View, file: Location, progress: Progress, *, overwrite: bool, stamp: Stamp | None = None
) -> None:
    above_one = view.opacity_above_one
    layout_of(view, opacity_above_one=above_one)  # refuses what PLY cannot hold
    check_may_write(file, overwrite=overwrite, origins=view.origins)
    fill = partial(_fill, view, stamp, not is_streamed(file), progress)
    with suppress(_OpacityAboveOneError):
        return write_file(file, partial(fill, above_one), overwrite=overwrite)
    write_file(file, partial(fill, True), overwrite=overwrite)


def _fill(
    view: View,
    stamp: Stamp | None,
    may_seek: bool,
    progress: Progress,
    opacity_above_one: bool,
    file: BinaryIO,
) -> None:
    layout = layout_of(view, opacity_above_one=opacity_above_one)
    header, width = header_of(view, layout, stamp), sum(one.nbytes for one in layout)
    watch = "opacities" in view.fields and not opacity_above_one and _may_exceed_one(view)
    names = [one.field for one in layout if one.field] + ["opacities"] * watch
    decoders: dict[str, MakeDecoder] = view.decoders(names)
    if "shN" in decoders:
        decoders["shN"] = partial(_planar, COEFFICIENTS[view.info.sh_bands])
    size, slabs = max(1, min(STEP, _BLOCK_BYTES // width)), partial(_slabs, layout, width, watch)
    file.write(header)
    if not may_seek or (view.streams_from_cluster and scheduler_for(view)):
        done = 0
        for data in stream(view, decoders, partial(_joined, slabs), rows=size, row_bytes=width):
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
    runs = view.runs_of_about(max(CHUNKS // 2, job.run_rows(len(view)) // 2))
    job.run([job.over("ply", write_in_place, run, decoders) for run in runs], progress)


def _may_exceed_one(view: View) -> bool:
    return view.info.version >= 3 or not all(piece.has_codes("opacities") for piece in view.pieces)


def _planar(coefficients: int, piece: Piece, use: Use) -> Decoder:
    return piece.harmonics(coefficients, "planar", use)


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
    for one in layout:
        out, rest = rest[:, : one.nbytes].view(one.dtype), rest[:, one.nbytes :]
        if one.field is None:
            _as_items(out)[...] = _as_items(np.zeros((1, len(one.names)), one.dtype))
        elif one.field == "shN":
            harmonics = out.reshape(len(out), 3, -1, copy=False)
        else:
            values = _in_type(one, block.values(one.field)).reshape(count, -1)[:, : len(one.names)]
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
            "select it away, or write Zarr or Parquet"
        )
    return written


def _as_items(rows: Array) -> Array:
    """Contiguous rows as one item each. To copy them, NumPy would run a short loop for each."""
    flat = rows.reshape(len(rows), -1, copy=False)
    return flat.view(f"V{flat[0].nbytes}")
