"""Writing SPZ 3 and 4.

The scene is read once. Its centres wait as floats until their bounds have chosen the fixed point.
"""

from __future__ import annotations

import math
import struct
from functools import partial

import numpy as np
from imagecodecs import gzip_encode, zstd_encode

from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share, unreported
from sogstream.errors import OptionError
from sogstream.formats.flat.packing import as_bytes, packed_blocks, three_smallest
from sogstream.formats.spz import ANTIALIASED, HEADER, LONG_HEADER_BYTES, MAGIC
from sogstream.formats.table import Request
from sogstream.formats.viewers import fitted, note_clamped_sizes
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import STEP, Array
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.view import View
from sogstream.ops.smear import Regions, refuse_smear, sample_rows
from sogstream.spelling import option

_MOST_SPLATS = 2**31 - 1  # Niantic's reader takes the count as signed
_MOST_FIXED, _USUAL_BITS, _MOST_BITS = 2**23 - 1, 12, 24
_FINE = 0.15  # a smear below which more fraction bits would only make the file larger
_HARMONIC_STEPS = np.repeat(np.array([8, 16], "f4"), [9, 36])  # 5 bits in the first band, then 4
_GZIP_LEVEL = 2  # libdeflate's; level 6 takes twice as long to save 4%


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


def spz_bytes(view: View) -> bytes:
    """A scene that has been `fitted`, as SPZ 3, whether or not that smears it."""
    return b"".join(_encoded(view, 3, True, unreported))


def _encoded(view: View, version: int, allow_smear: bool, progress: Progress) -> list[bytes]:
    count, bands = len(view), view.info.sh_bands
    widths = [width for width in (9, 1, 3, 3, 4, 3 * COEFFICIENTS[bands]) if width]
    plain = bytearray(HEADER.size + count * sum(widths))
    sections = np.split(
        np.frombuffer(plain, np.uint8, offset=HEADER.size), count * np.cumsum(widths[:-1])
    )
    centres, *others = (section.reshape(count, -1) for section in sections)
    means = np.empty((count, 3), np.float32)
    for rows, (own_means, *packed) in packed_blocks(view, _pack, share(progress, 0, 0.6)):
        means[rows] = own_means
        for array, values in zip(others, packed, strict=True):
            array[rows] = values.view(np.uint8).reshape(len(own_means), -1)
    sample = sample_rows(count)
    log_scales = others[2][sample] / 16 - 10
    note_clamped_sizes(log_scales, "SPZ", 255 / 16 - 10)
    bits = _fraction_bits(means, Regions.of(means[sample], log_scales), view.name, allow_smear)
    for start in range(0, count, STEP):
        words = np.rint(means[start : start + STEP] * 2.0**bits).astype("<i4")
        low_bytes = np.ndarray(words.shape, "V3", words, strides=words.strides)
        centres[start : start + STEP].view("V3")[:] = low_bytes
    flags = ANTIALIASED * (view.info.model == "antialiased")
    header = partial(HEADER.pack, MAGIC, version, count, bands, bits, flags)
    if version == 3:
        plain[: HEADER.size] = header(0)
        return [bytes(gzip_encode(plain, _GZIP_LEVEL))]
    job = Job(view, here=True)
    streams = job.run([job.add("zstd", partial(_zstd, section)) for section in sections])
    sizes = zip(streams, sections, strict=True)
    table = (struct.pack("<QQ", len(stream), len(section)) for stream, section in sizes)
    return [header(len(streams)), struct.pack("<I12x", LONG_HEADER_BYTES), *table, *streams]


def _pack(values: dict[str, Array]) -> list[Array]:
    """The centres as floats, and then the file's other arrays."""
    arrays = [
        values["means"],
        as_bytes(values["opacities"], 255),
        as_bytes(values["sh0"], 0.15 * 255, 128),
        as_bytes(values["log_scales"], 16, 160.5),
        three_smallest(values["quats"].take([1, 2, 3, 0], axis=1), _sign_and_size),
    ]
    if "shN" in values:
        harmonics = values["shN"].reshape(len(arrays[0]), -1)
        steps = _HARMONIC_STEPS[: harmonics.shape[1]]
        harmonics *= 128 / steps
        arrays.append(as_bytes(np.rint(harmonics, out=harmonics), steps, 128))
    return arrays


def _zstd(section: Array) -> bytes:
    return bytes(zstd_encode(section.tobytes(), 9))


def _sign_and_size(components: Array) -> Array:
    return np.asarray(np.rint(abs(components) * (511 * math.sqrt(2))) + 512 * (components < 0))


def _fraction_bits(means: Array, regions: Regions, name: str, allow_smear: bool) -> int:
    """The usual number, but more for fine splats, and never so many that a centre would wrap."""
    reach = float(max(means.max(), -means.min()))
    fitting = [bits for bits in range(_MOST_BITS + 1) if reach * 2**bits <= _MOST_FIXED]
    if not fitting:
        raise OptionError(
            f"{name}: a centre is {reach:.3g} from zero, and SPZ reaches only {_MOST_FIXED:,}; "
            "recentre the scene with " + option("recentre", call="recentre()") + ", or crop it"
        )
    sizes = regions.sizes
    smears = 0.5 / sizes  # with no fraction bits; the error over three axes is half a step
    wanted = math.ceil(math.log2(smears.max() / _FINE)) if len(sizes) else _MOST_BITS
    bits = min(max(wanted, _USUAL_BITS), fitting[-1])
    if not allow_smear:
        cause = "its 24 bits must reach from zero to the furthest splat"
        refuse_smear(smears / 2**bits, sizes, name, "SPZ's fixed point", cause)
    return bits
