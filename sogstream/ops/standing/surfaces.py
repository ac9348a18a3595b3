"""The surfaces of a scene's subject, as the neighbourhoods of sampled centres show them.

The splats' own rotations are not used: many splats are round, and captured ones lie askew. Nothing
here depends on the scene's axes or unit of length, so a turned scene gives a turned answer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.model.arrays import STEP, Array
from sogstream.model.view import View
from sogstream.ops.kd_trees import nearest
from sogstream.ops.sampling import sample

_NEIGHBOURS = 16
_FEWEST = 200
_FLAT = 0.4  # the most that a flat neighbourhood's thickness is of its width
_STRAY = 3  # in median spacings


class Surfaces(NamedTuple):
    """Each array has a row for each splat. Lengths are in radii of the subject, from its centre."""

    centre: Array
    radius: float
    points: Array
    areas: Array  # the share of the surface that each splat stands for
    axes: Array  # of the neighbourhood, as three rows: the normal is first and the longest is last
    spreads: Array  # the neighbourhood's deviation along each of those
    neighbours: Array
    fields: dict[str, Array]

    @property
    def normals(self) -> Array:
        return self.axes[:, 0]

    @property
    def is_flat(self) -> Array:
        return np.asarray(self.spreads[:, 0] < _FLAT * self.spreads[:, 1])


def surfaces_of(view: View, count: int, fields: tuple[str, ...] = ()) -> Surfaces | None:
    """None if there are too few splats. Those `fields` that the scene lacks are left out."""
    offered = [name for name in ("opacities", *fields) if name in view.schema.offered]
    found = sample(view, ["means", *offered], count)
    opacities = found.get("opacities", np.ones(len(found["means"])))
    rows = np.flatnonzero(opacities >= opacities.max(initial=0) / 10)
    # Copies of one centre would fill a neighbourhood, and show no surface.
    rows = rows[np.unique(found["means"][rows], axis=0, return_index=True)[1]]
    if len(rows) < _FEWEST:
        return None
    points = found["means"][rows].astype(np.float64)
    distances, neighbours = nearest(KDTree(points), points, _NEIGHBOURS)
    spacings = distances[:, -1]

    # The subject is where splats are dense. A sky and a far street are sparse, however many.
    dense = points[spacings <= np.median(spacings)]
    centre = dense.mean(axis=0)
    for _ in range(20):  # these steps lead to the geometric median
        ranges = np.linalg.norm(dense - centre, axis=1)
        centre = np.average(dense, axis=0, weights=1 / (ranges + np.median(spacings)))
    radius = float(np.quantile(ranges, 0.9))
    points = (points - centre) / radius

    covariances = []
    for some in np.array_split(neighbours, len(points) // STEP + 1):
        offsets = points[some]
        offsets -= offsets.mean(axis=1, keepdims=True)
        covariances.append(offsets.mT @ offsets / _NEIGHBOURS)
    variances, vectors = np.linalg.eigh(np.concatenate(covariances))
    spreads = np.sqrt(variances.clip(0))
    is_stray = (spacings > _STRAY * np.median(spacings)) & (spreads[:, 0] > _FLAT * spreads[:, 1])
    is_kept = ~is_stray & (np.linalg.norm(points, axis=1) < 2.5)
    kept = np.flatnonzero(is_kept)
    areas = np.minimum(spacings[kept], np.quantile(spacings[kept], 0.8)) ** 2
    # A splat stands in for any neighbour of its own that was left out.
    neighbours = np.where(is_kept[neighbours], neighbours, np.arange(len(points))[:, None])
    return Surfaces(
        centre,
        radius,
        points[kept],
        areas / areas.sum(),
        vectors[kept].mT,
        spreads[kept],
        (np.cumsum(is_kept) - 1)[neighbours[kept]],
        {name: found[name][rows[kept]] for name in offered},
    )


def level_near(surfaces: Surfaces, axis: Array) -> Array:
    """The direction that most flat surface faces, among those within 30 degrees of an axis."""
    cosines = surfaces.normals @ axis
    near = np.flatnonzero(surfaces.is_flat & (abs(cosines) > np.cos(np.radians(30))))
    if not len(near):
        return axis
    normals, areas = surfaces.normals[near] * np.sign(cosines[near, None]), surfaces.areas[near]

    def weights(direction: Array) -> Array:
        return np.asarray(areas * np.exp((normals @ direction - 1) / np.radians(3) ** 2))

    level: Array = max(normals[:: len(near) // 200 + 1], key=lambda normal: weights(normal).sum())
    for _ in range(30):
        level = unit(weights(level) @ normals)
    return level


def unit(vector: Array) -> Array:
    return np.asarray(vector / np.linalg.norm(vector))


def across(direction: Array) -> Array:
    """Two unit rows, at right angles to a direction and to each other."""
    first = unit(np.cross(direction, np.eye(3)[abs(direction).argmin()]))
    return np.array([first, np.cross(direction, first)])
