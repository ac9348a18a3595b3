"""Seeded random splats, and the PLY file that hands them to splat-transform."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Splats:
    means: np.ndarray  # (N, 3)
    quats: np.ndarray  # (N, 4), w x y z
    log_scales: np.ndarray  # (N, 3), or (N, 2) for 2dgs
    opacities: np.ndarray  # (N,), linear
    sh0: np.ndarray  # (N, 3)
    shN: np.ndarray  # (N, K, 3)
    blind: dict[str, np.ndarray] = field(default_factory=dict)


def coefficient_count(bands: int) -> int:
    return (bands + 1) ** 2 - 1


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def logit(opacities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(opacities) - np.log1p(-opacities)


def random_splats(rng: np.random.Generator, count: int, bands: int) -> Splats:
    """A cloud whose axes and channels all differ, so that swapping two of them shows."""
    quats = normalized(rng.normal(size=(count, 4)))
    # Rotations at the edges of both encodings: none, and half a turn about each axis.
    quats[:4] = np.eye(4)
    return Splats(
        means=rng.uniform((-3, -1, -2), (4, 2, 7), (count, 3)),
        quats=quats,
        log_scales=rng.normal((-3.0, -3.5, -4.5), 0.7, (count, 3)),
        opacities=rng.uniform(0.02, 0.98, count),
        sh0=rng.normal((0.5, 0.0, -0.4), 0.9, (count, 3)),
        shN=rng.normal(0, 0.15, (count, coefficient_count(bands), 3)),
    )


def write_ply(path: Path, splats: Splats, comments: Sequence[str] = ()) -> None:
    count = len(splats.means)
    columns = dict(zip("xyz", splats.means.T, strict=True))
    for prefix, values in {
        "f_dc": splats.sh0,
        "f_rest": splats.shN.transpose(0, 2, 1).reshape(count, -1),
        "scale": splats.log_scales,
        "rot": splats.quats,
    }.items():
        columns |= {f"{prefix}_{index}": column for index, column in enumerate(values.T)}
    if splats.opacities.max() > 1:
        columns["opacity_linear"] = splats.opacities
    else:
        columns["opacity"] = logit(splats.opacities)
    columns |= splats.blind

    types = {
        name: "uint" if values.dtype.kind == "u" else "float" for name, values in columns.items()
    }
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {comment}" for comment in comments),
        f"element vertex {count}",
        *(f"property {types[name]} {name}" for name in columns),
        "end_header\n",
    ]
    row_type = [(name, {"uint": "<u4", "float": "<f4"}[types[name]]) for name in columns]
    rows = np.rec.fromarrays(list(columns.values()), dtype=row_type)
    path.write_bytes("\n".join(header).encode() + rows.tobytes())
