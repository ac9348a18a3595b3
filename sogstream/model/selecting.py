"""Choosing rows by their place: by a slice, or by a mask that is known."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from sogstream.model.arrays import Array, narrowed
from sogstream.model.rows import Selection, as_array, packed, unpacked
from sogstream.model.view import View


def sliced(view: View, rows: slice) -> View:
    wanted = range(len(view))[rows]
    forward = wanted if wanted.step > 0 else wanted[::-1]
    pieces = []
    while forward:
        index = bisect_right(view.starts, forward[0]) - 1
        piece, start, stop = view.pieces[index], view.starts[index], view.starts[index + 1]
        step = min(forward.step, stop - start)
        taken = unpacked(piece.rows)[forward[0] - start : forward[-1] + 1 - start : step]
        pieces.append(piece._replace(rows=packed(taken if wanted.step > 0 else taken[::-1])))
        forward = forward[len(range(forward[0], stop, forward.step)) :]
    return view.with_pieces(pieces if wanted.step > 0 else reversed(pieces))


def at_rows(view: View, rows: Array) -> View:
    """Keep these rows of the scene, which are distinct and ascending."""
    owners = np.searchsorted(view.starts, rows, "right") - 1
    indices, firsts = np.unique(owners, return_index=True)
    kept = []
    for index, chosen in zip(indices.tolist(), np.split(rows, firsts[1:]), strict=False):
        in_part = narrowed(unpacked(view.pieces[index].rows), chosen - view.starts[index])
        kept.append((index, packed(in_part)))
    return narrowed_to(view, kept)


def by_piece(view: View, found: Iterable[tuple[int, Selection]]) -> dict[int, Selection]:
    """Join rows by the index of their piece. `found` is each block's start and rows, in order."""
    lists: dict[int, list[Selection]] = {}
    for start, rows in found:
        lists.setdefault(bisect_right(view.starts, start) - 1, []).append(rows)
    return {
        index: first if not more else _joined([first, *more])
        for index, (first, *more) in lists.items()
    }


def narrowed_to(view: View, rows: Iterable[tuple[int, Selection]]) -> View:
    return view.with_pieces(view.pieces[index]._replace(rows=kept) for index, kept in rows)


def _joined(selections: list[Selection]) -> Selection:
    return packed(np.concatenate([as_array(unpacked(rows)) for rows in selections]))


def kept_by_mask(rows: Selection, mask: Array) -> Selection:
    return rows if mask.all() else packed(narrowed(unpacked(rows), np.flatnonzero(mask)))
