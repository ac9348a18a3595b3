"""SOG decoding written out plainly in float64: slow, and easy to check by eye."""

import numpy as np

from tests.support.synthetic import BLIND_SIZES, ENTRIES_PER_ROW


def decode(scene):
    """The stored fields of a `SyntheticScene`, rounded to float32 once, at the end."""
    meta = scene.meta
    version = meta.get("version", 1)

    def texels(section, position=0):
        return scene.texels(section["files"][position]).astype(np.int64)

    quat_texels, sh0_texels = texels(meta["quats"]), texels(meta["sh0"])
    fields = {
        "means": _means(meta["means"], texels(meta["means"], 0), texels(meta["means"], 1)),
        "quats": _exponential_map(quat_texels) if version == 3 else _smallest_three(quat_texels),
        "log_scales": _values(meta["scales"], texels(meta["scales"])[:, :3], version),
        "opacities": _opacities(meta["sh0"], sh0_texels[:, 3], version),
        "sh0": _values(meta["sh0"], sh0_texels[:, :3], version),
    }
    if section := meta.get("shN"):
        centroids = scene.images[section["files"][0]]
        fields["shN"] = _harmonics(section, centroids, texels(section, 1), version)
    fields = {name: values.astype(np.float32) for name, values in fields.items()}
    for section in meta.get("blind", []) if version == 3 else []:
        fields |= _blind_fields(section["fields"], texels(section))
    return fields


def _lerp(low, high, fraction):
    return low + (high - low) * fraction


def _means(section, low_bytes, high_bytes):
    mins, maxs = np.array(section["mins"], float), np.array(section["maxs"], float)
    span = np.where(maxs == mins, 1, maxs - mins)
    v = mins + span * ((low_bytes + 256 * high_bytes)[:, :3] / 65535)
    return np.sign(v) * (np.exp(np.abs(v)) - 1)


def _smallest_three(texels):
    three = (texels[:, :3] / 255 * 2 - 1) / np.sqrt(2)
    omitted = np.sqrt(np.maximum(0, 1 - (three**2).sum(axis=1)))
    quats = np.tile([1.0, 0.0, 0.0, 0.0], (len(texels), 1))  # what a tag below 252 gives
    for place in range(4):
        rows = texels[:, 3] == 252 + place
        quats[rows] = np.insert(three[rows], place, omitted[rows], axis=1)
    return quats


def _exponential_map(texels):
    p = (texels[:, :3] - 128) / 127
    n = np.linalg.norm(p, axis=1, keepdims=True)
    t = n * np.pi / 2
    return np.hstack([np.cos(t), p * np.sin(t) / np.where(n == 0, 1, n)])


def _values(section, rgb, version):
    """What bytes stand for: points of a range in version 1, codebook entries since."""
    if version == 1:
        mins, maxs = np.atleast_1d(section["mins"])[:3], np.atleast_1d(section["maxs"])[:3]
        return _lerp(mins, maxs, rgb / 255)
    codebook = list(section["codebook"])
    if codebook[0] is None:
        codebook[0] = codebook[1] + (codebook[1] - codebook[255]) / 255
    return np.array(codebook, float)[rgb]


def _opacities(section, alpha, version):
    if version == 1:
        return 1 / (1 + np.exp(-_lerp(section["mins"][3], section["maxs"][3], alpha / 255)))
    return alpha / 255 if version == 2 else (alpha / 204) ** 2


def _harmonics(section, centroids, texels, version):
    coefficients = centroids.shape[1] // ENTRIES_PER_ROW
    entries = centroids.reshape(-1, coefficients, 4)[:, :, :3]
    palette_size = section.get("count") or len(entries)
    labels = texels[:, 0] + 256 * texels[:, 1]
    if version == 3:
        labels += 65536 * texels[:, 2]

    codes = np.zeros((len(labels), coefficients, 3), np.uint8)  # byte 0 for rows past the image
    in_image = labels < len(entries)
    codes[in_image] = entries[labels[in_image]]
    values = _values(section, codes, version)
    values[labels >= palette_size] = 0
    return values


def _blind_fields(records, texels):
    fields, start = {}, 0
    for record in records:
        kind, size = record["type"], BLIND_SIZES[record["type"]]
        bits = sum(texels[:, start + place] * 256**place for place in range(size))
        start += size
        if kind in ("f16", "f32"):
            with np.errstate(invalid="ignore"):  # any bits are allowed, signalling NaNs too
                values = bits.astype(f"u{size}").view(f"f{size}").astype(np.float32)
        elif kind in ("unorm8", "unorm16"):
            values = _lerp(*record.get("range", (0, 1)), bits / (256**size - 1)).astype(np.float32)
        else:
            values = bits.astype(np.uint32)
        fields[record["name"]] = values
    return fields
