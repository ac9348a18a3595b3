"""All that interprets a coordinate reference system, which takes pyproj."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.extras import require
from sogstream.model.arrays import Array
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


def on_tangent_plane(place: Place, centres: Array) -> Array:
    """True metres east, north and up of the origin, or without a system the turned centres."""
    turned = centres.astype(np.float64) @ place.turn.T
    if not (place.crs and place.origin):
        return turned
    frame, on_map = tangent_frame(place), turned + place.origin
    with np.errstate(invalid="ignore"):  # pyproj gives infinities for what is off the map
        return np.asarray((_earth_centred(place, *on_map.T) - frame[:3, 3]) @ frame[:3, :3])


def tangent_frame(place: Place) -> Array:
    """The 4 x 4 matrix from east, north and up at the origin to Earth-centred coordinates."""
    assert place.origin
    x, y, height = place.origin
    origin, above = _earth_centred(place, [x, x], [y, y], [height, height + 1000])
    up = (above - origin) / 1000
    longitude = math.atan2(up[1], up[0])
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    return np.vstack([np.column_stack([east, np.cross(up, east), up, origin]), (0, 0, 0, 1)])


def _earth_centred(place: Place, east: Any, north: Any, height: Any) -> Array:
    """Heights are taken as above the WGS 84 ellipsoid, whatever the system says of them."""
    degrees = _transformer(place.crs, "EPSG:4326").transform(east, north)
    return np.column_stack(_transformer("EPSG:4979", "EPSG:4978").transform(*degrees, height))


@lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def utm_place(up: str, longitude: float, latitude: float, height: float) -> Place:
    require("geo", "pyproj")
    import pyproj

    zone = int((longitude + 180) // 6) % 60 + 1
    crs = f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"
    return Place(up, (*pyproj.Proj(crs)(longitude, latitude), height), crs)
