"""Matching a table's rows to splats by `splat_id`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.errors import OptionError
from sogstream.model.arrays import STEP, Array
from sogstream.model.assigning import assigned
from sogstream.model.fields import SPLAT_ID
from sogstream.model.view import View, at_rows
from sogstream.text import brief


def joined_with(view: View, table: Mapping[str, Array]) -> View:
    """The splats that the table names, with its other columns. Only the ids are read."""
    ids, columns = _checked(view, table)
    order = ids.argsort()
    ids = ids[order]
    if len(repeats := ids[1:][ids[1:] == ids[:-1]]):
        raise OptionError(
            f"the {SPLAT_ID} {repeats[0]} repeats in the table; expected one row each"
        )
    runs = Job(view, here=True).map("match", partial(_matches, ids), view.decoders([SPLAT_ID]))
    rows, places = np.concatenate([np.empty((2, 0), np.intp), *runs], axis=1)
    uses = np.bincount(places, minlength=len(ids))
    for wrong, fault in (uses == 0, "is not in"), (uses > 1, "repeats in"):
        if wrong.any():
            raise OptionError(
                f"the table's {SPLAT_ID} {ids[wrong.argmax()]} {fault} {view.name}, which goes for "
                f"{wrong.sum():,} of {len(ids):,} ids; join the scene that the table was made from"
            )
    order = order[places]
    return assigned(at_rows(view, rows), {name: values[order] for name, values in columns.items()})


def _checked(view: View, table: Mapping[str, Array]) -> tuple[Array, dict[str, Array]]:
    columns = dict(table)
    if (ids := columns.pop(SPLAT_ID, None)) is None:
        raise OptionError(f"the table has no column {SPLAT_ID}, only {brief(list(columns))}")
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise OptionError(f"the column {SPLAT_ID} is {ids.dtype}; expected an integer in each row")
    taken = {name for field in view.schema.offered.values() for name in field.all_names}
    for name, values in columns.items():
        if name in taken:
            raise OptionError(
                f"{view.name} has {name} already; rename that column, or leave it out"
            )
        if values.shape[:1] != ids.shape:
            raise OptionError(
                f"the column {brief(name)} has the shape {values.shape}; expected {len(ids)} rows"
            )
    return ids.astype(np.int64, copy=False), columns


def _matches(ids: Array, blocks: Iterator[Block]) -> Array:
    """(2, n): the scene's rows whose ids are among these ascending ones, and their places there."""
    found = [np.empty((2, 0), np.intp)]
    for block in split(blocks, STEP) if len(ids) else ():
        own = block.values(SPLAT_ID).astype(np.int64, copy=False)
        order = own.argsort(kind="stable")  # a search is far quicker for ascending values
        places = np.empty_like(order)
        places[order] = ids[:-1].searchsorted(own[order])
        rows = np.flatnonzero(ids[places] == own)
        found.append(np.array([block.start + rows, places[rows]]))
    return np.concatenate(found, axis=1)
