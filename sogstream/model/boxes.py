"""Boxes around centres: a least and a greatest corner. NaN stands for what is not known."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from sogstream.model.arrays import STEP, Array, scratch

Point: TypeAlias = tuple[float, float, float]
Box: TypeAlias = tuple[Point, Point]


def as_box(corners: Any) -> Box:
    (x0, y0, z0), (x1, y1, z1) = np.asarray(corners, np.float64).tolist()
    return (x0, y0, z0), (x1, y1, z1)


UNKNOWN = as_box(np.full((2, 3), np.nan))
NO_BOX = np.array([[np.inf] * 3, [-np.inf] * 3], np.float32)  # the box of no centres


def reaches(boxes: Array, low: Array, high: Array) -> Array:
    """Return a mask of the (n, 2, 3) boxes that may overlap the box from `low` to `high`."""
    return np.asarray(~(np.maximum(low, boxes[:, 0]) > np.minimum(high, boxes[:, 1])).any(axis=1))


def is_known_box(box: Box) -> bool:
    return not np.isnan(box).any()


def box_of(centres: Array) -> Array:
    """Measure the box of (n, 3) centres. An axis on which a centre is NaN is NaN."""
    boxes = []
    for start in range(0, len(centres), STEP):
        some = centres[start : start + STEP]
        axes = scratch("axes", some.shape[::-1], some.dtype)
        axes[...] = some.T
        boxes.append(np.array([axes.min(axis=1), axes.max(axis=1)]))
    return union(boxes)


def finite_box_of(centres: Array) -> Array:
    """Measure the box of the finite centres. A scene's bounds are such a box."""
    if np.isfinite(box := box_of(centres)).all():
        return box
    return box_of(centres[np.isfinite(centres).all(axis=1)])


def union(boxes: Iterable[Array]) -> Array:
    corners = np.array([NO_BOX, *boxes])
    return np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)])


def bounds_of(boxes: Iterable[Array]) -> Box:
    """Join the boxes of a scene's blocks. Where there is no centre, the bounds are a point."""
    box = union(boxes)
    return as_box(box if (box[0] <= box[1]).all() else np.zeros((2, 3)))
