"""Judging whether the 16-bit grid of SOG's centres would visibly smear a scene.

The grid is even in `sign(x) log(1 + |x|)`, between the least and the greatest centre. So a step
grows with the distance from zero, and one stray widens the steps of all. Smear is a centre's
expected error over its splat's middle axis. It is judged region by region, since one median
would hide the smaller of two objects.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.sog.writing.columns import LAST_POSITION, logarithms
from sogstream.model.arrays import Array
from sogstream.model.boxes import box_of, union
from sogstream.spelling import option

# Published scenes reach 0.22 in their worst region, and pictures show the loss from about 0.5.
_VISIBLE = 0.35
_SHARP = _VISIBLE / 2  # what a streamed scene's files keep to
_SAMPLE, _SAMPLED_SHARE = 16_384, 1 / 64  # whichever is more
_FEWEST = 32  # sampled splats make a sizeable region, so any object of 2,000 splats is one
_SMALLEST_SEEN = 3e-3  # of its region's width; viewers draw a smaller splat as a dot anyway


class Grid(NamedTuple):
    """The grid that some splats would get, and how well each of their regions bears it."""

    ends: Array  # (2, 3), as logarithms
    stretches: Array  # (regions, 3): `1 + |x|`, which turns a step of the logarithm into a length
    sizes: Array  # (regions,): the median middle axis

    @classmethod
    def of(cls, ends: Array, means: Array, log_scales: Array) -> Grid:
        """The fields are those of a sample of the splats."""
        centres = means.T.astype(np.float64, order="C")
        sizes = np.exp(np.sort(log_scales.clip(None, 80))[:, 1])
        rows: list[Array] = [np.empty((0, 4))]
        for region in _regions(centres):
            ranked = np.sort(np.vstack([centres[:, region], sizes[region]]))
            low, middle, high = ranked[:, [len(region) * tenths // 10 for tenths in (2, 5, 8)]].T
            least = _SMALLEST_SEEN * (high - low)[:3].max()
            rows.append(np.append(1 + abs(middle[:3]), max(middle[3], least, 1e-30)))
        table = np.vstack(rows)
        return cls(ends, table[:, :3], table[:, 3])

    def joined(self, other: Grid) -> Grid:
        return Grid(
            union([self.ends, other.ends]),
            *map(np.concatenate, zip(self[1:], other[1:], strict=True)),
        )

    def errors(self) -> Array:
        """The expected error of a centre in each region, along each axis."""
        return np.asarray(
            self.stretches * np.ptp(self.ends, axis=0) / LAST_POSITION / math.sqrt(12)
        )

    def smears(self) -> Array:
        return np.asarray(np.linalg.norm(self.errors(), axis=1) / self.sizes)

    @property
    def is_sharp(self) -> bool:
        return bool((self.smears() <= _SHARP).all())


def sample_rows(count: int) -> Array:
    """Ascending rows, chosen by chance so that they fall in with no period that the rows have."""
    if count <= _SAMPLE:
        return np.arange(count)
    return np.unique(
        np.random.default_rng(0).integers(0, count, max(_SAMPLE, int(_SAMPLED_SHARE * count)))
    )


def check_is_not_smeared(grid: Grid, name: str) -> None:
    if not (smears := grid.smears()).max(initial=0) > _VISIBLE:
        return
    size = grid.sizes[smears.argmax()]
    raise OptionError(
        f"{name}: SOG's 16-bit grid would smear the scene, with an expected error of "
        f"{size * smears.max():.2g} among splats of size {size:.2g}, because the grid grows coarse "
        "far from zero and must reach every stray. Recentre the scene with "
        + option("recentre", call="recentre()")
        + ", remove the floaters with "
        + option("remove_floaters", call="remove_floaters()")
        + " or a crop, or write it streamed (to lod-meta.json); to insist, pass "
        + option("allow_smear")
    )


def sharp_groups(splats: Array) -> list[tuple[Array, Grid]]:
    """Divide a structured array of splats into groups that would each be sharp as one file."""
    sample = splats[["means", "log_scales"]][sample_rows(len(splats))]
    ends = logarithms(box_of(splats["means"]))
    grid = Grid.of(ends, sample["means"], sample["log_scales"])
    if grid.is_sharp:
        return [(splats, grid)]
    # The cut is halfway from the bulk to the furthest stray, so that the bulk stays in one piece.
    axis = grid.errors()[grid.smears().argmax()].argmax()
    values = logarithms(splats["means"][:, axis])
    bulk = np.median(values)
    furthest = max(ends[:, axis] - bulk, key=abs)
    is_far = (values - bulk) / furthest > 0.5
    return [*sharp_groups(splats[~is_far]), *sharp_groups(splats[is_far])]


def sharp_sets(grids: Sequence[Grid]) -> list[list[int]]:
    """The positions of the groups that can share a file and stay sharp, in few sets."""
    sets: list[tuple[list[int], Grid]] = []
    for position, grid in enumerate(grids):
        for number, (members, shared) in enumerate(sets):
            if (both := shared.joined(grid)).is_sharp:
                sets[number] = [*members, position], both
                break
        else:
            sets.append(([position], grid))
    return [members for members, _ in sets]


def _regions(centres: Array) -> Iterator[Array]:
    """Halve space, and not the count, so that an object that stands apart stays in one piece."""
    most = max(4 * _FEWEST, centres.shape[1] // 32)
    pending = [np.arange(centres.shape[1])]
    while pending:
        if len(rows := pending.pop()) < _FEWEST:
            continue
        if len(rows) <= most:
            yield rows
            continue
        own = centres.take(rows, axis=1)
        low, high = own.min(axis=1), own.max(axis=1)
        axis = (high - low).argmax()
        if high[axis] > low[axis]:  # copies of one centre have no shape to lose
            is_lower = own[axis] < (low[axis] + high[axis]) / 2
            pending += [rows[is_lower], rows[~is_lower]]
