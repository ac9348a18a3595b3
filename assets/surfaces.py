"""Turn coloured surface samples, with y up, into lit splats in the file's frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from procedural import Splats, normalized

SH_BAND0 = 0.28209479177387814
SH_BAND1 = 0.4886025119029199
SUN = normalized(np.array([-0.55, 0.75, 0.45]))
SUN_COLOR = np.array([0.62, 0.55, 0.42])
SKY_COLOR = np.array([0.60, 0.63, 0.74])
# Viewers show (-x, -y, z) of the file's values.
VIEWER_TO_FILE = np.array([-1, -1, 1])


@dataclass(frozen=True)
class Surface:
    """Flat splats. All but `points` may be one value for the whole surface."""

    points: np.ndarray
    normals: np.ndarray
    colors: np.ndarray
    length: float | np.ndarray
    width: float | np.ndarray
    grain: np.ndarray  # the direction of the long axis
    opacity: float = 0.95
    sheen: float = 0.04  # how much brighter the surface looks when facing the sun


def lit(colors: np.ndarray, normals: np.ndarray, sunlight: float | np.ndarray = 1.0) -> np.ndarray:
    # Light wraps a little past the terminator, which keeps the shading soft.
    sun = np.clip((normals @ SUN + 0.3) / 1.3, 0, 1) * sunlight
    sky = 0.88 + 0.12 * normals[:, 1]
    return np.clip(colors * (sun[:, None] * SUN_COLOR + sky[:, None] * SKY_COLOR), 0, 1)


def to_splats(surfaces: Sequence[Surface]) -> Splats:
    def gather(name: str, *shape: int) -> np.ndarray:
        return np.concatenate(
            [np.broadcast_to(getattr(s, name), (len(s.points), *shape)) for s in surfaces]
        )

    normals = normalized(gather("normals", 3) * VIEWER_TO_FILE)
    across = normalized(np.cross(normals, gather("grain", 3) * VIEWER_TO_FILE))
    rotations = np.stack([np.cross(across, normals), across, normals], axis=-1)
    width = gather("width")
    x, y, z = SUN * VIEWER_TO_FILE
    # The first band's basis is (-y, z, -x) of the viewing direction.
    sunward = np.outer([-y, z, -x], SUN_COLOR / SUN_COLOR.max()) / SH_BAND1
    return Splats(
        means=gather("points", 3) * VIEWER_TO_FILE,
        quats=rotation_quats(rotations),
        log_scales=np.log(np.column_stack([gather("length"), width, width / 5])),
        opacities=gather("opacity"),
        sh0=(gather("colors", 3) - 0.5) / SH_BAND0,
        shN=(gather("sheen") * gather("colors", 3).mean(axis=1))[:, None, None] * sunward,
    )


def rotation_quats(rotations: np.ndarray) -> np.ndarray:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotations.transpose(1, 2, 0)
    # This is 4 q q^T: every row is a multiple of q, and the longest is the most exact.
    outer = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    ).transpose(2, 0, 1)
    longest = outer.diagonal(axis1=1, axis2=2).argmax(axis=1)
    return normalized(outer[np.arange(len(outer)), longest])
