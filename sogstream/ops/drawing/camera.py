"""Where a picture is taken from, and how points map to its pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.text import brief

# For each axis that may point up: that axis and the one to the front, in the file's frame.
# Viewers show (-x, -y, z), so -y is usual. With z up, the top view is a map: x east, y north.
UP_AXES = {
    "-y": ((0, -1, 0), (0, 0, 1)),
    "y": ((0, 1, 0), (0, 0, 1)),
    "z": ((0, 0, 1), (0, -1, 0)),
    "-z": ((0, 0, -1), (0, 1, 0)),
    "x": ((1, 0, 0), (0, 0, 1)),
    "-x": ((-1, 0, 0), (0, 0, 1)),
}
UP_AXES |= {f"+{axis}": UP_AXES[axis] for axis in "xyz"}
LARGEST_SIDE = 8192
LARGEST_RADIUS = 1024  # in pixels; viewers lower it to the shorter side of a small picture
_FURTHEST = 2**25  # in pixels; at this depth, float32 rounds to steps of four pixels


class Camera(NamedTuple):
    eye: Array
    axes: Array  # unit rows: right, down and forward
    zoom: float  # pixels in a unit of the scene; in perspective, at a depth of 1
    width: int
    height: int
    perspective: bool
    largest_radius: int  # in pixels; viewers shrink larger splats, which would veil the picture
    near: float = 0  # centres up to this depth are not drawn

    def sees(self, offsets: Array) -> Array:
        """Offsets from the eye, (3, n), as right, down and depth."""
        # Written out, because the rounding of a matrix product can depend on the size of a block.
        x, y, z = offsets
        return np.array([a * x + b * y + c * z for a, b, c in self.axes.tolist()])


def axes_of(forward: Array, up: Array) -> Array:
    """A camera's right, down and forward. `up` need not be at right angles to `forward`."""
    forward = forward / math.hypot(*forward)
    right = np.cross(forward, up / math.hypot(*up))
    if math.hypot(*right) < 1e-9:
        raise OptionError(
            "the camera looks along `up`; pass as `up` the direction of the picture's top edge"
        )
    right /= math.hypot(*right)
    return np.array([right, np.cross(forward, right), forward])


def look_at(
    eye: Sequence[float],
    target: Sequence[float],
    up: str | Sequence[float],
    fov: float,
    height: float | None,
    size: Sequence[int],
) -> Camera:
    """The camera for a caller's arguments, which are checked."""
    upward = _vector("up", UP_AXES[up][0] if isinstance(up, str) and up in UP_AXES else up)
    position = _vector("eye", eye)
    forward = _vector("target", target) - position
    if not forward.any():
        raise OptionError("the eye and the target are the same point; expected two points")
    if not upward.any():
        raise OptionError(f"up is {brief(up)}; expected a direction")
    columns, rows = sides_of(size)
    if height is None:
        if not _is_between(0, fov, 180):
            raise OptionError(f"the fov is {brief(fov)}; expected degrees between 0 and 180")
        span = 2 * math.tan(math.radians(fov) / 2)
    elif _is_between(0, height, math.inf):
        span = float(height)
        if rows * math.hypot(*forward) > _FURTHEST * span:
            raise OptionError(
                "the eye is too far from the target to sort splats by depth at a height of "
                f"{brief(height)}; move the eye nearer, which keeps the picture's scale"
            )
    else:
        raise OptionError(f"the height is {brief(height)}; expected a number of units above 0")
    # Orthographic tiles of any size must join, so their cap does not follow the picture.
    cap = min(LARGEST_RADIUS, columns, rows) if height is None else LARGEST_RADIUS
    return Camera(
        position, axes_of(forward, upward), rows / span, columns, rows, height is None, cap
    )


def _vector(name: str, value: str | Sequence[float]) -> Array:
    try:
        vector = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        vector = np.full(3, np.nan)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise OptionError(f"{name} is {brief(value)}; expected three finite numbers, x y z")
    return vector


def sides_of(size: Any) -> list[int]:
    sides = list(size) if np.iterable(size) else []
    if len(sides) != 2 or not all(
        isinstance(side, Integral) and _is_between(0, side, LARGEST_SIDE + 1) for side in sides
    ):
        raise OptionError(
            f"the size is {brief(size)}; expected a width and a height, 1 to {LARGEST_SIDE} pixels"
        )
    return [int(side) for side in sides]


def _is_between(low: float, value: object, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def checked_colour(background: str | Sequence[int]) -> tuple[int, ...]:
    from PIL import ImageColor

    try:
        channels = np.array(
            ImageColor.getrgb(background) if isinstance(background, str) else background
        )
    except ValueError:
        channels = np.empty(0)
    if (
        channels.shape != (3,)
        or channels.dtype.kind not in "iu"
        or (channels != channels.clip(0, 255)).any()
    ):
        raise OptionError(
            f"the background is {brief(background)}; "
            "expected a colour's name, '#rrggbb', or three integers from 0 to 255"
        )
    return tuple(channels.tolist())
