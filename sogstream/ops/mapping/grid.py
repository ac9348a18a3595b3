"""Which pixels a map has.

By default a map takes the box of the middle 96% of the centres, and those within half that box's
longer side. The many small parts of a streamed scene count by their stated boxes, and are not read.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.notes import note
from sogstream.ops.mapping import checked_bounds
from sogstream.ops.sampling import sample
from sogstream.text import brief

_LONGEST_SIDE = 2**20  # in pixels; float32 places a footprint there to a sixteenth of a pixel
_SAMPLE = 2**18
_OUTLIERS = 0.02  # at each end of each axis


class Grid(NamedTuple):
    resolution: float
    west: int  # this and the rest are in pixels
    north: int
    width: int
    height: int

    @property
    def transform(self) -> tuple[float, ...]:
        """From a column and a row to east and north, in GDAL's order."""
        step = self.resolution
        return self.west * step, step, 0, self.north * step, 0, -step


def check_resolution(resolution: object) -> None:
    if not (isinstance(resolution, Real) and 0 < float(resolution) < math.inf):
        raise OptionError(f"the resolution is {brief(resolution)}; expected a length above 0")


def grid_of(view: View, resolution: float, bounds: Sequence[float] | None, most: int) -> Grid:
    check_resolution(resolution)
    resolution = float(resolution)
    edges = _bounds_without_strays(view) if bounds is None else checked_bounds(bounds)
    west, south, east, north = (edge / resolution for edge in edges)
    # The slack keeps a bound such as 0.3 on the edge that it means at a resolution of 0.1.
    west, south = np.floor([west + 1e-4, south + 1e-4]).tolist()
    east, north = np.maximum(np.ceil([east - 1e-4, north - 1e-4]), [west + 1, south + 1]).tolist()
    width, height = east - west, north - south
    if not (0 < width * height <= most and max(width, height) <= _LONGEST_SIDE):
        raise OptionError(
            f"a resolution of {resolution:g} makes {width * height:,.0f} pixels ({width:,.0f} by "
            f"{height:,.0f}), and the most is {most:,} ({_LONGEST_SIDE:,} along a side); "
            "use a coarser resolution, or map a smaller area"
        )
    return Grid(resolution, int(west), int(north), int(width), int(height))


def ground_boxes(view: View) -> Array:
    """Each piece's box as east and north of the scene's zero: (pieces, 2, 2), NaN if unknown."""
    with np.errstate(invalid="ignore"):
        return np.sort(view.boxes() @ view.info.place.turn[:2].T, axis=1)


def _bounds_without_strays(view: View) -> list[float]:
    """Of the centres. A part that is one of many small ones is taken at its box, unread."""
    boxes, counts = ground_boxes(view), np.diff(view.starts)
    sides = np.ptp(boxes, axis=1).max(axis=1)
    is_tight = np.isfinite(sides) & (counts == [piece.part.count for piece in view.pieces])
    if is_tight.any():  # a stray would have made a box larger than its like
        whole = np.ptp(boxes[is_tight], axis=(0, 1)).max()
        is_tight &= sides <= min(4 * np.quantile(sides[is_tight], 0.25), whole / 3)
    rest = view.with_pieces(view.pieces[index] for index in np.flatnonzero(~is_tight))
    centres = sample(rest, ["means"], _SAMPLE)["means"] @ view.info.place.turn[:2].T
    if not len(points := np.vstack([boxes[is_tight].reshape(-1, 2), centres])):
        raise OptionError(f"{view.name} has no valid splat, so its map has no bounds")
    each = max(len(rest) / _SAMPLE, 1)
    weights = np.r_[counts[is_tight].repeat(2) / 2, np.full(len(centres), each)]
    ends = [_OUTLIERS, 1 - _OUTLIERS]
    low, high = np.quantile(points, ends, 0, method="inverted_cdf", weights=weights)
    reach = (high - low).max() / 2
    is_within = ((low - reach <= points) & (points <= high + reach)).all(axis=1)
    if (left_out := weights @ ~is_within / weights.sum()) >= 0.01:
        note(f"left {left_out:.0%} of the splats off the map as far strays; bounds takes them in")
    points = points[is_within]
    corners = np.array([points.min(axis=0), points.max(axis=0)]) + view.info.place.to_map[:2, 3]
    return list(corners.ravel().tolist())
