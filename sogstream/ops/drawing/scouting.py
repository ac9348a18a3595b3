"""Choosing where to take a picture from: outside an object, or inside a room.

Many cameras are tried, so each gets only a glimpse: the nearest sampled centres in coarse pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sogstream.model.arrays import Array
from sogstream.model.places import direction_of
from sogstream.ops.drawing.camera import UP_AXES, axes_of
from sogstream.ops.drawing.framing import Sample, Shot, frame
from sogstream.ops.standing.floors import lowest_floor
from sogstream.ops.standing.surfaces import Surfaces, level_near, unit

_PIXELS = 40  # along a glimpse's side
_ELEVATION, _OVER_FLAT = math.radians(20), math.radians(40)
_SPANS_INSIDE = (1.6, 1.07)  # at a depth of 1, which is 56 degrees high
_EYES, _SECTORS = 14, 24
_OFF_SQUARE = 0.35  # in radians; a view that is square to the axes shows no depth
_HIGHEST_EYE = 0.35  # in radii of the subject
_CLEAR = 0.25  # the share of a picture that may be hidden
_ENCLOSED = 0.8  # the share of the horizon that a room closes, from most of its floor


def scout(surfaces: Surfaces, axis: str, sample_all: Callable[[], Sample], count: int) -> Shot:
    """The surfaces are the subject's. `sample_all` reads all `count` splats, backdrop too."""
    up = direction_of(axis)
    floor = lowest_floor(surfaces, level_near(surfaces, up))
    if floor and math.cos(math.radians(30)) < floor.normal @ up < math.cos(math.radians(3)):
        up = floor.normal  # a scan that lies askew is drawn level
    front = np.array(UP_AXES[axis][1], np.float64)
    front = unit(front - (front @ up) * up)
    compass = np.array([front, np.cross(up, front)])
    if floor and len(eyes := _eyes_inside(surfaces, floor.middle, up, compass)):
        return _from_inside(surfaces, eyes, up, compass)
    # A backdrop or floaters may lie between the subject and the usual distance.
    shots, everything = _from_outside(surfaces, up, compass), sample_all()
    for shot in shots:
        if _hidden(shot, everything, count) <= _CLEAR:
            # Even then, the sample can miss a few splats just before the lens.
            return shot._replace(near=shot.near / 2)
    return shots[0]


def _headings(compass: Array, count: int, start: float = 0) -> Array:
    angles = start + np.arange(count) * 2 * math.pi / count
    return np.asarray(np.column_stack([np.cos(angles), np.sin(angles)]) @ compass)


def _from_outside(surfaces: Surfaces, up: Array, compass: Array) -> list[Shot]:
    """The best side, from ever nearer."""
    points = surfaces.points
    middle, sides = (
        np.quantile(points, 0.5, axis=0),
        np.ptp(np.quantile(points @ np.vstack([compass, up]).T, [0.05, 0.95], axis=0), axis=0),
    )
    elevation = _OVER_FLAT if sides[2] < 0.3 * sides[:2].min() else _ELEVATION
    backs = math.cos(elevation) * _headings(compass, 8, _OFF_SQUARE) + math.sin(elevation) * up
    distance = 3 * np.quantile(np.linalg.norm(points - middle, axis=1), 0.95)
    scores = []
    for back in backs:
        detail, _, _ = _glimpse(surfaces, middle + distance * back, axes_of(-back, up), (0.7, 0.7))
        scores.append(detail * (1 + 0.1 * back @ compass[0]))  # files tend to face the front
    radii = np.full(len(points), np.median(surfaces.spreads[:, 2]) * surfaces.radius)
    sample = Sample(surfaces.centre + surfaces.radius * points, np.ones(len(points)), radii)
    axes, shots = axes_of(-backs[np.argmax(scores)], up), []
    for distance in 3, 2.2, 1.6, 1.2:
        width, height = (shot := frame(sample, axes, perspective=True, radii=distance)).spans
        spans = np.array([max(width, 0.75 * height), max(height, width * 9 / 16)])
        shots.append(shot._replace(spans=spans, up=up))
    return shots


def _hidden(shot: Shot, everything: Sample, count: int) -> float:
    """About how much of the picture is covered by what is nearer than the subject."""
    seen = (everything.centres - shot.eye) @ shot.axes.T
    rows = np.flatnonzero((seen[:, 2] > 0) & (seen[:, 2] < shot.near))
    places, radii = seen[rows, :2] / seen[rows, 2:], everything.radii[rows] / seen[rows, 2]
    is_in_view = (abs(places) < shot.spans / 2 + radii[:, None]).all(axis=1)
    shares = np.minimum(math.pi * radii**2 / shot.spans.prod(), 1) * everything.opacities[rows]
    return float(shares @ is_in_view * count / len(everything.centres))


def _eyes_inside(surfaces: Surfaces, floor: Array, up: Array, compass: Array) -> Array:
    """Free points at eye level over the floor, or none unless the scene surrounds most of them."""
    heights = (surfaces.points - floor) @ up
    eye_height = min(0.55 * np.quantile(heights, 0.97), _HIGHEST_EYE)
    on_floor = np.flatnonzero(abs(heights) < 0.1 * eye_height)
    around = surfaces.points[abs(heights - eye_height) < 0.4 * eye_height] @ compass.T
    if eye_height < 0.03 or not len(on_floor) or not len(around):
        return np.empty((0, 3))
    # Spots are drawn by area, since splats crowd on whatever was photographed most.
    totals = surfaces.areas[on_floor].cumsum()
    spots = surfaces.points[
        on_floor[totals.searchsorted(np.linspace(0, totals[-1], 4 * _EYES, False))]
    ]
    closed_shares, clearances = [], []
    for spot in spots @ compass.T:
        across, along = (around - spot).T
        sectors = ((np.arctan2(across, along) / (2 * math.pi) + 0.5) * _SECTORS).astype(np.intp)
        closed_shares.append((np.bincount(sectors, minlength=_SECTORS)[:_SECTORS] >= 3).mean())
        clearances.append(np.quantile(np.hypot(across, along), 0.002))
    is_inside = np.array(closed_shares) >= _ENCLOSED
    if is_inside.mean() < 0.5:
        return np.empty((0, 3))
    freest = np.argsort(-np.array(clearances)[is_inside])[:_EYES]
    return np.asarray(spots[is_inside][freest] + eye_height * up)


def _from_inside(surfaces: Surfaces, eyes: Array, up: Array, compass: Array) -> Shot:
    def score(camera: tuple[Array, Array]) -> float:
        detail, coverage, depth = _glimpse(surfaces, *camera, _SPANS_INSIDE)
        return detail * coverage**2 * depth

    views = [axes_of(heading - 0.15 * up, up) for heading in _headings(compass, 8)]
    eye, axes = max(((eye, axes) for eye in eyes for axes in views), key=score)
    position = surfaces.centre + surfaces.radius * eye
    return Shot(position, axes, np.array(_SPANS_INSIDE), True, 0, surfaces.radius / 2, up, True)


def _glimpse(
    surfaces: Surfaces, eye: Array, axes: Array, spans: tuple[float, float]
) -> tuple[float, float, float]:
    """How much detail a camera sees, the share of its picture that is filled, and a near depth."""
    x, y, depths = axes @ (surfaces.points - eye).T
    seen = np.flatnonzero((2 * abs(x) < spans[0] * depths) & (2 * abs(y) < spans[1] * depths))
    if not len(seen):
        return 0, 0, 0
    depths = depths[seen]
    columns, rows = (
        ((values[seen] / depths / span + 0.5) * _PIXELS).astype(np.intp)
        for values, span in zip((x, y), spans, strict=True)
    )
    pixels = rows * _PIXELS + columns
    nearest = np.full(_PIXELS**2, np.inf)
    np.minimum.at(nearest, pixels, depths)
    is_shown = depths < nearest[pixels] + 0.1
    pixels, counts = pixels[is_shown], np.bincount(pixels[is_shown], minlength=_PIXELS**2)
    # Without colours, steps in position stand in for edges.
    colours = surfaces.fields.get("colors", surfaces.points)[seen[is_shown]]
    sums = np.array([np.bincount(pixels, channel, _PIXELS**2) for channel in colours.T])
    picture = (sums / np.where(counts, counts, np.nan)).reshape(3, _PIXELS, _PIXELS)
    edges = sum(np.nansum(abs(np.diff(picture, axis=axis))) for axis in (1, 2))
    # The side that was photographed most has the most splats.
    detail = math.sqrt((1 + edges) * len(pixels))
    return detail, float((counts > 0).mean()), float(np.quantile(nearest[counts > 0], 0.05))
