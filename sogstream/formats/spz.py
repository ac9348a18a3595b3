"""Niantic's SPZ. Versions 1 to 3 are one gzip stream; 4 has a zstd stream for each array."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate

import numpy as np
from imagecodecs import ZstdError, zstd_decode

from sogstream.errors import FormatError
from sogstream.formats.flat.contents import ByteRange, Contents, plain_head, truncated
from sogstream.formats.flat.parts import FlatFile, Recipe, Records
from sogstream.formats.flat.reading import open_flat, validate_flat
from sogstream.formats.flat.unpacking import (
    BYTE_TO_OPACITY,
    FRACTIONS,
    Columns,
    look_up,
    smallest_three,
)
from sogstream.formats.table import SceneFile
from sogstream.limits import Limits
from sogstream.model.arrays import Array, scratch
from sogstream.model.fields import COEFFICIENTS, MOST_BANDS
from sogstream.model.places import Place
from sogstream.ops.harmonics import turning_matrix
from sogstream.spelling import option
from sogstream.text import brief

MAGIC, HEADER = b"NGSP", struct.Struct("<4sIIBBBB")
LONG_HEADER_BYTES = 32  # of version 4
ANTIALIASED, _HAS_EXTENSIONS, _HAS_TREE = 1, 2, 0x80
_FRAME_EXTENSION = 0xADBE0003

# Where x, y and z point, by a frame's number, and each such direction in a PLY file's frame.
_FRAMES = [x + y + z for z in "BF" for y in "DU" for x in "LR"]
_FRAMES += [x + y + z for y in "FB" for z in "DU" for x in "LR"]
_DIRECTIONS = dict(zip("RDFLUB", np.vstack([np.eye(3), -np.eye(3)]), strict=True))

_SH0 = ((FRACTIONS - 0.5) / 0.15).astype(np.float32)
_LOG_SCALES = np.arange(256, dtype=np.float32) / 16 - 10
_COMPONENTS = np.outer((1, -1), np.arange(512) / 511 / np.sqrt(2)).ravel()  # by sign and size


def recognises(file: SceneFile) -> bool:
    return plain_head(file).startswith(MAGIC)


def describe(contents: Contents, limits: Limits) -> FlatFile:
    name, head = contents.name, contents.head
    if len(head) < HEADER.size:
        raise truncated(name, len(head), HEADER.size)
    _, version, count, bands, fraction_bits, flags, streams = HEADER.unpack_from(head)
    if not 1 <= version <= 4:
        raise FormatError(f"{name}: the SPZ version is {version}; expected 1 to 4")
    if bands > MOST_BANDS:
        raise FormatError(f"{name} states {bands} bands of harmonics; expected 0 to {MOST_BANDS}")
    if flags & _HAS_TREE:
        raise FormatError(
            f"{name} holds Spark's level-of-detail tree, whose merged splats lie over the scene's "
            "own; use the file that the tree was built from"
        )
    limits.check("splats", count, name, "splats")

    three = Columns.run("u1", 0, 3)
    means = Columns.run("<f2", 0, 3) if version == 1 else partial(_fixed_point, fraction_bits)
    # In the file's order: each field's bytes for a splat, its arithmetic and its shape.
    layout: dict[str, tuple[int, Callable[..., None], tuple[int, ...]]] = {
        "means": (6 if version == 1 else 9, means, (3,)),
        "opacities": (1, partial(look_up, BYTE_TO_OPACITY, Columns.run("u1", 0, 1)), ()),
        "sh0": (3, partial(look_up, _SH0, three), (3,)),
        "log_scales": (3, partial(look_up, _LOG_SCALES, three), (3,)),
        "quats": (3, _first_three, (4,)) if version < 3 else (4, _smallest_three, (4,)),
    }
    if bands:
        layout["shN"] = 3 * COEFFICIENTS[bands], _harmonics, (COEFFICIENTS[bands], 3)
    widths = [width for width, _, _ in layout.values()]
    if version < 4:
        *offsets, end = accumulate((count * width for width in widths), initial=HEADER.size)
        contents = contents.measured(end, limits)
        contents.check_size(end)
        if not flags & _HAS_EXTENSIONS:
            _check_no_splats_follow(contents, end, count, sum(widths))
        arrays, extensions = list(map(Records, offsets, widths)), range(end, contents.size)
    elif streams != len(widths):
        raise FormatError(f"{name} states {streams} streams; expected {len(widths)}")
    else:
        contents = contents.measured(None, limits)
        arrays, extensions = _streams(contents, count, widths, limits)
    recipes = {
        field: Recipe(unpack, (array,), shape)
        for (field, (_, unpack, shape)), array in zip(layout.items(), arrays, strict=True)
    }
    payloads = _extensions(contents, extensions, limits) if flags & _HAS_EXTENSIONS else {}
    frame = _stated_frame(payloads.pop(_FRAME_EXTENSION, b""), name)
    if frame not in (None, "RDF"):
        recipes = _turned(recipes, np.transpose([_DIRECTIONS[axis] for axis in frame]), bands)
    note = (
        f"it states the frame {frame}, and is read in a PLY file's, RDF"
        if frame
        else "it states no frame, and is read as it is stored; if it is upside down beside a PLY "
        "file, convert it with " + option("rotate", (180, 0, 0))
    )
    model = "antialiased" if flags & ANTIALIASED else "default"
    kinds = [f"0x{kind:08X}" for kind in payloads]
    skipped = [f"the extensions {brief(kinds)} are skipped, and no result has them"] * bool(kinds)
    return FlatFile(
        "spz",
        contents,
        count,
        recipes,
        model=model,
        place=Place(frame and "-y"),
        notes=[note, *skipped],
    )


def _check_no_splats_follow(contents: Contents, end: int, count: int, width: int) -> None:
    """The arrays lie end to end, so a header that states too few splats or bands shifts them."""
    more = contents.size - end
    if more and (more % width == 0 or (count and more % (3 * count) == 0)):
        raise FormatError(
            f"{contents.name} has {contents.size:,} bytes, but its header accounts for {end:,}; "
            "probably it states too few splats or bands, so export it again"
        )


def _streams(
    contents: Contents, count: int, widths: list[int], limits: Limits
) -> tuple[list[Records], range]:
    """Return the arrays of version 4, and where its extensions are."""
    contents.check_size(LONG_HEADER_BYTES)
    table = int.from_bytes(contents.read(16, 20), "little")
    if table < LONG_HEADER_BYTES:
        raise FormatError(f"{contents.name}: the table of streams is at {table}, inside the header")
    contents.check_size(start := table + 16 * len(widths))
    entries = contents.read(table, start)
    arrays: list[Records] = []
    for width, (packed, plain) in zip(widths, struct.iter_unpack("<QQ", entries), strict=True):
        if plain != count * width:
            raise FormatError(
                f"{contents.name}: stream {len(arrays)} states {plain:,} bytes, but "
                f"{count:,} splats need {count * width:,}"
            )
        contents.check_size(start + packed)
        span, inflate = range(start, start + packed), partial(_inflated, contents.name, plain)
        buffer = ByteRange(contents, span, convert=inflate, nbytes=plain, label=str(len(arrays)))
        arrays.append(Records(0, width, buffer=buffer))
        start += packed
    contents.check_inflation(count * sum(widths), limits)
    return arrays, range(LONG_HEADER_BYTES, table)


def _inflated(name: str, size: int, stream: Array) -> Array:
    out = np.empty(size, np.uint8)
    try:
        found = len(zstd_decode(stream, out=out))  # type: ignore[arg-type, unused-ignore]
    except ZstdError as error:
        raise FormatError(f"{name} is damaged: a zstd stream does not inflate ({error})") from None
    if found != size:
        raise FormatError(f"{name} is damaged: a zstd stream has {found:,} of {size:,} bytes")
    return out


def _extensions(contents: Contents, extensions: range, limits: Limits) -> dict[int, bytes]:
    """Return the payload of each type of extension."""
    limits.check("meta_bytes", len(extensions), contents.name, "bytes of extensions")
    data, payloads = memoryview(contents.read(extensions.start, extensions.stop)), {}
    while data:
        kind, length = (int.from_bytes(data[at : at + 4], "little") for at in (0, 4))
        if len(data) < 8 + length:
            raise truncated(contents.name, len(data), 8 + length, "bytes left for an extension")
        payloads[kind], data = bytes(data[8 : 8 + length]), data[8 + length :]
    return payloads


def _stated_frame(payload: bytes, name: str) -> str | None:
    if (frame := int.from_bytes(payload[:4], "little")) > len(_FRAMES):
        raise FormatError(f"{name} states the frame {frame}; expected 1 to {len(_FRAMES)}")
    return _FRAMES[frame - 1] if frame else None


def _turned(recipes: Mapping[str, Recipe], axes: Array, bands: int) -> dict[str, Recipe]:
    """Swap and flip the axes of the scene, and those of each splat alike, which a mirror allows."""
    quats = np.eye(4)
    quats[1:, 1:] = axes * round(np.linalg.det(axes))
    matrices = {"means": axes, "log_scales": abs(axes), "quats": quats}
    if bands:
        matrices["shN"] = np.kron(turning_matrix(axes, bands), np.eye(3))
    turned = dict(recipes)
    for name, matrix in matrices.items():
        # Each value is a sum of at most three others, and mostly one.
        places = np.argsort(-abs(matrix))[:, : np.count_nonzero(matrix, axis=1).max()]
        weights = np.take_along_axis(matrix, places, axis=1).astype(np.float32)
        unpack = partial(_combine, recipes[name].unpack, places.T, weights.T)
        turned[name] = recipes[name]._replace(unpack=unpack)
    return turned


def _combine(
    unpack: Callable[..., object], places: Array, weights: Array, out: Array, records: Array
) -> None:
    unpack(out, records)
    flat = out.reshape(len(out), -1)
    flat[...] = sum(flat.take(a, axis=1) * b for a, b in zip(places, weights, strict=True))


def _fixed_point(fraction_bits: int, out: Array, records: Array) -> None:
    """Read each 24-bit number as the top of a word that starts a byte early, to keep its sign."""
    padded = scratch("padded", (records.size + 1,), np.uint8)
    padded[1:] = records.reshape(-1)
    words = np.ndarray(out.size, "<i4", padded, strides=3) >> 8
    np.multiply(words, np.float32(2.0**-fraction_bits), out=out.reshape(-1), dtype=np.float32)


def _first_three(out: Array, records: Array) -> None:
    x, y, z = xyz = records.T.astype(np.float64, order="C") / 127.5 - 1
    out[:, 0] = np.sqrt(np.maximum(0, 1 - (x * x + y * y + z * z)))
    for axis, values in enumerate(xyz, 1):
        out[:, axis] = values


def _smallest_three(out: Array, records: Array) -> None:
    smallest_three(_COMPONENTS, (1, 2, 3, 0), out, records.view("<u4")[:, 0])


def _harmonics(out: Array, records: Array) -> None:
    np.multiply((records ^ 128).view(np.int8), np.float32(1 / 128), out=out.reshape(records.shape))


open_view, validate = partial(open_flat, describe), partial(validate_flat, describe)
