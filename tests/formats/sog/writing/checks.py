"""Reading what was written without sogstream, and how near it must be."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import oracle
from tests.support.synthetic import SyntheticScene


def files_of(path):
    path = Path(path)
    if path.is_dir():
        found = sorted(one for one in path.rglob("*") if one.is_file())
        return {one.relative_to(path).as_posix(): one.read_bytes() for one in found}
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def load(path):
    """A bundle or a folder as its meta.json and images, by way of Pillow."""
    files = files_of(path)
    meta = json.loads(files.pop("meta.json"), parse_constant=refuse_constant)
    images = {
        name: np.array(Image.open(io.BytesIO(data)).convert("RGBA"))
        for name, data in files.items()
        if name.endswith(".webp")
    }
    return SyntheticScene(meta, images)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def decoded(path):
    return oracle.decode(load(path))


def rows_of(fields, rows):
    return {name: values[rows] for name, values in fields.items()}


def angles(a, b):
    """Between rotations, in degrees."""
    a, b = (one / np.linalg.norm(one.astype(float), axis=1, keepdims=True) for one in (a, b))
    return np.degrees(2 * np.arccos(np.minimum(1, abs((a * b).sum(axis=1)))))


def logarithms(means):
    return np.sign(means) * np.log1p(abs(means.astype(float)))


def assert_near(found, wanted):
    """Within what the format's steps allow."""
    assert list(found) == list(wanted)
    logs = logarithms(wanted["means"])
    assert (abs(logarithms(found["means"]) - logs) <= np.ptp(logs, axis=0) / 131070 + 1e-6).all()
    assert angles(found["quats"], wanted["quats"]).max() < 1.3
    assert abs(found["opacities"] - wanted["opacities"]).max() < 1.25 / 204
    for name in set(wanted) - {"means", "quats", "opacities"}:
        errors = found[name].astype(float) - wanted[name]
        if name in ("log_scales", "sh0", "shN"):
            step = np.ptp(wanted[name]) / 255  # of an even codebook
            assert np.sqrt(np.mean(errors**2)) <= step / np.sqrt(12) * 1.02, name
            assert abs(errors).max() <= 6 * step, name
        else:
            assert not errors.any(), name


def random_arrays(count, seed=0, bands=0):
    rng = np.random.default_rng(seed)
    arrays = {
        "means": rng.normal(0, 5, (count, 3)),
        "quats": rng.normal(0, 3, (count, 4)),
        "log_scales": rng.normal(-5, 1, (count, 3)),
        "opacities": rng.uniform(0, 1, count),
        "sh0": rng.normal(0, 1, (count, 3)),
    }
    if bands:
        arrays["shN"] = 0.1 * rng.standard_normal((count, bands * (bands + 2), 3), np.float32)
    return {name: values.astype(np.float32) for name, values in arrays.items()}
