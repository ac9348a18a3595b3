"""Large generated scenes that cost as much to decode as captured ones.

WebP decodes flat or purely random images unrealistically fast, so the texels imitate a capture:
clumps of splats in Morton order, whose neighbours and channels are alike. The spreads are tuned
to the Mip-NeRF 360 bicycle, whose images take these bytes a splat: means 2.98 and 0.63,
quats 3.12, scales 2.32, sh0 2.68, labels 1.61.
"""

import json
import math
import os
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support import synthetic

PALETTE = 65_536
CLUMP = 2_000  # splats
CLUMP_SPREAD = 880  # in steps of a 16-bit position
NEIGHBOURS = 64
EFFORT = {"method": 4, "quality": 75}  # libwebp's default, which writers use
# Larger scenes repeat this many splats: too far apart for WebP, which looks a million texels back.
TILE = 5_000_000
PART_SIZES = (1.0, 0.91, 1.06, 1.03)  # relative to `part`
CELL = 10.0  # the side of a part's cube


def bundle(folder, count, *, version=2, bands=3, seed=0):
    """The path of a .sog bundle in `folder`, generated unless it is there already."""
    path = Path(folder) / f"bundle-{count}-v{version}-sh{bands}-seed{seed}.sog"
    if not path.exists():
        rng = np.random.default_rng(seed)
        meta = synthetic.make_meta(count, version, bands, PALETTE, rng)
        meta["means"].update(synthetic.position_range((0, 0, 0), CELL))
        with _whole_or_absent(path) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, data in _encoded_images(count, version, bands, rng):
                archive.writestr(zipfile.ZipInfo(name), data)
            archive.writestr(zipfile.ZipInfo("meta.json"), json.dumps(meta))
    return path


def streamed(folder, count, *, part=500_000, bands=0, seed=0):
    """The path of a one-level scene's lod-meta.json, generated unless it is there already.

    Each part fills a cube of side `CELL`. The cubes tile a square in x and z from the origin,
    x fastest. Parts of one size share their images through hard links.
    """
    path = Path(folder) / f"streamed-{count}-part{part}-sh{bands}-seed{seed}"
    if not path.exists():
        with _whole_or_absent(path) as draft:
            _write_parts(draft, _part_counts(count, part), bands, np.random.default_rng(seed))
    return path / "lod-meta.json"


@contextmanager
def _whole_or_absent(path):
    """Yield a draft to write, so that an interrupted run caches nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        draft = Path(scratch) / path.name
        yield draft
        draft.rename(path)


def _part_counts(count, part):
    counts = []
    while count:
        counts.append(min(count, round(part * PART_SIZES[len(counts) % len(PART_SIZES)])))
        count -= counts[-1]
    return counts


def _write_parts(folder, counts, bands, rng):
    columns = math.ceil(math.sqrt(len(counts)))
    images_by_count, parts, names = {}, [], []
    for index, count in enumerate(counts):
        meta = synthetic.make_meta(count, 2, bands, PALETTE, rng)
        cell = np.array([index % columns, 0, index // columns])
        meta["means"].update(synthetic.position_range((cell + 0.5) * CELL, CELL / 2))
        parts.append(synthetic.SyntheticScene(meta, images={}))
        names.append(f"0_{index}/meta.json")
        part_folder = synthetic.write_file(folder / names[-1], json.dumps(meta).encode()).parent
        if count in images_by_count:
            for image in images_by_count[count]:
                os.link(image, part_folder / image.name)
        else:
            images_by_count[count] = [
                synthetic.write_file(part_folder / name, data)
                for name, data in _encoded_images(count, 2, bands, rng)
            ]
    (folder / "lod-meta.json").write_text(json.dumps(synthetic.make_lod_meta([parts], [names])))


def _encoded_images(count, version, bands, rng):
    distinct = min(count, TILE)
    opaque = 204 if version == 3 else 255
    positions = _positions(distinct, rng)
    texels = {
        "means_l.webp": _rgba(positions & 255),
        "means_u.webp": _rgba(positions >> 8),
        "quats.webp": _rotations(distinct, version, rng),
        "scales.webp": _rgba(_correlated(distinct, rng, mean=105, local=25, shared=20, own=10)),
        "sh0.webp": _rgba(
            _correlated(distinct, rng, mean=100, local=25, shared=15, own=1.8),
            alpha=np.minimum((opaque + 1) * rng.beta(0.9, 0.6, distinct), opaque),
        ),
    }
    if bands:
        coefficients = synthetic.COEFFICIENTS[bands]
        centroids = _correlated(PALETTE * coefficients, rng, mean=119, local=0, shared=25, own=5)
        image = synthetic.as_image(_rgba(centroids), synthetic.ENTRIES_PER_ROW * coefficients)
        yield _encoded("shN_centroids.webp", image)
        texels["shN_labels.webp"] = synthetic.label_texels(_labels(distinct, rng))
    for name, tile in texels.items():
        yield _encoded(name, synthetic.as_image(np.resize(tile, (count, 4))))


def _encoded(name, image):
    return name, synthetic.encode_image(name, image, **EFFORT)


def _rgba(rgb, alpha=255):
    texels = np.empty((len(rgb), 4), dtype=np.uint8)
    texels[:, :3] = np.clip(rgb, 0, 255)
    texels[:, 3] = np.clip(alpha, 0, 255)
    return texels


def _positions(count, rng):
    """16-bit positions in Morton order, clump by clump so that entropy does not vary with count."""
    centres = rng.integers(3_000, 62_500, (math.ceil(count / CLUMP), 3))
    centres = centres[np.argsort(_morton_codes(centres))]
    clump = np.arange(count) // CLUMP
    positions = centres[clump] + rng.normal(0, CLUMP_SPREAD, (count, 3))
    positions = positions.clip(0, 65_535).astype(np.uint16)
    return positions[np.argsort(clump << 48 | _morton_codes(positions))]


def _morton_codes(positions):
    spaced_bits = sum((np.arange(65_536) >> bit & 1) << 3 * bit for bit in range(16))
    return sum(spaced_bits[positions[:, axis]] << axis for axis in range(3))


def _rotations(count, version, rng):
    """Unit quaternions that lean towards the identity, where training starts them."""
    quats = rng.standard_normal((count, 4), dtype=np.float32)
    quats[:, 0] += 1
    quats /= np.linalg.norm(quats, axis=1, keepdims=True)
    if version == 3:
        quats *= np.copysign(1, quats[:, :1])
        angle = np.arccos(quats[:, :1].clip(max=1))
        return _rgba(128.5 + 127 * quats[:, 1:] / np.sinc(angle / np.pi) / (np.pi / 2))
    largest = np.abs(quats).argmax(axis=1)
    is_largest = np.arange(4) == largest[:, None]
    others = quats[~is_largest].reshape(-1, 3) * np.sign(quats[is_largest])[:, None]
    return _rgba(128 + 127.5 * math.sqrt(2) * others, alpha=252 + largest)


def _correlated(count, rng, *, mean, local, shared, own):
    """Three channels: a level common to neighbours, one common to the channels, and noise."""
    level = rng.normal(mean, local, math.ceil(count / NEIGHBOURS)).repeat(NEIGHBOURS)[:count]
    level += rng.normal(0, shared, count)
    return level[:, None] + rng.normal(0, own, (count, 3))


def _labels(count, rng):
    """Labels over the whole palette, which neighbours often share."""
    choices = rng.integers(0, PALETTE, count + NEIGHBOURS)
    return choices[np.arange(count) * 2 // 3 + rng.integers(0, NEIGHBOURS, count)]
