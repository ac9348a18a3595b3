"""Taking in a table of any library, as a NumPy array for each column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.extras import require
from sogstream.model.arrays import Array
from sogstream.model.fields import SPLAT_ID
from sogstream.text import brief


def columns_of(table: Any) -> dict[str, Array]:
    """The columns of a mapping, a pandas or dask table, or an Arrow stream. All hold numbers."""
    if hasattr(table, "npartitions"):
        table = table.compute()
    if hasattr(table, "to_frame"):  # a Series
        table = table.to_frame()
    if is_pandas := hasattr(table, "isna"):  # its `groupby` leaves the ids in the index
        table = table.reset_index(drop=SPLAT_ID in table or SPLAT_ID not in table.index.names)
    if is_pandas or isinstance(table, Mapping):
        named = list(table.items())
    elif hasattr(table, "__arrow_c_stream__"):
        require("parquet")
        import pyarrow as pa

        whole = pa.RecordBatchReader.from_stream(table).read_all()
        named = [
            (name, _from_arrow(name, column))
            for name, column in zip(whole.column_names, whole.columns, strict=True)
        ]
    else:
        raise TypeError(
            f"expected a dict of arrays, a pandas table or an Arrow stream, not "
            f"{type(table).__name__}"
        )
    if repeated := [name for name, uses in Counter(name for name, _ in named).items() if uses > 1]:
        raise OptionError(f"the table has two columns called {brief(repeated[0])}")
    return {name: _numbers(name, column) for name, column in named}


def _from_arrow(name: str, column: Any) -> Any:
    import pyarrow as pa

    kind = column.type
    if column.null_count:
        raise _has_nulls(name)
    if pa.types.is_decimal(kind):  # SQL's sums of integers, and its literals such as 0.5
        return column.cast(pa.float64() if kind.scale else pa.int64()).to_numpy()
    if pa.types.is_fixed_size_list(kind):
        return _from_arrow(name, column.combine_chunks().flatten()).reshape(-1, kind.list_size)
    return np.asarray(column)


def _numbers(name: str, column: Any) -> Array:
    is_null = column.isna().any() if hasattr(column, "isna") else np.ma.is_masked(column)
    if is_null:
        raise _has_nulls(name)
    values = np.asarray(column)
    if values.dtype.kind == "O" and any(value is None for value in values.flat):
        raise _has_nulls(name)
    if values.dtype.kind not in "biuf":
        raise OptionError(
            f"the column {brief(name)} holds text or other objects, such as lists of no fixed "
            f"length, and a field holds numbers; "
            "number its values, or leave it out"
        )
    return values


def _has_nulls(name: str) -> OptionError:
    return OptionError(f"the column {brief(name)} has nulls, which a field cannot hold; fill them")
