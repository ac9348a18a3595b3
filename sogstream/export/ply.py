"""PLY, in the column order of the original 3DGS trainer."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, by_row
from sogstream.chunks.view import View
from sogstream.destinations.files import OutputFile
from sogstream.errors import SogError
from sogstream.sog.copying import STEP, scratch
from sogstream.sog.fields import SHN_PLANAR, known_field
from sogstream.sog.tables import Array
from sogstream.sources.files import Place
from sogstream.text import printable

_RENDER_MODES = {"antialiased": "mip", "2dgs": "2dgs"}
_JOB = "comment sogstream job {}"
_BLOCK_BYTES, _SLAB_BYTES = 2**23, 2**21


class _Columns(NamedTuple):
    """Neighbouring properties that one field fills. The normals have no field, and are zero."""

    field: str | None
    names: list[str]
    dtype: str = "float32"
    shape: tuple[int, ...] = ()


class _OpacityAboveOneError(SogError):
    """An opacity exceeds 1, though the scene's JSON gave no hint of it."""


def write_ply(
    view: View, output: OutputFile, monitor: Monitor, *, overwrite: bool, job: str | None = None
) -> None:
    output.check(overwrite=overwrite, origins=view.origins)
    write = partial(_write, view, job, not output.place.remote)
    with suppress(_OpacityAboveOneError):
        return output.write(partial(write, view.opacity_above_one, monitor), overwrite=overwrite)
    output.write(partial(write, True, monitor.within(monitor.left)), overwrite=overwrite)


def stamped_job(place: Place) -> str | None:
    """The job that a batch noted in this file, if one did; "" if the file is cut short."""
    head, version = place.head(2**20)
    header = bytes(head).partition(b"\nend_header\n")[0].decode("ascii", "replace")
    stamp = re.match(rf"ply\n.*\n{_JOB.format(r'(.*)')}\n", header)
    if stamp is None:
        return None
    count = re.search(r"^element vertex (\d{1,18})$", header, re.MULTILINE)
    rows = 4 * header.count("\nproperty ") * int(count[1]) if count else 0
    return stamp[1] if version.size == len(header) + len("\nend_header\n") + rows else ""


def _write(
    view: View,
    job: str | None,
    on_disk: bool,
    opacity_above_one: bool,
    monitor: Monitor,
    file: BinaryIO,
) -> None:
    layout = _layout(view, opacity_above_one)
    header, width = _header(view, layout, job), sum(len(columns.names) for columns in layout)
    names = [columns.field for columns in layout if columns.field]
    watch = view.info.version >= 3 and "opacities" in view.fields and not opacity_above_one
    turn = threading.Lock()

    def rows_of(block: Block) -> tuple[int, list[bytes]]:
        """A disk takes each slab at once, while it is in the cache. Others get them in order."""
        if watch and block.values("opacities").max() > 1:
            raise _OpacityAboveOneError(view.name)
        if not on_disk:
            return len(block.rows), [slab.tobytes() for _, slab in _slabs(block, layout, width)]
        for start, slab in _slabs(block, layout, width):
            with turn:
                file.seek(len(header) + 4 * width * start)
                file.write(slab.data)
        return len(block.rows), []

    size = min(STEP, _BLOCK_BYTES // (4 * width))
    units = by_row(view, [*names, "opacities"] if watch else names, size)
    file.write(header)
    with closing(bulk.stream(units, rows_of)) as blocks:
        for count, slabs in blocks:
            for data in slabs:
                file.write(data)
            monitor.advance(count / len(view))


def _slabs(block: Block, layout: list[_Columns], width: int) -> Iterator[tuple[int, Array]]:
    """A block's rows, a few at a time in the same memory, and where they start in the scene."""
    count = len(block.rows)
    slab = scratch("ply", (min(count, _SLAB_BYTES // (4 * width)), width), "<f4")
    narrow, harmonics, rest = [], None, slab
    for field, names, dtype, shape in layout:
        out, rest = rest[:, : len(names)].view(dtype), rest[:, len(names) :]
        if field is None:
            _as_items(out)[...] = _as_items(np.zeros((1, len(names)), dtype))
        elif field == SHN_PLANAR:
            harmonics = out.reshape(len(out), *shape, copy=False)
        else:
            values = block.values(field).reshape(count, -1)[:, : len(names)]
            narrow.append((_as_items(out), _as_items(values)))
    for start in range(0, count, len(slab)):
        length = min(len(slab), count - start)
        if harmonics is not None:
            rows = block.rows[start : start + length]
            block._replace(rows=rows).fill(SHN_PLANAR, harmonics[:length])
        for out, values in narrow:
            out[:length] = values[start : start + length]
        yield block.start + start, slab[:length]


def _as_items(rows: Array) -> Array:
    """Contiguous rows as one item each. To copy them, NumPy would run a short loop for each."""
    flat = rows.reshape(len(rows), -1, copy=False)
    return flat.view(f"V{flat[0].nbytes}")


def _layout(view: View, opacity_above_one: bool) -> list[_Columns]:
    def numbered(field: str, prefix: str, *shape: int) -> _Columns:
        names = [f"{prefix}_{index}" for index in range(math.prod(shape))]
        return _Columns(field, names, shape=shape)

    scales = numbered("log_scales", "scale", 3)
    if view.info.model == "2dgs":
        scales.names.pop()
    logits = [_Columns("opacity_logits", ["opacity"])]
    standard = {
        "means": [
            _Columns("means", ["x", "y", "z"], shape=(3,)),
            _Columns(None, ["nx", "ny", "nz"]),
        ],
        "sh0": [numbered("sh0", "f_dc", 3)],
        "shN": [
            numbered(SHN_PLANAR, "f_rest", *known_field("shN", view.info.sh_bands).shape[::-1])
        ],
        "opacities": logits,
        "opacity_logits": [] if "opacities" in view.fields else logits,
        "log_scales": [scales],
        "quats": [numbered("quats", "rot", 4)],
    }
    layout = [columns for name in standard if name in view.fields for columns in standard[name]]
    if opacity_above_one and "opacities" in view.fields:
        layout.append(_Columns("opacities", ["opacity_linear"]))
    others = [view.field(name) for name in view.fields if name not in standard]
    return layout + [_Columns(one.name, one.columns, one.dtype, one.shape) for one in others]


def _header(view: View, layout: list[_Columns], job: str | None) -> bytes:
    lines = ["ply", "format binary_little_endian 1.0"]
    if job is not None:
        lines.append(_JOB.format(job))
    if view.info.model in _RENDER_MODES:
        lines.append(f"comment SplatRenderMode: {_RENDER_MODES[view.info.model]}")
    lines += [f"comment {_harmless(comment)}" for comment in view.info.comments]
    lines.append(f"element vertex {len(view)}")
    for columns in layout:
        kind = "uint" if columns.dtype == "uint32" else "float"
        lines += [f"property {kind} {name}" for name in columns.names]
    return "\n".join([*lines, "end_header", ""]).encode("ascii", "backslashreplace")


def _harmless(comment: str) -> str:
    """One line, with the words escaped that readers search a whole header for."""
    return re.sub(
        r"(?i)e(?=nd_header|lement\s+vertex)|s(?=platRenderMode)",
        lambda letter: f"\\x{ord(letter[0]):02x}",
        printable(comment),
    )
