"""Standing a scene up and putting it on a map. Each move is a lazy transform."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sogstream.errors import FormatError, OptionError
from sogstream.model.arrays import Array
from sogstream.model.places import UPRIGHTING, Place, direction_of
from sogstream.model.view import View
from sogstream.notes import note
from sogstream.ops import projections
from sogstream.ops.transforming import Transform, numbers_of, transformed
from sogstream.spelling import option

_SAMPLE = 2**19  # of the centres, for their median
_DECLARE_UP = option("up", "AXIS", call="with_info(up=...)")


def declared(view: View, changes: Mapping[str, Any]) -> View:
    """Set a caller's `up`, `origin` or `crs`. Without an origin, the old CRS has no meaning."""
    values = view.info.place._asdict() | (
        {"crs": None} if changes.get("origin", ...) is None else {}
    )
    values |= changes
    if is_new_system := changes.get("crs") is not None:
        values["crs"] = projections.projected_system(changes["crs"]).to_string()
    place = Place.checked(**values)
    if is_new_system:
        projections.site_of(place)
    return view.with_place(place)


def upright(view: View) -> View:
    if (up := view.info.up or _guessed_up(view)) is None:
        raise OptionError(
            f"{view.name} does not say or show which way is up; declare it with " + _DECLARE_UP
        )
    note(f"turned {up} to -y" if up != "-y" else "found it upright")
    return transformed(declared(view, {"up": up}), Transform.of(UPRIGHTING[up]))


def straightened(view: View) -> View:
    from sogstream.ops.standing.floors import find_floor

    up = view.info.up or _guessed_up(view) or "-y"
    if (floor := find_floor(view, axis := direction_of(up))) is None:
        raise OptionError(
            f"{view.name} shows no floor that is within 15 degrees of level, with {up} up; "
            "if another axis is up, declare it with " + _DECLARE_UP
        )
    normal, height = floor
    tilt = math.degrees(math.acos(min(1, float(normal @ axis))))
    note(f"took out a tilt of {tilt:.2f} degrees, and moved the floor from {height:.3g} to 0")
    levelling = Transform.of([1 + normal @ axis, *np.cross(normal, axis)])
    return _with_zero_at(transformed(declared(view, {"up": up}), levelling), height * axis)


def georeferenced(view: View, point: Sequence[float]) -> View:
    longitude, latitude, height = checked_point(point)
    if (up := view.info.up) is None:
        raise OptionError(
            f"{view.name} does not say which way is up; declare it with " + _DECLARE_UP
        )
    if view.info.crs is not None:
        raise OptionError(f"{view.name} is on a map already, in {view.info.crs}")
    place = projections.utm_place(up, longitude, latitude, height)
    site = projections.site_of(place)
    note(f"placed it in {place.crs}")
    half = math.radians(site.convergence) / 2
    onto_grid = Transform.of([math.cos(half), *math.sin(half) * direction_of(up)], site.scale)
    return transformed(view, onto_grid).with_place(place)


def checked_point(point: Sequence[float]) -> list[float]:
    numbers = numbers_of(point, "the point", "a longitude, a latitude and any height", (2,), (3,))
    if not (abs(numbers[0]) <= 180 and -80 <= numbers[1] <= 84):
        raise OptionError(
            "UTM reaches longitudes of -180 to 180 and latitudes of -80 to 84, and the longitude "
            f"comes first; the point is {numbers[0]:g}, {numbers[1]:g}"
        )
    return [*numbers.tolist(), 0.0][:3]


def recentred(view: View, origin: Sequence[float] | None) -> View:
    place = view.info.place
    if origin is not None:
        if place.origin is None:
            raise OptionError(f"{view.name} has no place, so it is recentred without an origin")
        wanted = Place.checked(place.up, origin, place.crs)
        zero = place.turn.T @ (np.array(wanted.origin) - place.origin)
        return _with_zero_at(view, zero).with_place(wanted)
    from sogstream.ops.sampling import sample

    if not len(centres := sample(view, ["means"], _SAMPLE)["means"]):
        return view
    zero = np.median(centres, axis=0).astype(np.float64)
    note("moved the zero to ({:.6g}, {:.6g}, {:.6g})".format(*zero))
    return _with_zero_at(view, zero)


def on_one_origin(views: Sequence[View]) -> list[View]:
    """Move scenes that have places onto the first one's origin, so that they can be joined."""
    first = views[0]
    moved = []
    for view in views:
        check_share_a_map(first, view)
        if first.info.origin and view.info.up != first.info.up:
            raise FormatError(
                f"{view.name} has {view.info.up} up, but {first.name} has {first.info.up}; "
                "stand both upright first"
            )
        try:
            moved.append(recentred(view, first.info.origin) if first.info.origin else view)
        except OptionError:
            raise FormatError(
                f"{view.name} is too far from {first.name} for float32 to hold both"
            ) from None
    return moved


def check_share_a_map(first: View, second: View) -> None:
    def whereabouts(view: View) -> str:
        return (
            "no place" if view.info.origin is None else f"a place in {view.info.crs or 'no system'}"
        )

    if whereabouts(first).upper() != whereabouts(second).upper():
        raise FormatError(
            f"{second.name} has {whereabouts(second)}, but {first.name} has {whereabouts(first)}; "
            "first give both an origin in one system, each in a conversion of its own"
        )


def between_coordinates(view: View, other: View) -> Array:
    """The 4 x 4 matrix from one scene's coordinates to those of the same place in another."""
    check_share_a_map(view, other)
    if view.info.origin is None:
        return np.eye(4)
    return np.asarray(np.linalg.inv(other.info.place.to_map) @ view.info.place.to_map)


def _with_zero_at(view: View, zero: Array) -> View:
    return transformed(view, Transform.of(translation=-zero)).with_place(
        view.info.place.moved_to(zero)
    )


def _guessed_up(view: View) -> str | None:
    from sogstream.ops.standing.guessing import guess_up

    if up := guess_up(view):
        note(f"guessed that {up} is up")
    return up
