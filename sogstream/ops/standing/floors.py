"""The floor or the ground of a scene, and the true direction of up.

A floor's plane is the most exact sign of up. Walls and trunks overrule it where the ground slopes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sogstream.engine.blas import one_blas_thread
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.ops.standing.surfaces import Surfaces, across, level_near, surfaces_of, unit

_SAMPLE = 100_000
_MOST_TILT = np.radians(18)  # 15 degrees, and a margin for a scan that was never quite level
_ASKEW = np.radians(20)  # the most by which a piece of a floor or of a wall is off
_SCATTER = np.radians(3)  # of the normals of one wall
_LAYER = 0.02  # how far a floor may stray from its plane, in radii of the subject
_LEAST_FLOOR, _MOST_BELOW = 0.04, 0.2  # shares of the whole surface


class Floor(NamedTuple):
    normal: Array
    middle: Array
    is_even: bool


def find_floor(view: View, up: Array) -> tuple[Array, float] | None:
    """The true up near the unit vector `up`, and the floor's coordinate along the true up.

    Sloping ground gives the coordinate of its middle. None if there is no floor, or it is in doubt.
    """
    if (surfaces := surfaces_of(view, _SAMPLE)) is None:
        return None
    with one_blas_thread():
        floor = lowest_floor(surfaces, level_near(surfaces, up))
        if floor is None or (true_up := _checked_by_walls(surfaces, floor)) is None:
            return None
    height = float(true_up @ (surfaces.centre + surfaces.radius * floor.middle))
    return (true_up, height) if true_up @ up > np.cos(_MOST_TILT) else None


def lowest_floor(surfaces: Surfaces, up: Array) -> Floor | None:
    """Fit a plane to the lowest large layer of the surface that faces up."""
    is_facing = abs(surfaces.normals @ up) > np.cos(_ASKEW)
    points, areas = surfaces.points[is_facing], surfaces.areas[is_facing]
    if areas.sum() < _LEAST_FLOOR:
        return None
    order = np.argsort(points @ up)
    heights, sums = (points @ up)[order], np.append(0, np.cumsum(areas[order]))
    layers = sums[np.searchsorted(heights, heights + _LAYER)] - sums[:-1]
    lowest = heights[np.argmax(layers > 0.3 * layers.max())]
    start = heights[np.argmax(layers * (heights < lowest + _LAYER))]

    middle, band = (start + _LAYER / 2) * up, _LAYER
    for _ in range(60):  # the band narrows to the floor's own roughness
        weights = areas * (1 - ((points - middle) @ up / band) ** 2).clip(0) ** 2
        middle = weights @ points / weights.sum()
        variances, vectors = np.linalg.eigh(np.cov(points.T, aweights=weights, ddof=0))
        thickness, width, _ = np.sqrt(abs(variances))
        up = vectors[:, 0] * np.copysign(1, vectors[:, 0] @ up)
        band = np.clip(4 * thickness, _LAYER / 10, _LAYER)

    offsets = (surfaces.points - middle) @ up / _LAYER
    within, around = (areas @ (abs(offsets[is_facing]) < reach) for reach in (1, 3))
    if within < _LEAST_FLOOR or width < 2 * _LAYER or surfaces.areas @ (offsets < -3) > _MOST_BELOW:
        return None
    return Floor(up, middle, within > 0.7 * around)


def _checked_by_walls(surfaces: Surfaces, floor: Floor) -> Array | None:
    """The floor's normal, unless what stands on the floor shows another up, or cannot tell."""
    sides, areas = _sideways(surfaces, floor.normal)
    plumb = floor.normal
    for scatter in np.repeat([4 * _SCATTER, 2 * _SCATTER, _SCATTER], 15):
        plane, leans = across(plumb), sides @ plumb
        weights, headings = areas * np.exp(-0.5 * (leans / scatter) ** 2), sides @ plane.T
        moments = headings.T * weights @ headings
        step = np.linalg.solve(moments + 1e-5 * np.eye(2), weights * leans @ headings)
        plumb = unit(plumb - step @ plane)

    # A wall shows a tilt only towards itself, so the two main headings are judged apart.
    upright, vectors = np.linalg.eigh(moments)
    chance = _SCATTER * (np.pi / 2) ** 0.5 / _ASKEW  # the share of a bush that seems upright
    contrasts = upright / (areas @ (headings @ vectors) ** 2 + 1e-9) - chance
    is_shown = upright * contrasts > 0.001 + 5 / len(surfaces.points)
    slopes = np.degrees(abs(vectors.T @ plane @ floor.normal))
    is_sloping = is_shown & (slopes * contrasts > 0.5)  # blurred walls must differ by more
    # Between long parallel walls, a street may climb unnoticed unless something crisp stands in it.
    if upright[1] > max(0.1, 10 * upright[0]) and not (is_shown[0] and contrasts[0] > 0.4):
        return None
    if is_sloping.any() or not floor.is_even:
        return plumb if (is_shown & (contrasts > 0.15)).all() else None
    return floor.normal


def _sideways(surfaces: Surfaces, up: Array) -> tuple[Array, Array]:
    """Directions that should be level, and their areas: one for a wall, and two for a pole."""
    _, widths, lengths = surfaces.spreads.T
    is_long = widths < np.where(surfaces.is_flat, 0.25, 0.6) * lengths
    is_pole = is_long & (abs(surfaces.axes[:, 2] @ up) > np.cos(_ASKEW))
    is_wall = is_pole | surfaces.is_flat & (abs(surfaces.normals @ up) < np.sin(_ASKEW))
    sides = np.concatenate([surfaces.normals[is_wall], surfaces.axes[is_pole, 1]])
    return sides, np.concatenate([surfaces.areas[is_wall], surfaces.areas[is_pole]])
