"""Judging whether rounding the centres would visibly smear a scene.

Smear is a centre's expected error over its splat's middle axis. It is judged region by region,
since one median would hide the smaller of two objects.

A region has up to 3% of the splats, and any object of 2,000 splats that stands apart is one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.spelling import option

# Published scenes reach 0.22 in their worst region, and pictures show the loss from about 0.5.
VISIBLE = 0.35
_SAMPLE, _SAMPLED_SHARE = 16_384, 1 / 64  # whichever is more
_FEWEST = 32  # sampled splats make a sizeable region, so any object of 2,000 splats is one
_SMALLEST_SEEN = 3e-3  # of its region's width; viewers draw a smaller splat as a dot anyway


class Regions(NamedTuple):
    members: list[Array]  # the rows of the sample that each region has
    middles: Array  # (regions, 3)
    sizes: Array  # (regions,): the median middle axis

    @classmethod
    def of(cls, means: Array, log_scales: Array, smallest_seen: float = _SMALLEST_SEEN) -> Regions:
        """The fields are those of a sample of the splats."""
        centres = means.T.astype(np.float64, order="C")
        sizes = np.exp(np.sort(log_scales.clip(None, 80))[:, 1])
        members = list(_regions(centres))
        table = np.empty((len(members), 4))
        for row, region in zip(table, members, strict=True):
            ranked = np.sort(np.vstack([centres[:, region], sizes[region]]))
            low, middle, high = ranked[:, [len(region) * tenths // 10 for tenths in (2, 5, 8)]].T
            row[:] = *middle[:3], max(middle[3], smallest_seen * (high - low)[:3].max(), 1e-30)
        return cls(members, table[:, :3], table[:, 3])


def sample_rows(count: int) -> Array:
    """Ascending rows, chosen by chance so that they fall in with no period that the rows have."""
    if count <= _SAMPLE:
        return np.arange(count)
    return np.unique(
        np.random.default_rng(0).integers(0, count, max(_SAMPLE, int(_SAMPLED_SHARE * count)))
    )


def refuse_smear(
    smears: Array, sizes: Array, name: str, rounding: str, cause: str, *, from_zero: bool = True
) -> None:
    """The arrays have a value for each region. Recentring helps a rounding that is `from_zero`."""
    if not smears.max(initial=0) > VISIBLE:
        return
    size = sizes[smears.argmax()]
    recentre = "Recentre the scene with " + option("recentre", call="recentre()") + ", remove"
    raise OptionError(
        f"{name}: {rounding} would smear the scene, with an expected error of "
        f"{size * smears.max():.2g} among splats of size {size:.2g}, because {cause}. "
        + (recentre if from_zero else "Remove")
        + " the floaters with "
        + option("remove_floaters", call="remove_floaters()")
        + " or a crop, or write it streamed (to lod-meta.json); to insist, pass "
        + option("allow_smear")
    )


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
