"""Judging whether the 16-bit grid of SOG's centres would visibly smear a scene.

The grid is even in `sign(x) log(1 + |x|)`, between the least and the greatest centre. So a step
grows with the distance from zero, and one stray widens the steps of all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sogstream.formats.sog.writing.columns import LAST_POSITION, logarithms
from sogstream.model.arrays import Array
from sogstream.model.boxes import box_of, union
from sogstream.ops.smear import VISIBLE, Regions, refuse_smear, sample_rows

_SHARP = VISIBLE / 2  # what a streamed scene's files keep to


class Grid(NamedTuple):
    """The grid that some splats would get, and how well each of their regions bears it."""

    ends: Array  # (2, 3), as logarithms
    stretches: Array  # (regions, 3): `1 + |x|`, which turns a step of the logarithm into a length
    sizes: Array  # (regions,): the median middle axis

    @classmethod
    def of(cls, ends: Array, means: Array, log_scales: Array) -> Grid:
        """The fields are those of a sample of the splats."""
        regions = Regions.of(means, log_scales)
        return cls(ends, 1 + abs(regions.middles), regions.sizes)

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


def check_is_not_smeared(grid: Grid, name: str) -> None:
    cause = "the grid grows coarse far from zero and must reach every stray"
    refuse_smear(grid.smears(), grid.sizes, name, "SOG's 16-bit grid", cause)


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
