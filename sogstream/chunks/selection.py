"""Choosing rows: by slice, by mask and by box."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from sogstream.chunks import bulk
from sogstream.chunks.units import Block, piece_units
from sogstream.chunks.view import Piece, View
from sogstream.errors import OptionError
from sogstream.format.copying import Rows
from sogstream.format.tables import Array, as_box
from sogstream.text import brief


def sliced(view: View, rows: slice) -> View:
    wanted = range(len(view))[rows]
    forward = wanted if wanted.step > 0 else wanted[::-1]
    pieces = []
    while forward:
        index = bisect_right(view.starts, forward[0]) - 1
        piece, start, stop = view.pieces[index], view.starts[index], view.starts[index + 1]
        taken = piece.rows[forward[0] - start : forward[-1] + 1 - start : forward.step]
        pieces.append(piece._replace(rows=taken))
        forward = forward[len(range(forward[0], stop, forward.step)) :]
    if wanted.step < 0:
        pieces = [piece._replace(rows=piece.rows[::-1]) for piece in reversed(pieces)]
    return view.with_pieces(pieces)


def masked(view: View, mask: Array) -> View:
    if mask.dtype != bool or mask.shape != (len(view),):
        raise OptionError(
            f"{view.name}: the mask is {mask.dtype} of shape {mask.shape}; "
            f"expected bool of shape ({len(view)},)"
        )
    return view.with_pieces(
        piece._replace(rows=_kept(piece.rows, mask[start : start + len(piece.rows)]))
        for piece, start in zip(view.pieces, view.starts, strict=False)
    )


def cropped(view: View, lo: Sequence[float], hi: Sequence[float]) -> View:
    """Only parts that a face of the box cuts are decoded: the rest are all in or all out."""
    low, high = _corner(lo), _corner(hi)  # float64, so that is how centres are compared
    view.field("means")
    touched: list[Piece] = []
    cut: dict[int, Array] = {}  # the bounds of the pieces that a face cuts
    for piece in view.pieces:
        first, last = own = np.array(piece.part.bounds)
        if (np.maximum(low, first) <= np.minimum(high, last)).all():
            if not ((low <= first) & (last <= high)).all():
                cut[len(touched)] = own
            touched.append(piece)
    near = view.with_pieces(touched)

    def inside(block: Block) -> tuple[int, Array]:
        index = bisect_right(near.starts, block.start) - 1
        first, last = cut[index]
        centres, within = block.values("means"), np.ones(len(block.rows), bool)
        for axis in np.flatnonzero(first < low):
            within &= low[axis] <= centres[:, axis]
        for axis in np.flatnonzero(high < last):
            within &= centres[:, axis] <= high[axis]
        return index, within

    units = (unit for index in cut for unit in piece_units(near, index, ["means"], 2**16))
    for index, blocks in groupby(bulk.stream(units, inside), lambda found: found[0]):
        mask = np.concatenate([within for _, within in blocks])
        touched[index] = touched[index]._replace(rows=_kept(touched[index].rows, mask))
    result = view.with_pieces(touched)
    if not result:
        return result
    first, last = np.array(view.info.bounds)
    bounds = as_box([np.maximum(low, first), np.minimum(high, last)])
    return replace(result, info=replace(result.info, bounds=bounds))


def _kept(rows: Rows, mask: Array) -> Rows:
    if mask.all():
        return rows
    if not isinstance(rows, range):
        return np.asarray(rows[mask])
    return (rows.start + rows.step * np.flatnonzero(mask)).astype(np.uint32)


def _corner(point: Sequence[float]) -> Array:
    try:
        corner = np.array(point, np.float64)
    except (TypeError, ValueError):
        corner = np.array(np.nan)
    if corner.shape != (3,) or np.isnan(corner).any():
        raise OptionError(f"a corner of the box is {brief(point)}; expected three numbers, x y z")
    return corner
