"""Taking in a user's arrays, from NumPy, dask, pandas, xarray, Zarr or HDF5."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.view import CHUNKS

if TYPE_CHECKING:
    import dask.array as da


def check_is_in_row_order(values: object) -> None:
    """Values go by position, so a pandas column that was sorted would land on other splats."""
    if getattr(getattr(values, "index", None), "is_monotonic_increasing", True) is False:
        raise OptionError(
            "a pandas column's index is not in order, and values go by position; "
            "pass it with .sort_index(), or with .to_numpy() if its order is the scene's"
        )


def user_array(values: Any) -> Array | da.Array:
    """A dask array, or a NumPy array that later changes to the user's cannot reach.

    An array that is in a file stays there until its rows are needed.
    """
    if hasattr(values, "to_dask_array"):  # a dask DataFrame's column
        values = values.to_dask_array(lengths=True)
    if hasattr(values, "dims"):  # xarray's
        values = values.transpose("splat", ...) if "splat" in values.dims else values
        if values.chunks is None and values.dims and getattr(values, "encoding", None):
            values = values.chunk({values.dims[0]: CHUNKS}, token=os.urandom(16).hex())
        values = values.data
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
    """Whole chunks of the file, so that none is read twice."""
    rows = values.chunks[0] if values.chunks else 1
    return (rows * math.ceil(CHUNKS / rows), *values.shape[1:])
