"""Taking in a user's arrays, from NumPy, dask, pandas, xarray, Zarr or HDF5.

A field is plain float32 in a fixed order, so whatever else an object says about its values is
checked here: the index of its rows, the labels of its components, its precision and its range.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import dask.array as da
import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.fields import SPLAT, is_known, known_field
from sogstream.model.view import CHUNK_ROWS
from sogstream.private_names import is_row_by_row
from sogstream.text import brief


def user_array(name: str, values: Any, count: int | None = None) -> Array | da.Array:
    """The checked values of the field `name`, for a scene of `count` splats if that is known.

    The result is a dask array, or a NumPy array that later changes to the user's cannot reach.
    An array that is in a file stays there until its rows are needed. The values of a dask array
    are checked when its blocks are computed.
    """
    if hasattr(values, "columns") and is_known(name):
        _check_column_order(name, values.columns)
    if hasattr(values, "to_dask_array"):
        values = _from_dask_table(name, values)
    elif (index := _row_index(values)) is not None and not _is_in_row_order(index):
        raise _not_in_row_order(name)
    array = _as_array(_from_xarray(name, values) if hasattr(values, "dims") else values)
    if count is not None and array.shape[:1] != (count,):
        raise OptionError(f"{name} has the shape {array.shape}; expected {count} rows")
    if name == "opacities" and array.dtype.kind in "iuf":
        return _checked(array, _unless_logits)
    if name == "means" and array.ndim == 2 and not np.can_cast(array.dtype, np.float32):
        return _checked(array, _unless_spoiled) if array.dtype.kind in "iuf" else array
    return array


def without_shared_index(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Drop an index that all columns share: their rows then match, in whatever order they are."""
    indexes = [_row_index(values) for values in columns.values()]
    if not all(index is not None and index.equals(indexes[0]) for index in indexes):
        return dict(columns)
    return {
        name: values.reset_index(_row_dimension(values), drop=True)
        if hasattr(values, "dims")
        else values.reset_index(drop=True)
        for name, values in columns.items()
    }


def _as_array(values: Any) -> Array | da.Array:
    if isinstance(values, np.memmap) and not values.flags.writeable:
        return np.asarray(values)
    if hasattr(values, "attrs") and hasattr(values, "chunks") and values.shape:  # Zarr's or HDF5's
        values = da.from_array(values, _row_chunks(values), name=False)
    if np.ma.is_masked(values):
        raise OptionError("an array has masked values, which a field cannot hold; fill them")
    if not isinstance(values, da.Array):
        return np.array(values, order="C")
    known: da.Array = values.copy()
    return known.compute_chunk_sizes() if np.isnan(known.shape).any() else known


def _row_chunks(values: Any) -> tuple[int, ...]:
    """Choose dask chunks that are whole chunks of the file, so that no chunk is read twice."""
    rows = values.chunks[0] if values.chunks else 1
    return (rows * math.ceil(CHUNK_ROWS / rows), *values.shape[1:])


# The order of the rows. Values go by position, so an index must show that no row has moved.


def _row_index(values: Any) -> Any:
    """The pandas index of the rows of a pandas or xarray object, or None."""
    if hasattr(values, "dims"):
        index = getattr(values, "indexes", {}).get(_row_dimension(values))
        return None if index is None else index.to_flat_index().rename(None)
    index = getattr(values, "index", None)
    return index if hasattr(index, "is_unique") else None


def _row_dimension(values: Any) -> Any:
    """pandas' `to_xarray` calls the rows "index", and other arrays have names of their own."""
    return SPLAT if SPLAT in values.dims else next(iter(values.dims), None)


def _has_row_numbers(index: Any) -> bool:
    """Whether an index numbers rows. An index with any other name was made from a column."""
    return index.name in (None, SPLAT) and index.dtype.kind in "iu"


def _is_in_row_order(index: Any) -> bool:
    """Whether an index holds ascending row numbers. A filter leaves gaps, but moves no row."""
    ascends = _has_row_numbers(index) and index.is_monotonic_increasing and index.is_unique
    return ascends or not len(index)


def _from_dask_table(name: str, column: Any) -> da.Array:
    """A dask column as an array, provided that its rows have not moved.

    A merge numbers the rows anew, so the index alone proves nothing. But dask forgets a table's
    divisions whenever it may move rows. A table from a file never has divisions, so its rows count
    as unmoved only if every step since reading works row by row.
    """
    is_as_read = not column.known_divisions and is_row_by_row(column)
    if not (column.known_divisions or is_as_read):
        raise _not_in_row_order(name)
    column = column.optimize()  # this may join partitions, so it comes before they are measured
    indexes = column.map_partitions(_describe_index, meta=_INDEX_FACTS).compute()
    filled = indexes[indexes["length"] > 0]
    follow_on = (filled["first"].to_numpy()[1:] > filled["last"].to_numpy()[:-1]).all()
    ascends = filled["ascends"].all() and follow_on
    counts_per_file = is_as_read and filled["counts"].all()
    if not (ascends or counts_per_file):
        raise _not_in_row_order(name)
    array: da.Array = column.to_dask_array(lengths=indexes["length"].tolist())
    return array


_INDEX_FACTS = {"length": int, "first": int, "last": int, "ascends": bool, "counts": bool}


def _describe_index(partition: Any) -> Any:
    """One row of `_INDEX_FACTS`. Files without an index count from 0 in each piece that is read."""
    import pandas as pd

    index = partition.index
    facts = len(index), 0, 0, False, False
    if len(index) and _has_row_numbers(index):
        rows = index.to_numpy(np.int64)
        counts = ((rows == 0) | (np.diff(rows, prepend=-1) == 1)).all()
        facts = len(rows), rows[0], rows[-1], _is_in_row_order(index), bool(counts)
    return pd.DataFrame([facts], columns=list(_INDEX_FACTS))


def _not_in_row_order(name: str) -> OptionError:
    return OptionError(
        f"{name} comes from a table whose rows may have moved, and values go by position. After a "
        "sort, a shuffle or groupby(...).transform, use .sort_index(), after .compute() for dask. "
        "A merge loses the index, so look values up with column.map(...) instead. If the order is "
        "the scene's, pass .to_numpy(), or .to_dask_array() for dask"
    )


# The order of the components.


def _from_xarray(name: str, values: Any) -> Any:
    """The data of a variable that may have been transposed, or had its components reordered."""
    values = values.transpose(SPLAT, ...) if SPLAT in values.dims else values
    if is_known(name):
        field = known_field(name, 0)
        if set(values.dims) == set(field.dimensions):
            values = values.transpose(*field.dimensions)
        coordinates = getattr(values, "coords", {})
        for dimension, expected in zip(values.dims[1:], field.labels, strict=False):
            if expected == "sh" and dimension == expected and expected in coordinates:
                order = np.argsort(coordinates[expected].values).tolist()
            elif dimension in coordinates:
                order = _component_order(name, expected, coordinates[dimension].values)
            else:  # a dimension's name, such as xyzw, gives the order too
                order = _places(field.labels[expected], list(str(dimension).lower()))
            if order and order != sorted(order) and len(order) == values.sizes[dimension]:
                values = values.isel({dimension: order})
    if values.chunks is None and values.dims and getattr(values, "encoding", None):
        values = values.chunk({values.dims[0]: CHUNK_ROWS}, token=os.urandom(16).hex())
    return values.data


def _check_column_order(name: str, columns: Any) -> None:
    """Refuse columns in another order. Sorting them could undo a swap that the user meant."""
    if len(labels := known_field(name, 0).labels) == 1:
        [dimension] = labels
        if (order := _component_order(name, dimension, columns)) != sorted(order):
            raise OptionError(
                f"{name} has the columns {brief(list(columns))}, but its order is "
                f"{' '.join(dimension)}; reorder them, or pass .values if that is meant"
            )


def _component_order(name: str, dimension: str, labels: Any) -> list[int]:
    """Find each component among labels such as `x`, `quat_x` or `red`; empty if that fails."""
    wanted, words = known_field(name, 0).labels[dimension], [str(label).lower() for label in labels]
    order = _places(wanted, [word[-1:] for word in words])
    order = order or _places(wanted, [word[:1] for word in words])
    # Both wxyz and xyzw are common, so unclear labels are refused unless they are mere numbers.
    if name == "quats" and not order and not all(word[-1:].isdigit() for word in words):
        raise OptionError(f"quats has the labels {brief(words)}; expected w, x, y and z")
    return order


def _places(wanted: tuple[str | int, ...], letters: list[str]) -> list[int]:
    is_permutation = sorted(letters) == sorted(wanted)
    return [letters.index(str(letter)) for letter in wanted] if is_permutation else []


# The values.

# SOG holds opacities up to 1.5625, and arithmetic may overshoot that. Logits reach 10 or more.
_GREATEST_OPACITY = 4
_SAMPLED_CENTRES = 4096


def _checked(array: Array | da.Array, check: Callable[[Array], Array]) -> Array | da.Array:
    if not isinstance(array, da.Array):
        return check(array)
    by_rows = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    checked: da.Array = by_rows.map_blocks(check, meta=np.empty((0,) * array.ndim, array.dtype))
    return checked


def _unless_logits(opacities: Array) -> Array:
    finite = np.isfinite(opacities)
    least, greatest = opacities.min(initial=0, where=finite), opacities.max(initial=0, where=finite)
    if least < 0 or greatest > _GREATEST_OPACITY:
        raise OptionError(
            f"opacities reach {least if least < 0 else greatest:g}, but they are linear, from 0 to "
            "about 1. If these are logits, pass 1 / (1 + exp(-logits)); otherwise clip them"
        )
    return opacities


def float32_spoils(centres: Array) -> bool:
    """Whether float32 is too coarse for these (n, 3) centres, as it is for map coordinates.

    Two corners of a box may stand for the centres inside it. The spread of the centres leaves
    the outer tenths out, so that a sky or a stray splat at the origin hides nothing.
    """
    finite = centres[np.isfinite(centres).all(axis=1)].astype(np.float64)
    if not len(finite):
        return False
    low, middle, high = np.quantile(finite, [0.1, 0.5, 0.9], axis=0)
    spreads, steps = high - low, abs(middle) * np.finfo(np.float32).eps
    if steps.max() > 1e-3 and 0 < spreads.max() < 2**16 * steps.max():
        return True  # steps past a millimetre must be as fine as SOG's 16 bits
    # Whatever the unit, many centres must not fall on a few values; a few may by chance. Axes
    # count in pairs, because one alone may be flat, and a height may be in metres beside degrees.
    pairs = map(list, combinations(range(len(steps)), 2))
    is_coarse = (0 < spreads[pair].max() < 2**8 * steps[pair].max() for pair in pairs)
    return len(finite) >= 100 and any(is_coarse)


def _unless_spoiled(centres: Array) -> Array:
    sample = np.asarray(centres[:: max(1, len(centres) // _SAMPLED_CENTRES)])
    if float32_spoils(sample) and not np.array_equal(sample, sample.astype("f4"), equal_nan=True):
        origin = ", ".join(f"{value:.0f}" for value in np.nanmedian(sample, axis=0))
        raise OptionError(
            "means are too far from the origin for float32, which would round the centres "
            f"together; subtract an origin near them first, such as ({origin}), and declare it "
            f"with with_info"
        )
    return centres
