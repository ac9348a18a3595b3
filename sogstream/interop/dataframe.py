"""A dask DataFrame whose partitions are made of the fields' blocks.

The table is a custom dask expression, because dask's builders cannot both drop unused columns
and share a buffer: `from_map` has no shared keys, and `from_dask_array` fuses a decode into each
field.
"""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import new_collection  # type: ignore[attr-defined]
from dask.dataframe.dask_expr._expr import Expr, Index, Projection
from dask.task_spec import Task, TaskRef

from sogstream.engine.dask_arrays import field_array
from sogstream.model.arrays import Array
from sogstream.model.fields import Field
from sogstream.model.view import View
from sogstream.text import printable

Places = dict[str, tuple[int, int]]  # by column: the field's number, and its flattened index


def to_dataframe(view: View) -> dd.DataFrame:
    columns = [column for name in view.fields for column in view.field(name).columns]
    frame: dd.DataFrame = new_collection(Splats(view, columns))  # type: ignore[no-untyped-call]
    return frame


class Splats(Expr):
    _parameters = ["view", "chosen"]  # noqa: RUF012

    def __str__(self) -> str:
        return f"Splats({printable(self.view.name)})"

    @cached_property
    def _sources(self) -> tuple[list[Field], Places]:
        """The fields that hold the chosen columns, and the place of each column."""
        chosen = set(self.chosen)
        offered = map(self.view.field, self.view.fields)
        fields = [field for field in offered if chosen.intersection(field.columns)]
        return fields, {
            column: (number, place)
            for number, field in enumerate(fields)
            for place, column in enumerate(field.columns)
            if column in chosen
        }

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.view.block_sizes)]

    @cached_property
    def _meta(self) -> pd.DataFrame:
        fields, places = self._sources
        return _partition(range(0), places, *(np.empty(0, field.dtype) for field in fields))

    def _divisions(self) -> tuple[int, ...]:
        return (*self._starts[:-1], max(0, len(self.view) - 1))

    def _layer(self) -> dict[Any, Any]:
        fields, places = self._sources
        arrays = [field_array(self.view, field.name) for field in fields]
        graph = {key: task for array in arrays for key, task in array.__dask_graph__().items()}
        for number, rows in enumerate(pairwise(self._starts)):
            blocks = [TaskRef((array.name, number, *[0] * (array.ndim - 1))) for array in arrays]
            key = (self._name, number)
            graph[key] = Task(key, _partition, range(*rows), places, *blocks)
        return graph

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        # Each consumer gets a table of only its columns. Equal keys still share blocks and buffers.
        if not isinstance(parent, Projection | Index):
            return None
        wanted = set(parent.columns) if isinstance(parent, Projection) else set()
        chosen = [column for column in self.chosen if column in wanted]
        if chosen == self.chosen:
            return None
        return type(parent)(self.substitute_parameters({"chosen": chosen}), *parent.operands[1:])


def _partition(rows: range, places: Places, *blocks: Array) -> pd.DataFrame:
    columns = {
        column: blocks[number].reshape(len(rows), -1)[:, place] if rows else blocks[number].ravel()
        for column, (number, place) in places.items()
    }
    return pd.DataFrame(columns, pd.RangeIndex(rows.start, rows.stop))
