"""An apartment of three rooms, 8 by 5 metres. Its boxes are given with z up."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from procedural import Splats
from surfaces import Surface, lit, to_splats

SPACING = 0.08
PLASTER, LINEN, OAK = (0.86, 0.84, 0.8), (0.95, 0.95, 0.93), (0.5, 0.33, 0.2)
TEAL, RUST, NAVY = (0.2, 0.5, 0.52), (0.75, 0.36, 0.25), (0.25, 0.32, 0.55)
# Each is x, y, z of the low corner, then of the high one.
INNER_WALLS = (
    (4.7, 0, 0, 4.8, 0.8, 2.5),
    (4.7, 1.6, 0, 4.8, 2.6, 2.5),
    (4.7, 3.4, 0, 4.8, 5, 2.5),
    (4.8, 1.95, 0, 8, 2.05, 2.5),
)
FURNITURE = (
    ((0.6, 2.3, 0, 3.2, 4.0, 0.02), RUST),  # a rug
    ((0.8, 4.1, 0, 3.0, 4.7, 0.45), TEAL),  # a sofa
    ((0.8, 4.7, 0, 3.0, 4.95, 0.85), (0.15, 0.4, 0.42)),
    ((1.4, 2.9, 0.35, 2.4, 3.5, 0.4), OAK),  # two tables
    ((2.2, 0.9, 0.7, 3.6, 1.7, 0.75), OAK),
    ((0, 0, 0, 0.6, 1.9, 0.9), LINEN),  # the kitchen
    ((5.9, 2.9, 0, 7.5, 4.4, 0.5), NAVY),  # a bed
    ((5.9, 4.4, 0, 7.5, 4.95, 0.55), LINEN),
    ((7.2, 0.1, 0, 7.95, 1.85, 0.55), LINEN),  # a bath
    ((5.6, 0, 0, 6.4, 0.45, 0.85), LINEN),
)


def apartment(rng: Generator, west: float, east: float) -> Splats:
    """One scan of what lies between two values of x. Like every Surface, it has y up."""
    boxes = [((0, 0, 0, 8, 5, 2.5), PLASTER), *((wall, PLASTER) for wall in INNER_WALLS)]
    surfaces = []
    for box, color in [*boxes, *FURNITURE]:
        for points, normal, grain, size in faces(rng, np.reshape(box, (2, 3))):
            points = points[(west <= points[:, 0]) & (points[:, 0] <= east)]
            colors = np.tile(color, (len(points), 1))
            if color == PLASTER and normal[2]:
                colors = np.where(points[:, 2:] < 0.1, floor_colors(points), colors)
            normals = np.tile(y_up(normal), (len(points), 1))
            colors = lit(colors * rng.uniform(0.97, 1.03, (len(points), 1)), normals) * 0.9
            surfaces.append(Surface(y_up(points), normals, colors, size, size, y_up(grain)))
    return to_splats(surfaces)


def y_up(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., [0, 2, 1]] * (-1, 1, 1)


def faces(rng: Generator, box: np.ndarray) -> Iterator[tuple]:
    """Each face's points, normal, grain and splat size. A box is lit alike on opposite faces."""
    for across, along, normal in (0, 1, 2), (1, 2, 0), (2, 0, 1):
        for side in box[:, normal]:
            steps = [np.array([side])] * 3
            for axis in across, along:
                count = max(1, round(np.ptp(box[:, axis]) / SPACING))
                steps[axis] = np.linspace(*box[:, axis], 2 * count + 1)[1::2]
            points = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 3)
            points += rng.normal(0, 0.001, points.shape)
            yield points, np.eye(3)[normal], np.eye(3)[along], 0.62 * SPACING


def floor_colors(points: np.ndarray) -> np.ndarray:
    x, y, _ = points.T
    planks = np.outer(0.92 + 0.08 * np.sin(2.4 * (y // 0.16)), (0.8, 0.66, 0.47))
    tiles = np.outer(0.9 + 0.1 * ((x // 0.4 + y // 0.4) % 2), (0.62, 0.74, 0.78))
    return np.where(((x > 4.75) & (y < 2))[:, None], tiles, planks)
