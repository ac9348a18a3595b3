"""Made-up PLY, compressed PLY, SPZ and .splat files, written from the formats' descriptions.

Nothing here comes from sogstream. Each `*_file` gives a file's bytes and the fields that they mean.
"""

import gzip
import struct

import numpy as np
from imagecodecs import zstd_encode

C0 = 0.28209479177387814
COEFFICIENTS = (0, 3, 8, 15, 24)
PLY_TYPES = {
    **{"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"},
    **{"f2": "half", "f4": "float", "f8": "double"},
}


def numbered(prefix, values):
    return {f"{prefix}_{index}": column for index, column in enumerate(values.T)}


def as_float32(fields):
    return {name: np.asarray(values, np.float32) for name, values in fields.items() if values.size}


def assert_close(found, expected):
    """The same fields, within the rounding of float32."""
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 3e-7, 1e-7, err_msg=name, strict=True)


def ply_bytes(elements, comments=(), *, encoding="binary_little_endian", newline="\n"):
    """`elements` has the columns of each element, by name."""
    lines, body = ["ply", f"format {encoding} 1.0", *(f"comment {text}" for text in comments)], []
    for name, columns in elements.items():
        order = ">" if "big" in encoding else "<"
        types = {key: column.dtype.str[1:] for key, column in columns.items()}
        rows = np.rec.fromarrays(columns.values(), [(key, order + types[key]) for key in columns])
        lines.append(f"element {name} {len(rows)}")
        lines += [f"property {PLY_TYPES[types[key]]} {key}" for key in columns]
        if encoding == "ascii":
            body += [(" ".join(map(repr, row)) + newline).encode() for row in rows.tolist()]
        else:
            body.append(rows.tobytes())
    return b"".join([newline.join([*lines, "end_header", ""]).encode(), *body])


def trainer_columns(count, bands=1, seed=0):
    """The columns of the original trainer's `vertex`, and the fields that they mean."""
    random = np.random.default_rng(seed)

    def normal(*shape, mean=0.0, deviation=1.0):
        return random.standard_normal((count, *shape), np.float32) * deviation + mean

    means, normals, sh0, logits = normal(3, deviation=5), normal(3), normal(3), normal(deviation=3)
    log_scales, quats = normal(3, mean=-4), normal(4)
    by_channel = normal(3, COEFFICIENTS[bands], deviation=0.1)
    columns = {
        **dict(zip("xyz", means.T, strict=True)),
        **dict(zip(("nx", "ny", "nz"), normals.T, strict=True)),
        **numbered("f_dc", sh0),
        **numbered("f_rest", by_channel.reshape(count, 3 * COEFFICIENTS[bands])),
        "opacity": logits,
        **numbered("scale", log_scales),
        **numbered("rot", quats),
    }
    fields = {
        "means": means,
        "quats": quats,
        "log_scales": log_scales,
        "opacities": 1 / (1 + np.exp(-logits.astype(float))),
        "sh0": sh0,
        "shN": by_channel.transpose(0, 2, 1),
    }
    return columns, as_float32(fields)


def trainer_file(count, bands=1, seed=0, **options):
    columns, fields = trainer_columns(count, bands, seed)
    return ply_bytes({"vertex": columns}, **options), fields


def bell_bytes(random, shape, deviation, step=1):
    """Bytes around 128, which compress about as well as a real scene's."""
    spread = random.standard_normal(shape, np.float32) * (deviation / step)
    return np.clip(np.rint(spread) * step + 128, 0, 255).astype(np.uint8)


def with_omitted(three, place):
    """Quaternions of three stored components and the place of the fourth."""
    quats, is_omitted = np.empty((len(three), 4)), np.arange(4) == place[:, None]
    quats[~is_omitted] = three.ravel()
    quats[is_omitted] = np.sqrt(np.maximum(0, 1 - (three**2).sum(axis=1)))
    return quats


def compressed_file(count, bands=1, seed=0, *, colour_ranges=True, **options):
    """The chunks lie side by side along x, one in each unit."""
    random, chunks = np.random.default_rng(seed), -(-count // 256)
    chunk, vertex = {}, {}

    def packed(name, *widths):
        codes = np.stack([random.integers(2**width, size=count) for width in widths], axis=1)
        words = np.zeros(count, np.int64)
        for width, column in zip(widths, codes.T, strict=True):
            words = words * 2**width + column
        vertex[f"packed_{name}"] = words.astype(np.uint32)
        return codes / (2 ** np.array(widths) - 1)

    def ranged(t, names, start):
        low = (start + random.uniform(0, 0.4, (chunks, 3))).astype(np.float32)
        high = (start + random.uniform(0.6, 1, (chunks, 3))).astype(np.float32)
        for end, values in ("min", low), ("max", high):
            chunk.update({f"{end}_{name}": values[:, axis] for axis, name in enumerate(names)})
        own = np.arange(count) // 256
        return low[own] * (1 - t) + high[own] * t

    means = ranged(packed("position", 11, 10, 11), "xyz", np.outer(np.arange(chunks), (1, 0, 0)))
    turn = packed("rotation", 2, 10, 10, 10)
    log_scales = ranged(packed("scale", 11, 10, 11), ("scale_x", "scale_y", "scale_z"), -5)
    colour = packed("color", 8, 8, 8, 8)
    rgb = ranged(colour[:, :3], "rgb", 0) if colour_ranges else colour[:, :3]
    codes = bell_bytes(random, (count, 3, COEFFICIENTS[bands]), 6)
    codes[0, 1, :1], codes[-1, 2, -1:] = 0, 255  # real scenes seldom reach the ends
    levels = 8 * (np.r_[0, (np.arange(1, 255) + 0.5) / 256, 1] - 0.5)
    fields = {
        "means": means,
        "quats": with_omitted((turn[:, 1:] - 0.5) * 2**0.5, np.rint(turn[:, 0] * 3)),
        "log_scales": log_scales,
        "opacities": colour[:, 3],
        "sh0": (rgb - 0.5) / C0,
        "shN": levels.astype(np.float32)[codes.transpose(0, 2, 1)],
    }
    sh = {"sh": numbered("f_rest", codes.reshape(count, -1))} if bands else {}
    return ply_bytes({"chunk": chunk, "vertex": vertex, **sh}, **options), as_float32(fields)


def spz_extension(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload


def spz_frame(number):
    return spz_extension(0xADBE0003, struct.pack("<I", number))


def spz_file(count, bands=1, seed=0, *, version=3, bits=12, flags=0, extensions=b"", gzipped=None):
    """The fields are as they are stored, whatever frame the extensions state."""
    random = np.random.default_rng(seed)
    fixed = random.integers(-(2**16), 2**16, (count, 3)).astype("<i4")
    centres, means = fixed.view(np.uint8).reshape(count, 3, 4)[..., :3], fixed / 2**bits
    if version == 1:
        centres = means = means.astype("<f2")
    opacities, colours = bell_bytes(random, count, 80), bell_bytes(random, (count, 3), 30)
    scales = bell_bytes(random, (count, 3), 12) - np.uint8(32)
    if version < 3:
        rotations = bell_bytes(random, (count, 3), 60)
        xyzw = with_omitted(rotations / 127.5 - 1, np.full(count, 3))
    else:
        place, sizes = random.integers(4, size=count), random.integers(512, size=(count, 3))
        negative = random.integers(2, size=(count, 3))
        rotations = (place * 2**30 + (negative * 512 + sizes) @ (2**20, 2**10, 1)).astype("<u4")
        xyzw = with_omitted((1 - 2 * negative) * sizes / 511 / 2**0.5, place)
    harmonics = bell_bytes(random, (count, COEFFICIENTS[bands], 3), 12, step=16)
    fields = {
        "means": means,
        "quats": xyzw[:, [3, 0, 1, 2]],
        "log_scales": scales / 16 - 10,
        "opacities": opacities / 255,
        "sh0": (colours / 255 - 0.5) / 0.15,
        "shN": (harmonics.astype(np.float32) - 128) / 128,
    }
    arrays = [centres, opacities, colours, scales, rotations] + [harmonics] * bool(bands)
    plain, flags = [array.tobytes() for array in arrays], flags | 2 * bool(extensions)
    header = b"NGSP" + struct.pack("<IIBBB", version, count, bands, bits, flags)
    if version < 4:
        data = b"".join([header, b"\0", *plain, extensions])
    else:
        streams = [zstd_encode(array) for array in plain]
        table = [struct.pack("<QQ", len(a), len(b)) for a, b in zip(streams, plain, strict=True)]
        rest = struct.pack("<BI12x", len(streams), 32 + len(extensions))
        data = b"".join([header, rest, extensions, *table, *streams])
    if version < 4 if gzipped is None else gzipped:
        data = gzip.compress(data, 4, mtime=0)
    return data, as_float32(fields)


def splat_file(count, seed=0):
    random = np.random.default_rng(seed)
    rows = np.empty(
        count, [("at", "<f4", 3), ("size", "<f4", 3), ("rgba", "u1", 4), ("q", "u1", 4)]
    )
    rows["at"], rows["size"] = random.normal(0, 5, (count, 3)), random.lognormal(-4, 1, (count, 3))
    rows["rgba"], rows["q"] = random.integers(256, size=(2, count, 4))
    quats = rows["q"] / 127.5 - 1
    fields = {
        "means": rows["at"],
        "quats": quats / np.linalg.norm(quats, axis=1, keepdims=True),
        "log_scales": np.log(rows["size"].astype(float)),
        "opacities": rows["rgba"][:, 3] / 255,
        "sh0": (rows["rgba"][:, :3] / 255 - 0.5) / C0,
    }
    return rows.tobytes(), as_float32(fields)


# One file of each kind: its name, and a function of the count.
KINDS = {
    "trainer.ply": trainer_file,
    "packed.compressed.ply": compressed_file,
    "three.spz": spz_file,
    "four.spz": lambda count: spz_file(count, version=4),
    "plain.splat": splat_file,
}
