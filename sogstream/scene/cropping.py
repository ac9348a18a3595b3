"""Choosing rows by a box."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sogstream.errors import OptionError
from sogstream.scene.blocks import Block
from sogstream.scene.selecting import narrowed_to, passing
from sogstream.scene.view import View
from sogstream.sog.boxes import reaches
from sogstream.sog.tables import Array, as_box
from sogstream.text import brief


def cropped(view: View, lo: Sequence[float], hi: Sequence[float]) -> View:
    """Only parts that a face of the box cuts are decoded: the rest are all in or all out."""
    low, high = corner(lo), corner(hi)  # float64, so that is how centres are compared
    view.field("means")
    boxes = view.boxes()
    touched = np.flatnonzero(reaches(boxes, low, high)).tolist()
    is_cut = ~((low <= boxes[:, 0]) & (boxes[:, 1] <= high))  # on each axis
    rows = {index: view.pieces[index].rows for index in touched}
    for index in touched:
        if is_cut[index].any() and "means" not in (piece := view.pieces[index]).overlays:
            rows[index] = piece.part.near(piece.rows, low, high)
    cut = [index for index in touched if is_cut[index].any() and len(rows[index])]
    if cut:
        tested = narrowed_to(view, [(index, rows[index]) for index in cut])
        test = partial(_inside, low, high, np.array(tested.starts), is_cut[cut])
        rows.update(zip(cut, passing(tested, ["means"], test).values(), strict=True))
    result = narrowed_to(view, rows.items())
    if not result:
        return result
    first, last = np.array(view.info.bounds)
    box = as_box([np.maximum(low, first), np.minimum(high, last)])
    return replace(result, info=replace(result.info, bounds=box))


def _inside(low: Array, high: Array, starts: Array, is_cut: Array, block: Block) -> Array:
    within = np.ones(len(block.rows), bool)
    for axis in np.flatnonzero(is_cut[bisect_right(starts, block.start) - 1]).tolist():
        centres = block.component("means", axis)
        within &= low[axis] <= centres
        within &= centres <= high[axis]
    return within


def corner(point: Sequence[float]) -> Array:
    try:
        found = np.array(point, np.float64)
    except (TypeError, ValueError, OverflowError):
        found = np.full(3, np.nan)
    if found.shape != (3,) or np.isnan(found).any():
        raise OptionError(f"a corner of the box is {brief(point)}; expected three numbers, x y z")
    return found
