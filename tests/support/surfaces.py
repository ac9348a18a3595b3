"""Made-up scenes for merging, whose splats lie on a surface as captured ones do."""

import numpy as np


def ground(count, *, seed=0, bands=0, side=10):
    """Overlapping splats on rolling ground, in no order. The west is red, and the east blue."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-side / 2, side / 2, (2, count))
    arrays = {
        "means": np.stack([x, np.sin(x) * np.cos(z) / 3, z], axis=1),
        "quats": rng.normal(size=(count, 4)),
        "log_scales": rng.normal(np.log(0.5 * side / count**0.5), 0.3, (count, 3)),
        "opacities": rng.uniform(0.3, 1, count),
        "sh0": np.stack([-np.sign(x), np.sin(2 * z), np.sign(x)], axis=1),
    }
    if bands:
        arrays["shN"] = rng.normal(0, 0.05, (count, (bands + 1) ** 2 - 1, 3))
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def paved(height, side, spacing, *, seed=0):
    """Flat splats that lie on the surface `z = height(x, y)`, over a square from zero."""
    rng = np.random.default_rng(seed)
    cells = np.indices([round(side / spacing)] * 2).reshape(2, -1)
    x, y = (cells + rng.uniform(0.1, 0.9, cells.shape)) * spacing
    dx, dy = ((height(x + a, y + b) - height(x - a, y - b)) / 2e-3 for a, b in np.eye(2) * 1e-3)
    quats = np.stack([np.sqrt(1 + dx * dx + dy * dy) + 1, dy, -dx, 0 * x], axis=1)
    arrays = {
        "means": np.stack([x, y, height(x, y)], axis=1),
        "quats": quats / np.linalg.norm(quats, axis=1, keepdims=True),
        "log_scales": np.log(spacing * np.array([0.8, 0.8, 0.02])) + np.zeros((len(x), 1)),
        "opacities": rng.uniform(0.7, 1, len(x)),
        "sh0": rng.uniform(-1.5, 1.5, (len(x), 3)),
    }
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def hills(x, y):
    return np.sin(x / 2) * np.cos(y / 3) + x / 10


def with_sky(arrays, count, distance=500):
    """The same splats, followed by large ones on a far dome."""
    sky = {name: values[:count].copy() for name, values in arrays.items()}
    directions = np.random.default_rng(0).normal(size=(count, 3))
    directions[:, 1] = -abs(directions[:, 1])
    sky["means"][:] = distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    sky["log_scales"][:], sky["sh0"][:] = np.log(1.5 * distance / count**0.5), (-0.5, 0.3, 1.5)
    return {name: np.concatenate([arrays[name], sky[name]]) for name in arrays}
