"""Choosing rows: by slice and by mask."""

from bisect import bisect_right

import numpy as np

from sogstream.chunks.view import View
from sogstream.errors import OptionError
from sogstream.sog.copying import Rows, narrowed
from sogstream.sog.tables import Array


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


def _kept(rows: Rows, mask: Array) -> Rows:
    return rows if mask.all() else narrowed(rows, np.flatnonzero(mask)).astype(np.uint32)
