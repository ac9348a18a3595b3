"""Where the camera of a preview stands, and how much it sees."""

from typing import NamedTuple

import numpy as np

from sogstream.chunks import bulk, selection
from sogstream.chunks.view import View
from sogstream.format.tables import Array

# For right, down and away: the axis and its sign. Viewers show (-x, -y, z), so up is -y.
DIRECTIONS = {
    "front": ((0, 1, 2), (-1, 1, -1)),
    "side": ((2, 1, 0), (-1, 1, 1)),
    "top": ((0, 2, 1), (-1, 1, 1)),
}
LARGEST_SIZE = 2048
SUBPIXELS = 3  # along each side of a pixel

_SAMPLE = 100_000
_OUTLIERS = 0.01  # at each end of each axis


class Frame(NamedTuple):
    axes: list[int]
    signs: Array  # (3, 1)
    corner: Array  # (3, 1): left, top, near
    zoom: float  # sub-pixels per unit
    width: int
    height: int


def frame_of(view: View, direction: str, size: int) -> Frame:
    axes, signs = list(DIRECTIONS[direction][0]), np.array(DIRECTIONS[direction][1])[:, None]
    sample = selection.sliced(view, slice(None, None, len(view) // _SAMPLE + 1))
    means, opacities = bulk.read(sample, ["means", "opacities"]).values()
    low, high = _box(means.T[axes] * signs, opacities) if view else np.zeros((2, 3))
    longest = (high - low)[:2].max() or 1.0
    extent = np.maximum(high - low, longest / 4) + 0.08 * longest
    width, height = (
        np.maximum(1, np.rint(size * extent[:2] / extent[:2].max())).astype(int).tolist()
    )
    zoom = SUBPIXELS * size / extent[:2].max()
    corner = ((low + high - extent) / 2)[:, None]
    return Frame(axes, signs, corner, zoom, SUBPIXELS * width, SUBPIXELS * height)


def _box(centres: Array, opacities: Array) -> Array:
    """Around all but far outliers and faint haze."""
    ends = [_OUTLIERS, 1 - _OUTLIERS]
    low, high = np.quantile(centres, ends, axis=1, method="inverted_cdf")
    # Depth stays unweighted, or the near plane would cut off what is translucent.
    weights = opacities.astype(np.float64) + 1e-6
    low[:2], high[:2] = np.quantile(centres[:2], ends, 1, method="inverted_cdf", weights=weights)
    # Take back what lies just outside, such as the tip of a spire.
    reach = 0.25 * (high - low)[:2].max()
    near = ((low - reach)[:, None] <= centres) & (centres <= (high + reach)[:, None])
    kept = centres[:, near.all(axis=0)]
    return np.array([kept.min(axis=1), kept.max(axis=1)] if kept.size else [low, high])
