"""The arithmetic of the derived fields, on stored float32 values, worked in float64."""

from collections.abc import Callable, Sequence

import numpy as np

from sogstream.model.arrays import Array

SH0_TO_COLOUR = 0.28209479177387814
_OPACITY_MARGIN = 1e-6


def scales(log_scales: Array) -> Array:
    return np.asarray(np.exp(log_scales.astype(np.float64)))


def opacity_logits(opacities: Array) -> Array:
    clipped = np.clip(opacities.astype(np.float64), _OPACITY_MARGIN, 1 - _OPACITY_MARGIN)
    return np.asarray(np.log(clipped / (1 - clipped)))


def colors(sh0: Array) -> Array:
    return np.clip(0.5 + SH0_TO_COLOUR * sh0.astype(np.float64), 0, 1)


def axes(quats: Array, deviations: Array, rows: Sequence[int] = (0, 1, 2)) -> Array:
    """These rows of `R diag(scales)`, whose columns are the splat's axes, one deviation long.

    The inputs are (4, n) and (3, n). The result is (rows, 3, n), of the inputs' dtype.
    """
    w, *q = quats
    ww, *qq = quats * quats
    s = 2 / (ww + qq[0] + qq[1] + qq[2])  # quantized quaternions can be longer than 1
    result = np.empty((len(rows), *deviations.shape), quats.dtype)
    for row, i in zip(result, rows, strict=True):
        j, k = (i + 1) % 3, (i + 2) % 3
        np.subtract(1, s * (qq[j] + qq[k]), out=row[i])
        np.multiply(s, q[i] * q[j] - w * q[k], out=row[j])
        np.multiply(s, q[i] * q[k] + w * q[j], out=row[k])
        row *= deviations
    return result


def covariances(quats: Array, log_scales: Array) -> Array:
    # Written out, because the rounding of a matrix product can depend on the number of rows.
    rows = axes(quats.T.astype(np.float64, order="C"), scales(np.ascontiguousarray(log_scales.T)))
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
    """Return the stored fields that a derived field is made from, or else the field itself."""
    return FORMULAS[name][1] if name in FORMULAS else (name,)
