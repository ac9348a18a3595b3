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


def with_sky(arrays, count, distance=500):
    """The same splats, followed by large ones on a far dome."""
    sky = {name: values[:count].copy() for name, values in arrays.items()}
    directions = np.random.default_rng(0).normal(size=(count, 3))
    directions[:, 1] = -abs(directions[:, 1])
    sky["means"][:] = distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    sky["log_scales"][:], sky["sh0"][:] = np.log(1.5 * distance / count**0.5), (-0.5, 0.3, 1.5)
    return {name: np.concatenate([arrays[name], sky[name]]) for name in arrays}
