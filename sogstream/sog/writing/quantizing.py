"""Centres and rotations to their codes."""

import numpy as np

from sogstream.sog.rotations import FIRST_TAG
from sogstream.sog.tables import Array

_LAST_POSITION = 65535


def logarithms(positions: Array) -> Array:
    """Positions in the domain where their codes are evenly spaced."""
    wide = positions.astype(np.float64)
    return np.asarray(np.copysign(np.log1p(abs(wide)), wide))


def centres(positions: Array, position_range: Array) -> Array:
    """(n, 3) positions to 16-bit codes."""
    least, greatest = position_range
    span = np.where(greatest == least, 1, greatest - least)
    steps = (logarithms(positions) - least) * (_LAST_POSITION / span)
    return np.asarray(np.rint(steps).clip(0, _LAST_POSITION), np.uint16)


def rotations(quats: Array, version: int) -> Array:
    """(n, 4) quaternions of any length but zero to texels."""
    unit = quats.T.astype(np.float64, order="C")
    unit /= np.sqrt((unit * unit).sum(axis=0))
    channels = _exponential_map(unit) if version >= 3 else _smallest_three(unit)
    return np.stack([np.rint(one).clip(0, 255).astype(np.uint8) for one in channels], axis=1)


def _smallest_three(unit: Array) -> list[Array]:
    largest = abs(unit).argmax(axis=0)
    # A quaternion and its negative are one rotation, and the component left out is not negative.
    factor = np.copysign(127.5 * np.sqrt(2), np.take_along_axis(unit, largest[None], axis=0)[0])
    kept = [np.where(largest > place, unit[place], unit[place + 1]) for place in range(3)]
    return [*(component * factor + 127.5 for component in kept), FIRST_TAG + largest]


def _exponential_map(unit: Array) -> list[Array]:
    w, vector = unit[0], unit[1:]
    length = np.sqrt((vector * vector).sum(axis=0))
    factor = np.arctan2(length, abs(w)) * (127 * 2 / np.pi) / np.where(length > 0, length, 1)
    return [*(vector * np.copysign(factor, w) + 128), np.full(len(w), 255)]
