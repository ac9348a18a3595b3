"""PlayCanvas's compressed PLY: four words a splat, within ranges that every 256 splats share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.flat.parts import Recipe, Records
from sogstream.formats.flat.unpacking import (
    BYTE_TO_OPACITY,
    BYTE_TO_SH0,
    Columns,
    bits,
    smallest_three,
)
from sogstream.formats.ply.header import Element
from sogstream.formats.ply.trainer import harmonics_columns
from sogstream.model.arrays import Array, scratch
from sogstream.model.derived import SH0_TO_COLOUR

CHUNK_SPLATS = 256
ELEMENTS = ("chunk", "vertex", "sh")
POSITION_BITS, COLOUR_BITS = ((21, 11), (11, 10), (0, 11)), ((24, 8), (16, 8), (8, 8))
_COMPONENTS = (np.arange(1024) / 1023 - 0.5) * np.sqrt(2)


def is_compressed(vertex: Element) -> bool:
    return "packed_position" in vertex.properties


def compressed_recipes(
    elements: Mapping[str, Element], arrays: Mapping[str, Records], name: str
) -> tuple[dict[str, Recipe], Recipe]:
    """Return the recipes of the fields, and that of the box around each splat's chunk."""
    count = elements["vertex"].count
    _check_count(elements, "chunk", -(-count // CHUNK_SPLATS), name)
    splats, chunks = (arrays["vertex"],), (arrays["chunk"]._replace(splats_each=CHUNK_SPLATS),)

    def word(label: str) -> Columns:
        return _columns(elements["vertex"], [f"packed_{label}"], "uint32", name)

    def ranges(*labels: str) -> Columns:
        names = [f"{end}_{label}" for end in ("min", "max") for label in labels]
        return _columns(elements["chunk"], names, "float32", name)

    def ranged(packed: Columns, ends: Columns, fields: Sequence[tuple[int, int]]) -> Recipe:
        return Recipe(partial(_ranged, packed, ends, fields), splats + chunks, (3,))

    box, sizes, colour = ranges(*"xyz"), ranges("scale_x", "scale_y", "scale_z"), word("color")
    recipes = {
        "means": ranged(word("position"), box, POSITION_BITS),
        "quats": Recipe(partial(_quats, word("rotation")), splats, (4,)),
        "log_scales": ranged(word("scale"), sizes, POSITION_BITS),
        "opacities": Recipe(partial(_bytes, colour, BYTE_TO_OPACITY, (0,)), splats),
        "sh0": Recipe(partial(_bytes, colour, BYTE_TO_SH0, (24, 16, 8)), splats, (3,)),
    }
    if "min_r" in elements["chunk"].properties:
        recipes["sh0"] = ranged(colour, ranges(*"rgb"), COLOUR_BITS)
    if "sh" in elements and (names := harmonics_columns(elements["sh"].properties, name)).size:
        _check_count(elements, "sh", count, name)
        columns = _columns(elements["sh"], names.T.ravel().tolist(), "uint8", name)
        by_coefficient, by_channel = (partial(_harmonics, columns, planes) for planes in (3, 1))
        recipes["shN"] = Recipe(by_coefficient, (arrays["sh"],), names.shape, "float32", by_channel)
    return recipes, Recipe(partial(_box, box), chunks, (2, 3))


def _check_count(elements: Mapping[str, Element], label: str, expected: int, name: str) -> None:
    if label not in elements:
        raise FormatError(f"{name} is a compressed PLY file without the element {label}")
    if elements[label].count != expected:
        raise FormatError(
            f"{name}: the element {label} has {elements[label].count:,} rows, but "
            f"{elements['vertex'].count:,} splats need {expected:,}"
        )


def _columns(element: Element, labels: list[str], dtype: str, name: str) -> Columns:
    for label in labels:
        if label not in element.properties or element.properties[label].newbyteorder("=") != dtype:
            raise FormatError(
                f"{name} is a compressed PLY file, so its element {element.name} needs "
                f"the property {label}, as {dtype}"
            )
    return Columns.named(element.dtype, labels)


def _words(packed: Columns, records: Array) -> Array:
    packed(words := scratch("words", (len(records),), np.uint32), records)
    return words


def _ranged(
    packed: Columns,
    ends: Columns,
    fields: Sequence[tuple[int, int]],
    out: Array,
    splats: Array,
    chunks: Array,
    lengths: Array,
) -> None:
    """Worked in float64, so that no value leaves its range or loses digits near zero."""
    words, corners = _words(packed, splats), ends.stored(chunks).T.astype(np.float64)
    for axis, (shift, width) in enumerate(fields):
        t = bits(words, shift, width) / (2**width - 1)
        values = corners[3 + axis].repeat(lengths)
        values *= t
        values += np.multiply(corners[axis].repeat(lengths), np.subtract(1, t, out=t), out=t)
        if np.isinf(corners[axis]).any():  # a flat splat's end, which times zero would give NaN
            for code, end in (0, corners[axis]), (2**width - 1, corners[3 + axis]):
                np.copyto(values, end.repeat(lengths), where=bits(words, shift, width) == code)
        if fields == COLOUR_BITS:
            values -= 0.5
            values *= 1 / SH0_TO_COLOUR
        out[:, axis] = values


def _box(ends: Columns, out: Array, chunks: Array, lengths: Array) -> None:
    ends(out, chunks.repeat(lengths, axis=0))


def _bytes(packed: Columns, table: Array, shifts: Sequence[int], out: Array, splats: Array) -> None:
    words = _words(packed, splats)
    for column, shift in zip(out.reshape(len(out), -1).T, shifts, strict=True):
        column[...] = table.take(bits(words, shift, 8))


def _quats(packed: Columns, out: Array, splats: Array) -> None:
    smallest_three(_COMPONENTS, (0, 1, 2, 3), out, _words(packed, splats))


def _harmonics(by_channel: Columns, planes: int, out: Array, records: Array) -> None:
    """Interleave so many planes: 3 for values by coefficient, and 1 to leave them by channel.

    A byte stands for the middle of its 256th of -4 to 4, but 0 and 255 for the very ends.
    """
    stored = by_channel.stored(records)
    codes = stored.view(f"V{stored.shape[1] // planes}").T.ravel().view(np.uint8)
    values = out.reshape(-1, planes)
    for column, plane in zip(values.T, codes.reshape(planes, -1), strict=True):
        column[...] = plane
    values *= 1 / 32
    values += 1 / 64 - 4
    if codes.min() == 0 or codes.max() == 255:
        ends = np.flatnonzero(codes + 1 < 2)
        values.T[np.divmod(ends, len(values))] = np.where(codes[ends], 4, -4)
