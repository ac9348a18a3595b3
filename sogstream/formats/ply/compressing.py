"""Writing PlayCanvas's compressed PLY.

Precision follows the extent of each chunk of 256 splats, so the rows are sorted in space. Until
then they wait in a narrow form, with their harmonics as the bytes that are written.
"""

from __future__ import annotations

import math
from functools import partial
from typing import BinaryIO

import numpy as np

from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.formats.flat.packing import as_bytes, packed_blocks, three_smallest
from sogstream.formats.ply.comments import Comments
from sogstream.formats.ply.compressed import CHUNK_SPLATS, COLOUR_BITS, POSITION_BITS
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import STEP, Array
from sogstream.model.derived import SH0_TO_COLOUR
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.statements import with_true_comments
from sogstream.model.view import View
from sogstream.ops.ordering import shell_order
from sogstream.ops.smear import VISIBLE, Regions, refuse_smear, sample_rows

_MOST_LOG_SCALE, _SCALE_STEPS = 20, 1024  # a log scale waits as an int16, with so many steps to 1
_LOOSEST = 1.5  # rows count as sorted if their chunks are at most so much wider than sorted ones
_SMALLEST_SEEN = 0.02  # of a region's width; a sparse fringe has wide chunks, even without strays
_WAITING = np.dtype(
    [("scales", "i2", 3), ("sh0", "f2", 3), ("rotation", "u4"), ("opacity", "u1")], align=True
)
_RANGED = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")


def write(view: View, target: Location, request: Request, allow_smear: bool = False) -> None:
    view = fitted(view, "compressed PLY", keeps_model=True)
    fill = partial(_fill, view, allow_smear, request.progress)
    write_file(target, fill, overwrite=request.overwrite, origins=view.origins)


def _fill(view: View, allow_smear: bool, progress: Progress, file: BinaryIO) -> None:
    count, width = len(view), 3 * COEFFICIENTS[view.info.sh_bands]
    centres, splats = np.empty((3, count), np.float32), np.empty(count, _WAITING)
    harmonics, decoders = np.empty((count, width), np.uint8), view.decoders(view.fields)
    if width:
        by_coefficient = decoders["shN"]
        decoders["shN"] = lambda piece: by_coefficient(piece).transposed()
    for rows, packed in packed_blocks(view, _narrowed, share(progress, 0, 0.7), decoders):
        centres[:, rows], splats[rows], harmonics[rows] = packed
    order = _order(centres, splats, view.name, allow_smear)
    slabs = [order[start : start + STEP] for start in range(0, count, STEP)]
    job = Job(view, here=True)
    keys = [job.add("chunks", partial(_chunks, centres, splats, slab), weight=1) for slab in slabs]
    ranges, words = zip(*job.run(keys, share(progress, 0.7, 1)), strict=True)
    file.writelines([_header(view, width), *ranges, *words])
    file.writelines(harmonics.take(slab, axis=0).tobytes() for slab in slabs)


def _header(view: View, width: int) -> bytes:
    comments = Comments(view.info.model, with_true_comments(view).info.comments)
    ends = (f"{end}_{name}" for names in _RANGED for end in ("min", "max") for name in names)
    lines = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {line}" for line in comments.lines()),
        f"element chunk {-(-len(view) // CHUNK_SPLATS)}",
        *(f"property float {name}" for name in ends),
        f"element vertex {len(view)}",
        *(f"property uint packed_{name}" for name in ("position", "rotation", "scale", "color")),
        *([f"element sh {len(view)}"] if width else []),
        *(f"property uchar f_rest_{index}" for index in range(width)),
    ]
    return "\n".join([*lines, "end_header", ""]).encode("ascii")


def _narrowed(values: dict[str, Array]) -> tuple[Array, Array, Array]:
    splats = np.empty(count := len(values["means"]), _WAITING)
    log_scales = values["log_scales"].clip(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)
    splats["scales"] = np.rint(log_scales * _SCALE_STEPS)
    splats["sh0"] = values["sh0"].clip(-50, 50)  # one wild colour would coarsen its whole chunk
    splats["rotation"] = three_smallest(values["quats"], lambda q: q * (1023 / math.sqrt(2)) + 512)
    splats["opacity"] = as_bytes(values["opacities"], 255)
    harmonics = values.get("shN", np.empty(0)).reshape(count, -1)
    return values["means"].T, splats, as_bytes(harmonics, 32, 128)


def _order(centres: Array, splats: Array, name: str, allow_smear: bool) -> Array:
    """The rows in a spatial order: the present one, if that serves about as well."""
    count = len(splats)
    sample = sample_rows(count)
    log_scales = splats["scales"][sample] / _SCALE_STEPS
    regions = Regions.of(centres[:, sample].T, log_scales, _SMALLEST_SEEN)

    def judged(order: Array) -> tuple[float, Array]:
        """The error of a typical chunk's centres, and the smear of each region."""
        steps = [
            np.ptp(_ends(axis.take(order)), axis=0) / (2**bits - 1)
            for axis, (_, bits) in zip(centres, POSITION_BITS, strict=True)
        ]
        errors, chunks = np.linalg.norm(steps, axis=0) / math.sqrt(12), np.empty(count, np.uint32)
        chunks[order] = np.arange(count, dtype=np.uint32) // CHUNK_SPLATS
        # A few coarse chunks among sharp ones show little, unless they are far too coarse.
        of_regions = (errors[chunks[sample[rows]]] for rows in regions.members)
        typical = [max(np.median(own), own.mean() / 4) for own in of_regions]
        return float(np.median(errors)), typical / regions.sizes

    error, smears = judged(order := shell_order(centres, centres[:, sample]))
    present_error, present_smears = judged(present := np.arange(count))
    if present_error <= _LOOSEST * error and (present_smears <= VISIBLE / 2).all():
        return present
    if not allow_smear:
        cause = "a stray coarsens the centres of the 255 splats in its chunk"
        refuse_smear(smears, regions.sizes, name, "compressed PLY", cause, from_zero=False)
    return order


def _ends(values: Array) -> Array:
    """The least and the greatest of each chunk's values, which lie along the last axis."""
    starts = np.arange(0, values.shape[-1], CHUNK_SPLATS)
    return np.array([end.reduceat(values, starts, -1) for end in (np.minimum, np.maximum)], float)


def _chunks(centres: Array, splats: Array, rows: Array) -> tuple[bytes, bytes]:
    """These rows' part of the element chunk, and of the element vertex."""
    splats, words, ranges = splats.take(rows), np.zeros((4, len(rows)), "<u4"), []
    words[1], words[3] = splats["rotation"], splats["opacity"]
    scales, sh0 = (splats[name].T.astype(np.float32, order="C") for name in ("scales", "sh0"))
    for word, columns, fields in (
        (words[0], centres.take(rows, axis=1), POSITION_BITS),
        (words[2], scales / _SCALE_STEPS, POSITION_BITS),
        (words[3], 0.5 + SH0_TO_COLOUR * sh0, COLOUR_BITS),
    ):
        ranges.append(ends := _ends(columns))
        for values, low, high, (shift, bits) in zip(columns, *ends, fields, strict=True):
            factors = (2**bits - 1) / np.where(high > low, high - low, 1)
            codes = values - low.repeat(CHUNK_SPLATS)[: len(rows)]
            codes *= factors.repeat(CHUNK_SPLATS)[: len(rows)]
            word |= np.rint(codes, out=codes).astype("<u4") << shift
    return np.reshape(ranges, (18, -1)).T.astype("<f4").tobytes(), words.T.tobytes()
