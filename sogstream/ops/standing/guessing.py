"""Which axis points up. Several independent cues vote, and a weak or close vote gives no answer.

Each cue is signed along an axis. `tanh` measures it against a value that is usual in captured
scenes, so that no cue alone can outvote the others.
"""

from __future__ import annotations

import numpy as np

from sogstream.engine.blas import one_blas_thread
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.ops.standing.surfaces import Surfaces, across, level_near, surfaces_of

_SAMPLE = 50_000
_NAMES = ("x", "y", "z", "-x", "-y", "-z")
_LEAST_VOTE, _LEAST_LEAD = 0.8, 0.4
_NOISE = 15  # over the square root of the count, this is about what chance adds to a vote


def guess_up(view: View) -> str | None:
    """The axis that points up, as "z" or "-y", or None if the scene does not show it."""
    surfaces = surfaces_to_judge(view)
    return up_of(surfaces) if surfaces else None


def surfaces_to_judge(view: View) -> Surfaces | None:
    return surfaces_of(view, _SAMPLE, ("log_scales", "colors"))


def up_of(surfaces: Surfaces) -> str | None:
    with one_blas_thread():
        votes, merits = _votes(surfaces)
    votes = np.concatenate([votes, -votes])
    scores = votes + np.tile(merits, 2)
    second, best = np.argsort(scores)[-2:]
    noise = _NOISE / len(surfaces.points) ** 0.5
    if votes[best] > _LEAST_VOTE + noise and scores[best] - scores[second] > _LEAST_LEAD + noise:
        return _NAMES[int(best)]
    return None


def _votes(surfaces: Surfaces) -> tuple[Array, Array]:
    """For x, y and z: the vote for that axis over its opposite, and its merit as the vertical."""
    absent = np.zeros_like(surfaces.points)
    sizes = np.sort(surfaces.fields.get("log_scales", absent))[:, 1:].mean(axis=1)
    brightness = surfaces.fields.get("colors", absent).mean(axis=1)
    levels = [level_near(surfaces, axis) for axis in np.eye(3)]
    is_facing = abs(surfaces.normals @ np.transpose(levels)) > np.cos(np.radians(15))
    # This is near 1 where floors, roofs or tables face an axis, and near 0 for a rounded object.
    layered = np.tanh((surfaces.areas * surfaces.is_flat) @ is_facing / 0.2)
    extents, sunken, skews = np.transpose([_profile(surfaces, level) for level in levels])
    coarser, standing = np.transpose([_columns(surfaces, level, sizes) for level in levels])

    # Cameras and light come from above, so a splat is finer and brighter than those just below.
    votes = 1.5 * np.tanh(_rise(surfaces, -sizes) / 0.03)
    votes += np.tanh(_rise(surfaces, brightness) / 0.03)
    # Nobody photographed an object's underside. In a room, though, the ceiling is the coarse side.
    votes += 4 * (1 - layered.max()) * np.tanh(coarser / 0.8)
    # Things are wide at the base, most of a place lies low, and its things stand on the floor.
    votes += 0.8 * np.tanh(skews)
    votes += layered * (1.5 * np.tanh(sunken / 0.6) + 2.5 * np.tanh(standing / 0.15))
    # Width and depth are often alike, and height is the odd one out.
    return votes, layered + abs(np.log(extents / np.median(extents)))


def _rise(surfaces: Surfaces, values: Array) -> Array:
    """The mean direction from a splat to those of its neighbours that have a higher value.

    Neither a pattern on a flat surface nor a trend across the whole scene counts.
    """
    points, is_rough, total = surfaces.points, ~surfaces.is_flat, np.zeros(3)
    trend = np.linalg.lstsq(points - points.mean(axis=0), values, 1e-3)[0]
    for others in surfaces.neighbours[is_rough].T:
        steps, gains = points[others] - points[is_rough], values[others] - values[is_rough]
        # A gain counts only if it holds with and without the trend, or equal values would rise.
        signs = np.sign(gains.round(3))
        signs *= signs == np.sign((gains - steps @ trend).round(3))
        total += signs / (np.linalg.norm(steps, axis=1) + 1e-9) @ steps
    return total / surfaces.neighbours.size


def _profile(surfaces: Surfaces, up: Array) -> tuple[float, float, float]:
    """The heights' extent, how far their median is below their middle, and their skewness."""
    heights = surfaces.points @ up
    low, median, high = np.quantile(heights, [0.03, 0.5, 0.97])
    blur = np.median(surfaces.spreads[:, 2])  # so that a bare plane's roughness says nothing
    extent, heights = high - low + blur, heights - surfaces.areas @ heights
    skew = surfaces.areas @ heights**3 / (surfaces.areas @ heights**2 + blur**2) ** 1.5
    return extent, (low + high - 2 * median) / extent, skew


def _columns(surfaces: Surfaces, up: Array, sizes: Array) -> tuple[float, float]:
    """Cut the scene into upright columns, and compare their two ends.

    Return by how much the lowest splat is coarser than the highest, and by how much the unbroken
    stretch that stands on the bottom is longer than the one that hangs from the top.
    """
    side = max(1 / 14, 3 * np.median(surfaces.spreads[:, 2]))
    heights = surfaces.points @ up / side
    columns = np.floor(surfaces.points @ across(up).T / side) @ [1, 1000]
    order = np.lexsort((heights, columns))
    heights, columns, sizes = heights[order], columns[order], sizes[order]
    _, bottoms, counts = np.unique(columns, return_index=True, return_counts=True)
    bottoms, tops = bottoms[counts > 5], (bottoms + counts - 1)[counts > 5]
    steps = np.diff(heights, prepend=-np.inf)
    is_break = (steps > 1) | (np.diff(columns, prepend=0) != 0)
    stretches = np.cumsum(is_break) - 1
    lengths = np.tanh(np.bincount(stretches, np.where(is_break, 0, steps)) / 3)[stretches]
    count = len(tops) + 10  # a handful of columns says little
    coarser, longer = ((values[bottoms] - values[tops]).sum() for values in (sizes, lengths))
    return coarser / count, longer / count
