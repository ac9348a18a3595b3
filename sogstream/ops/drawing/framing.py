"""Where the camera of a preview stands, and how much it sees."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.model.arrays import Array
from sogstream.model.view import View

# For right, down and away: the axis and its sign. Viewers show (-x, -y, z), so up is -y.
DIRECTIONS = {
    "front": ((0, 1, 2), (-1, 1, -1)),
    "side": ((2, 1, 0), (-1, 1, 1)),
    "top": ((0, 2, 1), (-1, 1, 1)),
}
LARGEST_SIZE = 2048
FIELDS = ("means", "opacities")

_MANY_SPLATS = 2**21  # past this, a little grain is traded for half the points
_SAMPLE = 16_384
_OUTLIERS = 0.01  # at each end of each axis


class Frame(NamedTuple):
    axes: list[int]
    signs: Array  # (3, 1)
    corner: Array  # (3, 1): left, top, near
    subpixels: int  # along each side of a pixel
    zoom: float  # sub-pixels per unit
    width: int
    height: int

    def project(self, means: Array) -> Array:
        """Centres, (3, n), as right, down and away from the corner, in sub-pixels."""
        origin, scale = np.array([self.corner * self.signs, self.zoom * self.signs], np.float32)
        return np.asarray((means[self.axes] - origin) * scale)


def frame_of(view: View, direction: str, size: int) -> Frame:
    axes, signs = list(DIRECTIONS[direction][0]), np.array(DIRECTIONS[direction][1])[:, None]
    low, high = np.zeros((2, 3))
    count = len(view)
    means, opacities = _sample(view, count // _SAMPLE + 1)
    if len(means):
        low, high = _box(means.T[axes] * signs, opacities)
    longest = (high - low)[:2].max() or 1.0
    extent = np.maximum(high - low, longest / 4) + 0.08 * longest
    width, height = (
        np.maximum(1, np.rint(size * extent[:2] / extent[:2].max())).astype(int).tolist()
    )
    subpixels = 3 if count <= _MANY_SPLATS else 2
    zoom = float(subpixels * size / extent[:2].max())
    corner = ((low + high - extent) / 2)[:, None]
    return Frame(axes, signs, corner, subpixels, zoom, subpixels * width, subpixels * height)


def _sample(view: View, step: int) -> tuple[Array, Array]:
    """The centres and the opacities of every so many splats, as far as they are finite."""
    from sogstream.engine.job import Job

    job, decoders = Job(view, hold=True), view.decoders(FIELDS)
    found: dict[str, list[Array]] = {
        "means": [np.empty((0, 3), np.float32)],
        "opacities": [np.empty(0)],
    }
    runs = view.runs_of_about(2**21)
    tasks = [job.by_buffer("sample", partial(_thinned, step), run, decoders) for run in runs]
    for result in job.run([key for keys in tasks for key in keys.values()]):
        for name, values in result:
            found[name].append(values)
    means, opacities = map(np.concatenate, found.values())
    is_finite = np.isfinite(means).all(axis=1) & np.isfinite(opacities)
    return means[is_finite], opacities[is_finite].clip(0)


def _thinned(step: int, blocks: Iterator[Block]) -> list[tuple[str, Array]]:
    thinned = (block._replace(rows=block.rows[-block.start % step :: step]) for block in blocks)
    return [(name, block.values(name)) for block in thinned for name in block.decoders]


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
