"""Boxes around centres, as arrays of a least and a greatest corner. NaN is for an unknown box."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from sogstream.model.arrays import Array, scratch

Point: TypeAlias = tuple[float, float, float]
Box: TypeAlias = tuple[Point, Point]


def as_box(corners: Any) -> Box:
    (x0, y0, z0), (x1, y1, z1) = np.asarray(corners, np.float64).tolist()
    return (x0, y0, z0), (x1, y1, z1)


NO_BOX = np.array([[np.inf] * 3, [-np.inf] * 3], np.float32)  # around nothing


def reaches(boxes: Array, low: Array, high: Array) -> Array:
    """Which of these boxes, (n, 2, 3), may hold a point of another."""
    return np.asarray(~(np.maximum(low, boxes[:, 0]) > np.minimum(high, boxes[:, 1])).any(axis=1))


def box_of(centres: Array) -> Array:
    """Of at most `STEP` centres, (n, 3), because scratch memory is kept."""
    axes = scratch("axes", centres.shape[::-1], centres.dtype)
    axes[...] = centres.T
    return np.array([axes.min(axis=1), axes.max(axis=1)])


def finite_box_of(centres: Array) -> Array:
    if np.isfinite(box := box_of(centres)).all():
        return box
    finite = centres[np.isfinite(centres).all(axis=1)]
    return box_of(finite) if len(finite) else NO_BOX


def union(boxes: Iterable[Array]) -> Array:
    corners = np.array([NO_BOX, *boxes])
    return np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)])


def as_bounds(box: Array) -> Box:
    """For `info`, which has a point where there is nothing to bound."""
    return as_box(box if (box[0] <= box[1]).all() else np.zeros((2, 3)))
