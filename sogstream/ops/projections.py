"""All that interprets a coordinate reference system, which takes pyproj."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from sogstream.errors import OptionError
from sogstream.extras import require
from sogstream.model.places import Place
from sogstream.spelling import Message
from sogstream.text import brief

_MOST_DISTORTION = 0.01


class Site(NamedTuple):
    """How a system's grid lies at one point."""

    longitude: float
    latitude: float
    scale: float  # the grid's metres in a true one
    convergence: float  # the degrees by which the grid's north lies clockwise of true north


def projected_system(crs: Any) -> Any:
    """pyproj's CRS, unless a scene in metres could not be placed in that system."""
    require("geo", "pyproj")
    import pyproj

    try:
        system = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise OptionError(
            f"the crs {brief(crs)} is unknown; expected one such as EPSG:32633"
        ) from None
    axes = system.axis_info
    if not system.is_projected:
        fault = "is not projected; to place a scene at a longitude and a latitude, use "
        fault += Message("georeference", for_the_shell="--georeference")
    elif any(axis.unit_conversion_factor != 1 for axis in axes):
        fault = "is not in metres"
    elif {axis.direction for axis in axes[:2]} != {"east", "north"}:
        fault = "has other axes than east and north"
    elif "Pseudo Mercator" in system.to_wkt():
        fault = "is Web Mercator, whose scale is not 1; use the site's UTM zone"
    else:
        return system
    raise OptionError(f"the crs {brief(crs)} " + fault)


def site_of(place: Place) -> Site:
    """The grid at a place's origin. A system that cannot serve there is refused."""
    system = projected_system(place.crs)
    import pyproj

    assert place.origin
    projection = pyproj.Proj(system)
    longitude, latitude = projection(*place.origin[:2], inverse=True)
    factors = projection.get_factors(longitude, latitude)
    scales = factors.meridional_scale, factors.parallel_scale
    if not all(abs(scale - 1) <= _MOST_DISTORTION for scale in scales):
        raise OptionError(
            f"the crs {brief(place.crs)} has a scale of {max(scales):.3g} at the origin, and needs "
            "one within 1% of 1; check the origin, or use the site's UTM zone"
        )
    return Site(longitude, latitude, math.sqrt(factors.areal_scale), factors.meridian_convergence)


def system_of(place: Place) -> Any:
    """pyproj's CRS for a map of this place, or None if the place has no CRS."""
    if place.crs is None:
        return None
    system = projected_system(place.crs)
    site_of(place)
    return system


def utm_place(up: str, longitude: float, latitude: float, height: float) -> Place:
    require("geo", "pyproj")
    import pyproj

    zone = int((longitude + 180) // 6) % 60 + 1
    crs = f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"
    return Place(up, (*pyproj.Proj(crs)(longitude, latitude), height), crs)
