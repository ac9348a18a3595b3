"""Which way a scene's coordinates point, and where their zero lies on a map."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sogstream.errors import FormatError, OptionError
from sogstream.model.arrays import Array
from sogstream.model.boxes import Point
from sogstream.text import brief

# For each axis that may point up, the degrees about x, y and z that turn it to -y.
UPRIGHTING = {
    "-y": (0, 0, 0),
    "z": (90, 0, 0),
    "y": (180, 0, 0),
    "-z": (-90, 0, 0),
    "x": (0, 0, -90),
    "-x": (0, 0, 90),
}
# The axes that then point east and north.
_EAST_AND_NORTH = {
    "-y": ("x", "z"),
    "z": ("x", "y"),
    "y": ("x", "-z"),
    "-z": ("x", "-y"),
    "x": ("y", "z"),
    "-x": ("-y", "z"),
}
_KEY = "sogstream_{}"


class Place(NamedTuple):
    """The attributes of `Info` that say what the coordinates mean."""

    up: str | None = None
    origin: Point | None = None
    crs: str | None = None

    @classmethod
    def checked(cls, up: Any, origin: Any, crs: Any) -> Place:
        if up is not None:
            up = checked_axis(up)
        if origin is not None:
            numbers = list(origin) if np.iterable(origin) else []
            if len(numbers) != 3 or not all(
                isinstance(n, Real) and math.isfinite(n) for n in numbers
            ):
                raise OptionError(f"origin is {brief(origin)}; expected east, north and height")
            if up is None:
                raise OptionError(
                    "an origin needs up, which says which axis is the height; declare both"
                )
            origin = tuple(map(float, numbers))
        if not isinstance(crs, str | None):
            raise OptionError(f"crs is {brief(crs)}; expected text, such as EPSG:32633")
        if crs is not None and origin is None:
            raise OptionError("a crs needs an origin in that system; declare both")
        return cls(up, origin, crs)

    @classmethod
    def recorded_in(cls, keys: Mapping[str, Any], name: str) -> Place:
        """Read what `as_keys` gave."""
        try:
            return cls.checked(*(keys.get(_KEY.format(field)) for field in cls._fields))
        except (OptionError, OverflowError) as error:
            raise FormatError(f"{name}: the recorded place is damaged: {error}") from None

    def as_keys(self) -> dict[str, Any]:
        """As JSON, under keys that other programs and a user's own attributes do not have."""
        values = self._asdict() | {"origin": self.origin and list(self.origin)}
        return {_KEY.format(field): value for field, value in values.items() if value}

    @property
    def turn(self) -> Array:
        """The matrix that takes coordinates to east, north and height. Without up, -y is taken."""
        up = self.up or "-y"
        return np.array([direction_of(axis) for axis in (*_EAST_AND_NORTH[up], up)])

    @property
    def to_map(self) -> Array:
        """The 4 x 4 matrix that gives a centre's place."""
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([self.turn, self.origin or (0, 0, 0)])
        return matrix

    def moved_to(self, zero: Array) -> Place:
        """The same place, once this point of the coordinates has become their zero."""
        if self.origin is None:
            return self
        east, north, height = (self.origin + self.turn @ zero).tolist()
        return self._replace(origin=(east, north, height))


NOWHERE = Place()


def checked_axis(up: Any) -> str:
    axis = up.removeprefix("+") if isinstance(up, str) and up[1:] in "xyz" else up
    if not isinstance(axis, str) or axis not in UPRIGHTING:
        raise OptionError(f"up is {brief(up)}; expected {', '.join(UPRIGHTING)}")
    return axis


def direction_of(axis: str) -> Array:
    return np.array([(-1.0 if "-" in axis else 1.0) if name in axis else 0.0 for name in "xyz"])


def nearest_axis(direction: Array) -> str:
    return max(UPRIGHTING, key=lambda axis: direction_of(axis) @ direction)
