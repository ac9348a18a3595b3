"""Which blocks to hold in memory together, judged by their boxes alone."""

import numpy as np

from sogstream.model.arrays import Array

GROUP_ROWS = 16_000_000
MOST_OVERLAP = 0.25
SAMPLED_BLOCKS = 256
SHARES = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.65)  # the share of rows below each cut that is tried


def group_blocks(sizes: Array, boxes: Array) -> list[Array]:
    """The numbers of the blocks in each group, given each block's rows and (2, 3) box.

    Blocks that overlap, or whose boxes are unknown, stay together however many they are: a centre
    that has to ask another group takes more memory than a centre that is simply held.
    """
    blocks = np.flatnonzero(sizes)
    if not np.isfinite(boxes[blocks]).all():
        return [blocks]
    groups, pending = [], [blocks]
    while pending:
        blocks = pending.pop()
        if sizes[blocks].sum() > GROUP_ROWS:
            lower = _lower_half(sizes[blocks], boxes[blocks])
            if lower is not None:
                pending += [blocks[~lower], blocks[lower]]
                continue
        groups.append(blocks)
    return groups


def _lower_half(sizes: Array, boxes: Array) -> Array | None:
    """A mask of about half of the blocks that lie apart from the others, if there is one."""
    middles = boxes.mean(axis=1)
    best, least = None, MOST_OVERLAP
    for axis in np.argsort(-np.ptp(middles, axis=0)):
        places, place_of_block = np.unique(middles[:, axis], return_inverse=True)
        if len(places) == 1:
            break
        shares_below = np.bincount(place_of_block, sizes).cumsum()[:-1] / sizes.sum()
        for share in SHARES:
            lower: Array = place_of_block <= np.abs(shares_below - share).argmin()
            overlap = max(_share_inside(middles[side], boxes[~side]) for side in (lower, ~lower))
            if overlap == 0:
                return lower
            if overlap < least:
                best, least = lower, overlap
    return best


def _share_inside(points: Array, boxes: Array) -> float:
    sample = points[:: max(1, len(points) // SAMPLED_BLOCKS), None]
    inside: Array = np.all((boxes[:, 0] < sample) & (sample < boxes[:, 1]), axis=2)
    return float(np.any(inside, axis=1).mean())
