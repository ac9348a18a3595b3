"""Leaving out, before anything is fetched, the parts that a camera cannot see."""

from __future__ import annotations

from itertools import product

import numpy as np

from sogstream.model.arrays import Array
from sogstream.model.view import View, narrowed_to
from sogstream.ops.drawing.camera import Camera
from sogstream.ops.drawing.footprints import REACH, Style

_CORNERS = np.array(list(product((False, True), repeat=3)))


@np.errstate(all="ignore")
def in_sight(view: View, camera: Camera, style: Style) -> View:
    """Without the parts, and the chunks of a store, of which no splat can reach the picture."""
    kept = []
    for index, (piece, box) in enumerate(zip(view.pieces, view.boxes(), strict=True)):
        if not np.isfinite(box).all():
            kept.append((index, piece.rows))
        elif (region := _region(camera, style, box, piece.part.largest_scale)) is not None:
            is_whole = (region[0] <= box[0]).all() and (box[1] <= region[1]).all()
            kept.append((index, piece.rows if is_whole else piece.part.near(piece.rows, *region)))
    return narrowed_to(view, kept)


@np.errstate(all="ignore")
def within_depths(view: View, camera: Camera, nearest: float, furthest: float) -> View:
    """Without the parts whose centres are all nearer, or all further."""
    kept = []
    for index, box in enumerate(view.boxes()):
        depths = _corners(camera, box)[2]
        if not (depths.max() < nearest or depths.min() > furthest):
            kept.append((index, view.pieces[index].rows))
    return narrowed_to(view, kept)


def _corners(camera: Camera, box: Array) -> Array:
    """As the camera sees them, (3, 8). The box grows by more than float32 can be off."""
    offsets = box - camera.eye
    slack = 1e-5 * abs(offsets).max()
    return camera.sees(np.where(_CORNERS, offsets[1] + slack, offsets[0] - slack).T)


def _region(camera: Camera, style: Style, box: Array, scale: float) -> Array | None:
    """A box around those centres within `box` that may show, if there can be any."""
    corners = _corners(camera, box)
    near, far = max(corners[2].min(), camera.near), corners[2].max()
    if far <= camera.near:
        return None
    # How far a visible centre can be from the camera's axis; in perspective, at a depth of 1.
    picture = np.array([[camera.width], [camera.height]]) / 2 / camera.zoom
    limits = picture + camera.largest_radius / camera.zoom
    blurred, radius = picture + style.blur_radius / camera.zoom, REACH * scale
    if not camera.perspective:
        limits = np.minimum(limits, blurred + radius)
    elif radius < near:  # perspective stretches a splat by up to 1 + its distance from the axis
        limits = np.minimum(limits, (blurred * near + radius) / (near - radius))

    bounds = limits * corners[2] if camera.perspective else limits
    if (corners[:2] > bounds).all(axis=1).any() or (corners[:2] < -bounds).all(axis=1).any():
        return None
    depths = np.where(_CORNERS[:, 2], far, near)
    across = np.where(_CORNERS.T[:2], limits, -limits) * (depths if camera.perspective else 1)
    frustum = np.vstack([across, depths]).T @ camera.axes + camera.eye
    region = np.array([frustum.min(axis=0), frustum.max(axis=0)])
    return region if (region[0] <= box[1]).all() and (box[0] <= region[1]).all() else None
