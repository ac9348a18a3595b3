"""PLY, in the column order of the original 3DGS trainer."""

from __future__ import annotations

import math
import re
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from typing import BinaryIO, NamedTuple

import numpy as np

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.view import View
from sogstream.destinations.files import OutputFile
from sogstream.errors import SogError
from sogstream.format.fields import SHN_PLANAR, known_field
from sogstream.format.tables import Array
from sogstream.sources.files import Place
from sogstream.text import printable

_RENDER_MODES = {"antialiased": "mip", "2dgs": "2dgs"}
_JOB = "comment sogstream job {}"
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**22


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
    with suppress(_OpacityAboveOneError):
        output.write(
            partial(_write, view, view.opacity_above_one, job, monitor), overwrite=overwrite
        )
        return
    output.write(
        partial(_write, view, True, job, monitor.within(monitor.left)), overwrite=overwrite
    )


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
    view: View, opacity_above_one: bool, job: str | None, monitor: Monitor, file: BinaryIO
) -> None:
    layout = _layout(view, opacity_above_one)
    width = sum(len(columns.names) for columns in layout)
    names = [columns.field for columns in layout if columns.field]
    watch = view.info.version >= 3 and "opacities" in view.fields and not opacity_above_one

    def rows_of(block: bulk.Block) -> Array:
        if watch and block.values("opacities").max() > 1:
            raise _OpacityAboveOneError(view.name)
        return _rows(block, layout, width)

    size = min(_BLOCK_ROWS, _BLOCK_BYTES // (4 * width))
    units = bulk.by_row(view, [*names, "opacities"] if watch else names, size)
    file.write(_header(view, layout, job))
    with closing(bulk.stream(units, rows_of, monitor)) as blocks:
        for rows in blocks:
            file.write(rows.data.cast("B"))
            monitor.advance(len(rows) / len(view))


def _rows(block: bulk.Block, layout: list[_Columns], width: int) -> Array:
    """Harmonics go straight into the rows. The narrow fields on either side are made column by
    column and then transposed together, which is twice as fast as writing each with a stride."""
    rows, first = np.empty((len(block.rows), width), "<f4"), 0
    for wide, neighbours in groupby(layout, lambda columns: columns.field == SHN_PLANAR):
        run = list(neighbours)
        target = rows[:, first : first + sum(len(columns.names) for columns in run)]
        first += target.shape[1]
        # Padded, because rows of a power of two in length would share their places in the cache.
        made = target if wide else np.empty((target.shape[1], len(rows) + 16), "<f4").T[:-16]
        _fill(block, run, made)
        if not wide:
            target[...] = made
    return rows


def _fill(block: bulk.Block, run: list[_Columns], rows: Array) -> None:
    for field, names, dtype, shape in run:
        out, rows = rows[:, : len(names)].view(dtype), rows[:, len(names) :]
        if field is None:
            out[...] = 0
        elif len(names) < math.prod(shape):
            out[...] = block.values(field)[:, : len(names)]
        else:
            block.fill(field, out.reshape(len(out), *shape, copy=False))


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
