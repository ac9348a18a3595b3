"""Putting a store's rows in a spatial order. Rows move only within their span, so no job shuffles.

A span is a run of the parts of one file or store, or a SOG part by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.formats.sog.codes import SogCodes
from sogstream.model.arrays import STEP, Array, narrowed
from sogstream.model.buffers import Key
from sogstream.model.decoders import Decoder, Joined, Segment
from sogstream.model.parts import MakeDecoder, Piece
from sogstream.model.rows import Selection, ends, unpacked
from sogstream.model.view import Run, View
from sogstream.ops.ordering import kd_order

_MOST_JOINED_ROWS = 2**21


def spans_of(view: View) -> list[list[Piece]]:
    spans: list[list[Piece]] = []
    rows = 0
    for piece in view.pieces:
        rows += len(piece.rows)
        if spans and rows <= _MOST_JOINED_ROWS and _span_key(piece) == _span_key(spans[-1][-1]):
            spans[-1].append(piece)
        else:
            spans.append([piece])
            rows = len(piece.rows)
    return spans


def _span_key(piece: Piece) -> object:
    """Pieces with equal keys share their tables, so their rows may change places."""
    part = piece.part.original
    return part.name, part.tables if isinstance(part, SogCodes) else None, piece.bands


class Reordering:
    """Puts rows in a new order. Its `view` has one piece for each span, numbered in that order."""

    def __init__(self, job: Job, view: View, chunk_rows: int) -> None:
        self._job, self._chunk_rows = job, chunk_rows
        spans = spans_of(view)
        self.view = view.with_pieces(
            span[0]._replace(rows=range(sum(len(piece.rows) for piece in span))) for span in spans
        )
        self._spans = dict(zip(self.view.starts, spans, strict=False))
        self._centres = view.decoders(["means"])["means"]
        self._may_wait = not view.has_graphs
        self._orders: dict[int, Key] = {}

    def decoders(self, run: Run, decoders: Mapping[str, MakeDecoder]) -> dict[str, MakeDecoder]:
        """Return decoders that each serve a whole span, since any of its rows may land in a run."""
        starts = {id(piece): _span_start(start, piece) for start, piece in run}

        def whole(make: MakeDecoder, piece: Piece) -> Decoder:
            start = starts[id(piece)]
            span, order = self._spans[start], self._order(start)
            decoder = _span_decoder(span, make)
            # Ordering a large part takes as much memory as its buffers, so they are loaded later,
            # unless a user's graph may need them to compute the centres.
            is_large = span[0].part.count > _MOST_JOINED_ROWS and len(span) == 1
            if is_large and self._may_wait:
                for buffer in decoder.needs:
                    self._job.postpone(buffer, order)
            return decoder

        return {name: partial(whole, make) for name, make in decoders.items()}

    def orders(self, run: Run) -> list[Key]:
        """For each piece of a run, the task that orders its span."""
        return [self._order(_span_start(start, piece)) for start, piece in run]

    def _order(self, start: int) -> Key:
        if start not in self._orders:
            span = self._spans[start]
            starts = accumulate((len(piece.rows) for piece in span), initial=start)
            count = sum(len(piece.rows) for piece in span)
            rows = span[0].rows if len(span) == 1 else range(count)
            order = partial(_order_of, start, rows, self._chunk_rows)
            run = list(zip(starts, span, strict=False))
            self._orders[start] = self._job.over("order", order, run, {"means": self._centres})
        return self._orders[start]


def reordered(blocks: Iterator[Block], orders: tuple[Array, ...]) -> Iterator[Block]:
    for block, order in zip(blocks, orders, strict=True):
        yield block._replace(rows=order[block.rows[0] : block.rows[-1] + 1])


def _span_start(start: int, piece: Piece) -> int:
    """The row of the store where a span begins, given one of its pieces in the new order."""
    return start - ends(piece.rows)[0]


def _span_decoder(span: list[Piece], make: MakeDecoder) -> Decoder:
    if len(span) == 1:
        return make(span[0])
    starts = accumulate((len(piece.rows) for piece in span), initial=0)
    return Joined(
        [
            Segment(range(start, start + len(piece.rows)), make(piece), piece.rows)
            for start, piece in zip(starts, span, strict=False)
        ]
    )


def _order_of(start: int, rows: Selection, chunk_rows: int, blocks: Iterator[Block]) -> Array:
    """The span's rows, as its decoders count them, in their new order."""
    centres = np.empty((3, len(rows)), np.float32)
    for block in split(blocks, STEP):
        block.fill("means", centres[:, block.start - start : block.stop - start].T)
    order = kd_order(centres, start, chunk_rows)
    del centres
    return order if rows == range(len(rows)) else narrowed(unpacked(rows), order.astype(np.intp))
