"""Choosing rows: by slice, by mask, and by a test of their values."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sogstream.errors import OptionError
from sogstream.scene.blocks import Block
from sogstream.scene.rows import Selection, as_array, packed, unpacked
from sogstream.scene.view import View
from sogstream.sog.copying import STEP, narrowed
from sogstream.sog.tables import Array

if TYPE_CHECKING:
    import dask.array as da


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


def check_is_in_row_order(values: object) -> None:
    """Values go by position, so a pandas column that was sorted would land on other splats."""
    if getattr(getattr(values, "index", None), "is_monotonic_increasing", True) is False:
        raise OptionError(
            "a pandas column's index is not in order, and values go by position; "
            "pass it with .sort_index(), or with .to_numpy() if its order is the scene's"
        )


def masked(view: View, mask: Array | da.Array) -> View:
    if mask.dtype != bool or mask.shape != (len(view),):
        raise OptionError(
            f"{view.name}: the mask is {mask.dtype} of shape {mask.shape}; "
            f"expected bool of shape ({len(view)},)"
        )
    if not isinstance(mask, np.ndarray):
        from sogstream.scene.assigning import with_mask

        marked, name = with_mask(view, mask)
        return narrowed_to(view, passing(marked, [name], partial(Block.values, name=name)).items())
    return view.with_pieces(
        piece._replace(rows=_kept(piece.rows, mask[start : start + len(piece.rows)]))
        for piece, start in zip(view.pieces, view.starts, strict=False)
    )


def passing(view: View, names: list[str], test: Callable[[Block], Array]) -> dict[int, Selection]:
    """For each piece, by index, the rows for which `test` of their block is true."""
    from sogstream.scene.job import Job
    from sogstream.scene.reading import is_remote_chunk

    job, decoders = Job(view, keep=is_remote_chunk, hold=True), view.decoders(names)
    runs = job.runs()
    keys = [job.over("select", partial(_passing, test), run, decoders) for run in runs]
    return by_piece(view, (found for result in job.run(keys) for found in result))


def by_piece(view: View, found: Iterable[tuple[int, Selection]]) -> dict[int, Selection]:
    """Join the rows that were found in blocks, each given in order with the block's start."""
    lists: dict[int, list[Selection]] = {}
    for start, rows in found:
        lists.setdefault(bisect_right(view.starts, start) - 1, []).append(rows)
    return {
        index: first if not more else _joined([first, *more])
        for index, (first, *more) in lists.items()
    }


def narrowed_to(view: View, rows: Iterable[tuple[int, Selection]]) -> View:
    return view.with_pieces(view.pieces[index]._replace(rows=kept) for index, kept in rows)


def _passing(
    test: Callable[[Block], Array], blocks: Iterator[Block]
) -> list[tuple[int, Selection]]:
    found = []
    for block in blocks:
        mask = np.concatenate([test(small) for small in block.split(STEP)])
        found.append((block.start, packed(narrowed(block.rows, np.flatnonzero(mask)))))
    return found


def _joined(selections: list[Selection]) -> Selection:
    return packed(np.concatenate([as_array(unpacked(rows)) for rows in selections]))


def _kept(rows: Selection, mask: Array) -> Selection:
    return rows if mask.all() else packed(narrowed(unpacked(rows), np.flatnonzero(mask)))
