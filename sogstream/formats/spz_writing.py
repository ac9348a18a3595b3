"""Writing SPZ 3 and 4.

The scene is read once. Its centres wait as floats until their bounds have chosen the fixed point.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from imagecodecs import deflate_crc32, deflate_encode, zstd_encode

from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.errors import OptionError
from sogstream.formats.flat.packing import as_bytes, packed_blocks, three_smallest
from sogstream.formats.spz import ANTIALIASED, HEADER, LONG_HEADER_BYTES, MAGIC
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import STEP, Array
from sogstream.model.view import View
from sogstream.ops.smear import Regions, refuse_smear, sample_rows
from sogstream.spelling import option

_MOST_SPLATS = 2**31 - 1  # Niantic's reader takes the count as signed
_MOST_FIXED, _USUAL_BITS, _MOST_BITS = 2**23 - 1, 12, 24
_FINE = 0.15  # a smear below which more fraction bits would only make the file larger
_HARMONIC_STEPS = np.repeat(np.array([8, 16], "f4"), [9, 36])  # 5 bits in the first band, then 4
_GZIP_HEADER, _LAST_DEFLATE_BLOCK, _CRC_MASK = b"\x1f\x8b\x08\0\0\0\0\0\0\xff", b"\3\0", 2**32 - 1


class _Segment(NamedTuple):
    """Some rows of an array. In version 3 they are deflated, and such segments can be joined."""

    data: bytes
    size: int  # before deflating
    crc: int = 0


def write(
    view: View, target: Location, request: Request, spz_version: int = 3, allow_smear: bool = False
) -> None:
    if len(view) > _MOST_SPLATS:
        raise OptionError(
            f"{view.name}: {len(view):,} splats are more than the {_MOST_SPLATS:,} that SPZ holds; "
            "crop it, or write it streamed (to lod-meta.json)"
        )
    view = fitted(view, "SPZ", keeps_model=view.info.model == "antialiased")
    encode = partial(_encoded, view, spz_version, allow_smear, request.progress)
    overwrite, origins = request.overwrite, view.origins
    write_file(target, lambda file: file.writelines(encode()), overwrite=overwrite, origins=origins)


def spz_bytes(view: View, *, allow_smear: bool = False) -> bytes:
    """A scene that has been `fitted`, as SPZ 3."""
    return b"".join(_encoded(view, 3, allow_smear, lambda _: None))


def _encoded(view: View, version: int, allow_smear: bool, progress: Progress) -> list[bytes]:
    count, blocks = len(view), []
    means, scales = np.empty((count, 3), np.float32), np.empty((count, 3), np.uint8)
    for rows, packed in packed_blocks(view, partial(_pack, version), share(progress, 0, 0.9)):
        means[rows], scales[rows], segments = packed
        blocks.append(segments)
    bits = _fraction_bits(means, scales, view.name, allow_smear)
    job = Job(view, here=True)
    slabs = (means[start : start + STEP] for start in range(0, count, STEP))
    centres = job.run([job.add("spz", partial(_centres, version, bits, slab)) for slab in slabs])
    arrays = [centres, *zip(*blocks, strict=True)]
    flags = ANTIALIASED * (view.info.model == "antialiased")
    header = partial(HEADER.pack, MAGIC, version, count, view.info.sh_bands, bits, flags)
    if version == 3:
        return _gzip_member([_segment(3, header(0)), *(part for array in arrays for part in array)])
    job = Job(view, here=True)
    streams = job.run([job.add("zstd", partial(_zstd_stream, array)) for array in arrays])
    table = (
        struct.pack("<QQ", len(stream), sum(segment.size for segment in array))
        for stream, array in zip(streams, arrays, strict=True)
    )
    return [header(len(streams)), struct.pack("<I12x", LONG_HEADER_BYTES), *table, *streams]


def _pack(version: int, values: dict[str, Array]) -> tuple[Array, Array, list[_Segment]]:
    """The centres, the scales' bytes, and a segment of each array after the centres'."""
    arrays = [
        as_bytes(values["opacities"], 255),
        as_bytes(values["sh0"], 0.15 * 255, 128),
        scales := as_bytes(values["log_scales"], 16, 160.5),
        three_smallest(values["quats"].take([1, 2, 3, 0], axis=1), _sign_and_size),
    ]
    if "shN" in values:
        harmonics = values["shN"].reshape(len(scales), -1)
        steps = _HARMONIC_STEPS[: harmonics.shape[1]]
        harmonics *= 128 / steps
        arrays.append(as_bytes(np.rint(harmonics, out=harmonics), steps, 128))
    return values["means"], scales, [_segment(version, array.tobytes()) for array in arrays]


def _sign_and_size(components: Array) -> Array:
    return np.asarray(np.rint(abs(components) * (511 * math.sqrt(2))) + 512 * (components < 0))


def _fraction_bits(means: Array, scales: Array, name: str, allow_smear: bool) -> int:
    """The usual number, but more for fine splats, and never so many that a centre would wrap."""
    reach = float(max(means.max(), -means.min()))
    fitting = [bits for bits in range(_MOST_BITS + 1) if reach * 2**bits <= _MOST_FIXED]
    if not fitting:
        raise OptionError(
            f"{name}: a centre is {reach:.3g} from zero, and SPZ reaches only {_MOST_FIXED:,}; "
            "recentre the scene with " + option("recentre", call="recentre()") + ", or crop it"
        )
    sample = sample_rows(len(means))
    sizes = Regions.of(means[sample], scales[sample] / 16 - 10).sizes
    smears = 0.5 / sizes  # with no fraction bits; the error over three axes is half a step
    wanted = math.ceil(math.log2(smears.max() / _FINE)) if len(sizes) else _MOST_BITS
    bits = min(max(wanted, _USUAL_BITS), fitting[-1])
    if not allow_smear:
        cause = "its 24 bits must reach from zero to the furthest splat"
        refuse_smear(smears / 2**bits, sizes, name, "SPZ's fixed point", cause)
    return bits


def _centres(version: int, bits: int, means: Array) -> _Segment:
    words = np.rint(means * 2.0**bits).astype("<i4")
    return _segment(version, np.ndarray(words.size, "V3", words, strides=4).tobytes())


def _segment(version: int, plain: bytes) -> _Segment:
    """Most arrays repeat only in runs, and zlib is five times as fast if it seeks nothing else."""
    if version == 4:
        return _Segment(plain, len(plain))
    sample = plain[: max(2**12, len(plain) // 16)]
    has_repeats = len(deflate_encode(sample, 2)) < 0.95 * len(_deflated(sample, zlib.Z_RLE))
    data = _deflated(plain, zlib.Z_DEFAULT_STRATEGY if has_repeats else zlib.Z_RLE)
    return _Segment(data, len(plain), deflate_crc32(plain))


def _deflated(plain: bytes, strategy: int) -> bytes:
    deflater = zlib.compressobj(4, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return deflater.compress(plain) + deflater.flush(zlib.Z_SYNC_FLUSH)


def _gzip_member(segments: list[_Segment]) -> list[bytes]:
    """Viewers read only one member. A CRC is linear, so zeros carry it past the next segment."""
    crc = 0
    for segment in segments:
        crc = deflate_crc32(bytes(segment.size), crc ^ _CRC_MASK) ^ _CRC_MASK ^ segment.crc
    trailer = struct.pack("<II", crc, sum(segment.size for segment in segments) % 2**32)
    return [_GZIP_HEADER, *(segment.data for segment in segments), _LAST_DEFLATE_BLOCK, trailer]


def _zstd_stream(segments: Iterable[_Segment]) -> bytes:
    return bytes(zstd_encode(b"".join(segment.data for segment in segments), 9))
