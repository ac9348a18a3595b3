"""Choosing rows by a box."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from sogstream.chunks import bulk
from sogstream.chunks.units import Block, piece_units
from sogstream.chunks.view import View
from sogstream.errors import OptionError
from sogstream.sog.copying import STEP, narrowed
from sogstream.sog.tables import Array, as_box
from sogstream.text import brief


def cropped(view: View, lo: Sequence[float], hi: Sequence[float]) -> View:
    """Only parts that a face of the box cuts are decoded: the rest are all in or all out."""
    low, high = _corner(lo), _corner(hi)  # float64, so that is how centres are compared
    view.field("means")
    bounds = np.reshape([piece.part.bounds for piece in view.pieces], (-1, 2, 3))
    touched = (np.maximum(low, bounds[:, 0]) <= np.minimum(high, bounds[:, 1])).all(axis=1)
    cuts_low, cuts_high = bounds[:, 0] < low, high < bounds[:, 1]
    cut = np.flatnonzero(touched & (cuts_low | cuts_high).any(axis=1)).tolist()

    def inside(block: Block) -> tuple[int, Array]:
        index = bisect_right(view.starts, block.start) - 1
        within = np.ones(len(block.rows), bool)
        for axis in np.flatnonzero(cuts_low[index] | cuts_high[index]).tolist():
            centres = block.component("means", axis)
            if cuts_low[index, axis]:
                within &= low[axis] <= centres
            if cuts_high[index, axis]:
                within &= centres <= high[axis]
        return index, narrowed(block.rows, np.flatnonzero(within)).astype(np.uint32)

    pieces = {index: view.pieces[index] for index in np.flatnonzero(touched).tolist()}
    units = (unit for index in cut for unit in piece_units(view, index, ["means"], STEP))
    for index, blocks in groupby(bulk.stream(units, inside), lambda found: found[0]):
        kept = [rows for _, rows in blocks]
        if sum(map(len, kept)) < len(pieces[index].rows):
            pieces[index] = pieces[index]._replace(rows=np.concatenate(kept))
    result = view.with_pieces(pieces.values())
    if not result:
        return result
    first, last = np.array(view.info.bounds)
    box = as_box([np.maximum(low, first), np.minimum(high, last)])
    return replace(result, info=replace(result.info, bounds=box))


def _corner(point: Sequence[float]) -> Array:
    try:
        corner = np.array(point, np.float64)
    except (TypeError, ValueError, OverflowError):
        corner = np.full(3, np.nan)
    if corner.shape != (3,) or np.isnan(corner).any():
        raise OptionError(f"a corner of the box is {brief(point)}; expected three numbers, x y z")
    return corner
