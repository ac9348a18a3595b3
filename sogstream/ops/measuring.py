"""Metadata that only a pass over the splats can tell: unknown bounds, and assigned scene ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.limits import Limits
from sogstream.model.arrays import STEP, Array
from sogstream.model.boxes import Box, bounds_of, finite_box_of, is_known_box, union
from sogstream.model.fields import SCENE_ID
from sogstream.model.info import Info
from sogstream.model.joining import sources_to_record
from sogstream.model.statements import with_true_comments
from sogstream.model.view import View

T = TypeVar("T")


def info_of(view: View) -> Info:
    """Return the metadata. Bounds that are unknown are measured when they are first asked for."""
    if is_known_box(view.info.bounds):
        return view.info
    info = object.__new__(_InfoWithoutBounds)
    vars(info).update(vars(view.info), _view=view)
    del vars(info)["bounds"]
    return info


def measured_bounds(view: View) -> Box:
    if is_known_box(view.info.bounds):
        return view.info.bounds
    if "means" not in view.schema.offered or not view.pieces:
        return bounds_of([])
    # A part's stated box, as in a compressed PLY file, may be loose. So the outermost parts are
    # measured first, and then only the parts whose boxes are unknown or reach past those.
    lows, highs = view.boxes().transpose(1, 0, 2)
    is_outermost = np.zeros(len(view.pieces), bool)
    if not np.isnan([lows, highs]).any():
        is_outermost[[*lows.argmin(axis=0), *highs.argmax(axis=0)]] = True
    box = _box_of_pieces(view, is_outermost)
    is_inside = ((box[0] <= lows) & (highs <= box[1])).all(axis=1)
    return bounds_of([box, _box_of_pieces(view, ~is_outermost & ~is_inside)])


def with_all_sources(view: View) -> View:
    """Ids that were assigned may go past the scenes that have names."""
    if SCENE_ID not in view.assigned:
        return view
    unnamed = max(_of_each_run(view, SCENE_ID, _greatest_id)) + 1 - len(view.sources)
    Limits().check("parts", unnamed, view.name, "scene ids")
    return replace(view, sources=(*view.sources, *[view.name] * unnamed))


def with_metadata_to_record(view: View) -> View:
    """For a writer that records `sources` and the bounds, and measures the centres it writes."""
    if "means" not in view.fields:
        view = replace(view, info=replace(view.info, bounds=measured_bounds(view)))
    sources = with_all_sources(view).sources if SCENE_ID in view.fields else view.sources
    return replace(with_true_comments(view), sources=sources_to_record(sources))


class _InfoWithoutBounds(Info):
    """In every other way this is the plain Info that it compares, prints and pickles as."""

    _view: View

    @cached_property
    def bounds(self) -> Box:
        return measured_bounds(self._view)

    def _plain(self) -> Info:
        return Info(**{field.name: getattr(self, field.name) for field in fields(self)})

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __hash__(self) -> int:
        return hash(self._plain())

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce__(self) -> Any:
        return replace, (self._plain(),)


def _of_each_run(view: View, name: str, function: Callable[[Iterator[Block]], T]) -> list[T]:
    from sogstream.engine.job import Job

    return Job(view).map("measure", function, view.decoders([name]))


def _box_of_pieces(view: View, is_chosen: Array) -> Array:
    chosen = view.with_pieces(compress(view.pieces, is_chosen))
    return union(_of_each_run(chosen, "means", _box) if chosen.pieces else [])


def _box(blocks: Iterator[Block]) -> Array:
    return union(finite_box_of(block.values("means")) for block in split(blocks, STEP))


def _greatest_id(blocks: Iterator[Block]) -> int:
    return max(int(block.values(SCENE_ID).max()) for block in blocks)
