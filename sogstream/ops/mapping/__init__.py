"""Maps: a grid of pixels on the ground, drawn from straight above in tiles."""

import math
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.text import brief


def checked_bounds(bounds: Any) -> list[float]:
    """West, south, east and north, which may be written with commas between them."""
    given = list(bounds) if np.iterable(bounds) else []
    if isinstance(bounds, str):
        with suppress(ValueError):
            given = [*map(float, bounds.split(","))]
    edges = [float(edge) for edge in given if isinstance(edge, Real) and math.isfinite(edge)]
    if not (len(given) == len(edges) == 4 and edges[0] < edges[2] and edges[1] < edges[3]):
        raise OptionError(f"the bounds are {brief(bounds)}; expected west, south, east, north")
    return edges
