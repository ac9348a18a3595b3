"""The arithmetic of the derived fields, on stored float32 values, worked in float64."""

from collections.abc import Callable

import numpy as np

from sogstream.format.tables import Array

SH0_TO_COLOUR = 0.28209479177387814
_OPACITY_MARGIN = 1e-6


def scales(log_scales: Array) -> Array:
    return np.asarray(np.exp(log_scales.astype(np.float64)))


def opacity_logits(opacities: Array) -> Array:
    clipped = np.clip(opacities.astype(np.float64), _OPACITY_MARGIN, 1 - _OPACITY_MARGIN)
    return np.asarray(np.log(clipped / (1 - clipped)))


def colors(sh0: Array) -> Array:
    return np.clip(0.5 + SH0_TO_COLOUR * sh0.astype(np.float64), 0, 1)


def axes(quats: Array, deviations: Array) -> Array:
    """`R diag(scales)`, as (3, 3, n): column j is the splat's j-th axis, one deviation long."""
    w, x, y, z = quats.T.astype(np.float64, order="C")
    s = 2 / (w * w + x * x + y * y + z * z)  # quantized quaternions can be longer than 1
    rotation = np.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)],
            [s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)],
            [s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)],
        ]
    )
    rotation *= np.ascontiguousarray(deviations.T)
    return rotation


def covariances(quats: Array, log_scales: Array) -> Array:
    # Written out, because the rounding of a matrix product can depend on the size of the batch.
    rows = axes(quats, scales(log_scales))
    result = np.empty((len(quats), 3, 3))
    for i, j in zip(*np.triu_indices(3), strict=True):
        terms = rows[i] * rows[j]
        result[:, i, j] = result[:, j, i] = terms[0] + terms[1] + terms[2]
    return result


# Each derived field's function, and the stored fields that it takes.
FORMULAS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "scales": (scales, ("log_scales",)),
    "opacity_logits": (opacity_logits, ("opacities",)),
    "colors": (colors, ("sh0",)),
    "covariances": (covariances, ("quats", "log_scales")),
}


def operands(name: str) -> tuple[str, ...]:
    """The stored fields behind a field: itself, unless it is derived."""
    return FORMULAS[name][1] if name in FORMULAS else (name,)
