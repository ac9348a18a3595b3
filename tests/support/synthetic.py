"""SOG scenes of seeded random texels, which a test may edit before it writes them."""

import io
import itertools
import json
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

COEFFICIENTS = {1: 3, 2: 8, 3: 15, 4: 24}
ENTRIES_PER_ROW = 64
BLIND_SIZES = {"u8": 1, "u16": 2, "u24": 3, "u32": 4, "f16": 2, "f32": 4, "unorm8": 1, "unorm16": 2}
EVERY_BLIND_TYPE = (
    (("label", "u8"), ("segment", "u24")),
    (("instance", "u16"), ("depth", "f16")),
    (("source", "u32"),),
    (("time", "f32"),),
    (("confidence", "unorm8"), ("height", "unorm16", (-5.0, 20.0))),
)
PADDING = 0xFD  # not zero, as in published scenes, and a valid rotation tag


@dataclass
class SyntheticScene:
    meta: dict
    images: dict  # file name -> (H, W, 4) uint8

    @property
    def count(self):
        return int(self.meta["count"] if "count" in self.meta else self.meta["means"]["shape"][0])

    def texels(self, name):
        """A writable (count, 4) view of a per-splat image."""
        return self.images[name].reshape(-1, 4)[: self.count]

    def files(self):
        """Name -> bytes, with meta.json last."""
        files = {name: encode_image(name, image) for name, image in self.images.items()}
        return {**files, "meta.json": json.dumps(self.meta).encode()}

    def write_folder(self, path):
        for name, data in self.files().items():
            write_file(Path(path) / name, data)
        return Path(path)

    def bundle_bytes(self, *, meta_first=False, **zip_options):
        files = self.files()
        if meta_first:
            files = {"meta.json": files["meta.json"], **files}
        return zip_bytes(files, **zip_options)

    def write_bundle(self, path, **options):
        return write_file(path, self.bundle_bytes(**options))


def make_scene(
    count,
    *,
    version=2,
    bands=0,
    seed=0,
    palette=100,
    blind=(),
    centre=(0, 0, 0),
    radius=1.0,
    width=None,
    **meta,
):
    """A valid scene whose splats lie within `radius` of `centre` on each axis.

    `blind` lists images, each a list of `(name, type)` or `(name, type, range)`. Other keywords
    (`model`, `extras`, `comments`, ...) go into meta.json as they are.
    """
    rng = np.random.default_rng(seed)

    def random_texels(length=count, alpha=(255, 255)):
        texels = rng.integers(0, 256, (length, 4), dtype=np.uint8)
        texels[:, 3] = rng.integers(*alpha, length, endpoint=True)
        return texels

    texels = {
        "means_l.webp": random_texels(),
        "means_u.webp": random_texels(),
        "quats.webp": random_texels(alpha=(255, 255) if version == 3 else (252, 255)),
        "scales.webp": random_texels(),
        "sh0.webp": random_texels(alpha=(0, 255)),
    }
    meta = make_meta(count, version, bands, palette, rng) | meta
    meta["means"].update(position_range(centre, radius))
    if version == 3 and (brightest := int(texels["sh0.webp"][:, 3].max())) > 204:
        meta.setdefault("opacity", {"max": (brightest / 204) ** 2})
    if bands:
        texels["shN_labels.webp"] = label_texels(rng.integers(0, palette, count))
    for index, fields in enumerate(blind):
        name = f"blind_{index}.webp"
        texels[name] = _blind_texels(fields, count, rng)
        records = [dict(zip(("name", "type", "range"), field, strict=False)) for field in fields]
        meta.setdefault("blind", []).append({"files": [name], "fields": records})

    images = {name: as_image(rows, width) for name, rows in texels.items()}
    if bands:
        centroids = random_texels(palette * COEFFICIENTS[bands])
        images["shN_centroids.webp"] = as_image(centroids, ENTRIES_PER_ROW * COEFFICIENTS[bands])
    return SyntheticScene(json.loads(json.dumps(meta)), images)


def make_meta(count, version, bands, palette, rng):
    """The meta.json of a scene about the origin, with tables drawn from `rng`."""

    def codebook(low, high):
        return np.sort(rng.uniform(low, high, 256)).astype(np.float32).tolist()

    def limits(low, high, size=None):
        mins, maxs = rng.uniform(0.8, 1, size) * low, rng.uniform(0.8, 1, size) * high
        return {"mins": np.float32(mins).tolist(), "maxs": np.float32(maxs).tolist()}

    if version == 1:
        meta = {
            "means": {"shape": [count, 3], "dtype": "float32"},
            "quats": {"shape": [count, 4], "dtype": "uint8", "encoding": "quaternion_packed"},
            "scales": {"shape": [count, 3], "dtype": "float32", **limits(-10, -2, 3)},
            "sh0": {"shape": [count, 1, 4], "dtype": "float32", **limits(-4, 5, 4)},
        }
        if bands:
            shape = [count, 3 * COEFFICIENTS[bands]]
            meta["shN"] = {"shape": shape, "dtype": "float32", "quantization": 8, **limits(-1, 1)}
    else:
        meta = {
            "version": version,
            "asset": {"generator": "synthetic"},
            "count": count,
            "means": {},
            "quats": {},
            "scales": {"codebook": codebook(-10, -2)},
            "sh0": {"codebook": codebook(-2, 3)},
        }
        if bands:
            meta["shN"] = {"count": palette, "bands": bands, "codebook": codebook(-1, 1)}

    meta["means"].update(position_range((0, 0, 0), 1), files=["means_l.webp", "means_u.webp"])
    for section in ("quats", "scales", "sh0"):
        meta[section]["files"] = [f"{section}.webp"]
    if bands:
        meta["shN"]["files"] = ["shN_centroids.webp", "shN_labels.webp"]
    return meta


def position_range(centre, radius):
    """The `mins` and `maxs` of a box, in the logarithmic space where SOG quantizes positions."""
    corners = np.array([np.subtract(centre, radius), np.add(centre, radius)], dtype=np.float64)
    mins, maxs = (np.sign(corners) * np.log1p(np.abs(corners))).tolist()
    return {"mins": mins, "maxs": maxs}


def label_texels(labels):
    texels = np.array(labels, dtype="<u4").view(np.uint8).reshape(-1, 4)
    texels[:, 3] = 255
    return texels


def _blind_texels(fields, count, rng):
    texels = rng.integers(0, 256, (count, 4), dtype=np.uint8)
    start = 0
    for _, kind, *_ in fields:
        size = BLIND_SIZES[kind]
        if kind in ("f16", "f32"):  # random bits would hold NaNs
            values = rng.normal(0, 10, (count, 1)).astype(f"<f{size}")
            texels[:, start : start + size] = values.view(np.uint8)
        start += size
    return texels


def as_image(texels, width=None):
    """Lay (N, 4) texels out in padded rows; by default near square, as writers do."""
    width = width or math.ceil(math.sqrt(len(texels)) / 4) * 4
    image = np.full((math.ceil(len(texels) / width), width, 4), PADDING, dtype=np.uint8)
    image.reshape(-1, 4)[: len(texels)] = texels
    return image


def encode_image(name, image, *, method=0, quality=0):
    """Lossless WebP at the given effort, or PNG if the name says so."""
    buffer = io.BytesIO()
    if name.endswith(".png"):
        Image.fromarray(image).save(buffer, "PNG")
    else:
        # Without `exact` the encoder discards the colour under alpha 0.
        options = {"lossless": True, "exact": True, "method": method, "quality": quality}
        Image.fromarray(image).save(buffer, "WEBP", **options)
    return buffer.getvalue()


def zip_bytes(files, *, prefix="", compression=zipfile.ZIP_STORED, comment=b""):
    """A ZIP of name -> bytes in that order. Its dates are fixed, so equal files give equal ZIPs."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = comment
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(prefix + name), data, compression)
    return buffer.getvalue()


def write_file(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_streamed(path, levels, *, environment=None, bundled=False, versioned=True, **meta):
    """Write `levels`, lists of scenes from the finest, into a folder; return its lod-meta.json.

    Part `i` of level `n` is named `n_i`. Other keywords go into lod-meta.json as they are.
    """
    path = Path(path)

    def write_part(scene, name):
        if bundled:
            return scene.write_bundle(path / f"{name}.sog").name
        scene.write_folder(path / name)
        return f"{name}/meta.json"

    names = [
        [write_part(scene, f"{level}_{index}") for index, scene in enumerate(scenes)]
        for level, scenes in enumerate(levels)
    ]
    lod_meta = make_lod_meta(levels, names, versioned=versioned)
    if environment is not None:
        lod_meta["environment"] = write_part(environment, "env")
    return write_file(path / "lod-meta.json", json.dumps(lod_meta | meta).encode())


def make_lod_meta(levels, names, *, versioned=True):
    """Index the parts. As in published scenes, levels interleave and leaves share a file."""
    filenames, leaves = [], []
    for index in range(max(map(len, levels))):
        parts = {level: scenes[index] for level, scenes in enumerate(levels) if index < len(scenes)}
        halves = ({}, {})
        for level, part in parts.items():
            cuts = (0, math.ceil(part.count / 2), part.count)
            for lods, (start, stop) in zip(halves, itertools.pairwise(cuts), strict=True):
                if stop > start:
                    span = {"file": len(filenames), "offset": start, "count": stop - start}
                    lods[str(level)] = span
            filenames.append(names[level][index])
        bound = _union([_bound(part) for part in parts.values()])
        leaves += [{"bound": bound, "lods": lods} for lods in halves if lods]

    counts = [sum(scene.count for scene in scenes) for scenes in levels]
    header = {"version": 1, "count": sum(counts), "counts": counts}
    header["asset"] = {"generator": "synthetic"}
    index = {"lodLevels": len(levels), "filenames": filenames, "tree": _tree(leaves)}
    return (header if versioned else {"environment": None}) | index


def _tree(leaves):
    if len(leaves) == 1:
        return leaves[0]
    middle = len(leaves) // 2
    children = [_tree(leaves[:middle]), _tree(leaves[middle:])]
    return {"bound": _union([child["bound"] for child in children]), "children": children}


def _bound(scene):
    corners = np.array([scene.meta["means"]["mins"], scene.meta["means"]["maxs"]])
    low, high = (np.sign(corners) * np.expm1(np.abs(corners))).tolist()
    return {"min": low, "max": high}


def _union(bounds):
    return {
        "min": np.min([bound["min"] for bound in bounds], axis=0).tolist(),
        "max": np.max([bound["max"] for bound in bounds], axis=0).tolist(),
    }
