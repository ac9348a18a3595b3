"""Where the camera of a preview stands, and how much it sees."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.ops.drawing.camera import LARGEST_RADIUS, UP_AXES, Camera, axes_of, sides_of
from sogstream.text import brief

# From the scene to the camera: to the right, up and to the front, as seen from the front.
DIRECTIONS = {
    "front": (0, 0, 1),
    "back": (0, 0, -1),
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "side": (1, 0, 0),
    "top": (0, 1, 0),
    "bottom": (0, -1, 0),
    "orbit": (0.5, 0.45, 0.75),
}
VIEWS = ("auto", *DIRECTIONS)
Size = int | tuple[int, int]
LARGEST_SIZE = 2048

_OUTLIERS = 0.01  # at each end of each axis
_MARGIN = 0.04  # on each side, as a share of the scene's longer side


class Sample(NamedTuple):
    """Of at least one splat. All values are finite."""

    centres: Array
    opacities: Array
    radii: Array  # each splat's largest scale


class Shot(NamedTuple):
    """A camera, before the size of its picture is known."""

    eye: Array
    axes: Array
    spans: Array  # the width and the height to show; in perspective, at a depth of 1
    perspective: bool
    near: float
    distance: float  # to the subject
    up: Array
    is_inside: bool = False  # so that a picture of any shape is filled, and needs no wider lens

    def camera(self, size: Size) -> Camera:
        if isinstance(size, int):
            zoom = float(size / self.spans.max())
            width, height = np.maximum(1, np.rint(zoom * self.spans)).astype(int).tolist()
        else:
            (width, height), zooms = size, size / self.spans
            zoom = float(zooms.max() if self.is_inside else zooms.min())
        cap = min(LARGEST_RADIUS, width, height)
        return Camera(self.eye, self.axes, zoom, width, height, self.perspective, cap, self.near)

    def keywords(self, size: Size) -> dict[str, Any]:
        """The same camera as `render` takes it, in plain numbers."""
        span = self.spans[1] if isinstance(size, int) else size[1] / self.camera(size).zoom
        target = self.eye + self.distance * self.axes[2]
        points = {"eye": self.eye, "target": target, "up": self.up + 0.0}  # without -0
        lens = (
            {"fov": math.degrees(2 * math.atan(span / 2))}
            if self.perspective
            else {"height": float(span)}
        )
        return {name: tuple(point.tolist()) for name, point in points.items()} | lens


def checked_size(size: Any) -> Size:
    """The pixels along the longer side, or a width and a height, which may be written 600x315."""
    if isinstance(size, str) and re.fullmatch("[0-9]{1,9}(x[0-9]{1,9})?", size):
        size = [*map(int, size.split("x"))] if "x" in size else int(size)
    if np.iterable(size):
        width, height = sides_of(size)
        return width, height
    if size not in range(1, LARGEST_SIZE + 1):
        raise OptionError(f"the size is {brief(size)}; expected 1 to {LARGEST_SIZE} pixels")
    return int(size)


def frame(sample: Sample, axes: Array, *, perspective: bool, radii: float = 3) -> Shot:
    """A shot along these axes that the scene fills; in perspective, from so many of its radii."""
    seen = axes @ sample.centres.T
    kept = _subject(seen, sample.opacities, sample.radii)
    seen, reach = seen[:, kept], 2 * np.median(sample.radii[kept])
    low, high = seen.min(axis=1), seen.max(axis=1)
    eye = (low + high) / 2
    # What is nearer than the subject would only hide the subject.
    nearest = low[2] - (_MARGIN * (high - low).max() + reach or 1)
    if perspective:
        radius = np.linalg.norm(seen - eye[:, None], axis=0).max() + reach
        eye[2] -= radii * (radius or 1)
        depths = seen[2] - eye[2]
        for _ in range(3):  # each step moves the camera sideways, to centre what the camera sees
            places = (seen[:2] - eye[:2, None]) / depths
            low, high = places.min(axis=1), places.max(axis=1)
            eye[:2] += (low + high) / 2 * depths.mean()
        reach /= depths.mean()
    else:
        eye[2] = nearest
    spans = (high - low)[:2] + 2 * reach
    longest = spans.max() or 1.0
    spans = np.maximum(spans, longest / 4) + 2 * _MARGIN * longest
    distance = float(seen[2].mean() - eye[2])
    return Shot(eye @ axes, axes, spans, perspective, float(nearest - eye[2]), distance, -axes[1])


def axes_towards(direction: str, up: str) -> Array:
    upward, front = np.array(UP_AXES[up], np.float64)
    right, above, before = DIRECTIONS[direction]
    backward = right * np.cross(upward, front) + above * upward + before * front
    return axes_of(-backward, upward if right or before else -above * front)


def _subject(seen: Array, opacities: Array, radii: Array) -> Array:
    """The indices of the centres to frame: all but a faint haze, a backdrop and far outliers."""
    kept = np.flatnonzero(opacities >= min(0.02, opacities.max() / 10))
    distances = np.linalg.norm(seen - np.median(seen[:, kept], axis=1, keepdims=True), axis=0)
    # A sky and a distant street can be a good share of the splats, but are far and coarse.
    is_far = distances > 4 * np.quantile(distances[kept], 0.7)
    is_coarse = radii > 4 * np.median(radii[kept])
    if is_coarse[is_far].sum() > is_far.sum() / 2:
        kept = kept[~is_far[kept]]

    seen, weights = seen[:, kept], opacities[kept].clip(1e-6)
    ends = [_OUTLIERS, 1 - _OUTLIERS]
    low, high = np.quantile(seen, ends, axis=1, method="inverted_cdf")
    # Depth stays unweighted, or the near plane would cut off what is translucent.
    low[:2], high[:2] = np.quantile(seen[:2], ends, 1, method="inverted_cdf", weights=weights)
    # Take back what lies just outside, such as the tip of a spire.
    reach = 0.25 * (high - low)[:2].max()
    return kept[np.flatnonzero(((low - reach <= seen.T) & (high + reach >= seen.T)).all(axis=1))]
