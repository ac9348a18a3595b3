"""Fields that come from a user's NumPy or dask arrays."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from sogstream.errors import OptionError
from sogstream.limits import Limits
from sogstream.scene.arrays import field_array
from sogstream.scene.overlays import overlaid
from sogstream.scene.selecting import check_is_in_row_order
from sogstream.scene.view import CHUNKS, View
from sogstream.sog import blind
from sogstream.sog.derived import FORMULAS
from sogstream.sog.fields import (
    OWN_DTYPES,
    SCENE_ID,
    Field,
    is_known,
    is_reserved,
    known_field,
    own_field,
)
from sogstream.sog.tables import Array, as_box
from sogstream.text import brief

_EVERYWHERE = as_box([[-np.inf] * 3, [np.inf] * 3])


def assigned(view: View, arrays: Mapping[str, Any]) -> View:
    for name, values in arrays.items():
        check_is_not_derived(name)
        check_is_in_row_order(values)
        view = with_field(view, name, user_array(values))
    return view


def check_is_not_derived(name: str) -> None:
    if name in FORMULAS:
        stored = " and ".join(FORMULAS[name][1])
        raise OptionError(f"{name} is derived from {stored}, so it cannot be set; set {stored}")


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


def with_field(view: View, name: str, array: Array | da.Array) -> View:
    field = _checked_field(view, name, array)
    view = overlaid(view, field, array.astype(field.dtype, copy=False))
    if not is_known(name):
        view = replace(view, own={**view.own, name: field})
    else:
        view = _without_stale(replace(view, present=view.present | {name}), name)
    if name == "means":
        view = replace(view, info=replace(view.info, bounds=_EVERYWHERE))
    if name == "shN":
        view = view.with_pieces(piece._replace(bands=view.info.sh_bands) for piece in view.pieces)
    listed = name in view.fields or (name == "shN" and not view.info.sh_bands)
    fields = view.fields if listed else (*view.fields, name)
    return replace(view, fields=fields, assigned=view.assigned | {name})


def _without_stale(view: View, stored: str) -> View:
    """Derived fields follow a new stored one. Those that cannot be made anew are dropped."""
    derived = {name for name, (_, operands) in FORMULAS.items() if stored in operands}
    lost = {name for name in derived if not view.present.issuperset(FORMULAS[name][1])}
    pieces = (
        piece._replace(
            overlays={key: one for key, one in piece.overlays.items() if key not in derived}
        )
        for piece in view.pieces
    )
    fields = tuple(name for name in view.fields if name not in lost)
    return replace(view.with_pieces(pieces), present=view.present - lost, fields=fields)


def with_all_sources(view: View) -> View:
    """Ids that were assigned may go past the scenes that have names."""
    if SCENE_ID not in view.assigned or not view:
        return view
    unnamed = int(field_array(view, SCENE_ID).max().compute()) + 1 - len(view.sources)
    Limits().check("parts", unnamed, view.name, "scene ids")
    return replace(view, sources=(*view.sources, *[view.name] * unnamed))


def with_mask(view: View, mask: da.Array) -> tuple[View, str]:
    """The view with a mask as one more field, and that field's name."""
    field = own_field("a mask", "bool")
    return replace(overlaid(view, field, mask), own={**view.own, field.name: field}), field.name


def _checked_field(view: View, name: str, array: Array | da.Array) -> Field:
    if not isinstance(name, str) or not blind.is_plain(name):
        raise OptionError(
            f"{brief(name)} cannot name a field; expected up to 64 letters, digits and underscores"
        )
    if array.dtype.name not in OWN_DTYPES:
        raise OptionError(f"{name} is of type {array.dtype}; expected booleans or real numbers")
    if is_known(name):
        field = known_field(name, view.info.sh_bands)
    else:
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise OptionError(
                f"{name} has the shape {array.shape}; expected (splats,) or (splats, k)"
            )
        field = own_field(name, array.dtype.name, array.shape[1:])
        _check_names_are_free(view, field)
    if array.shape != (wanted := (len(view), *field.shape)):
        raise OptionError(f"{name} has the shape {array.shape}; expected {wanted}")
    return field


def _check_names_are_free(view: View, field: Field) -> None:
    """Compared without case, because they become folders and SQL columns."""
    if field.name == SCENE_ID:
        if (field.dtype, field.shape) != ("uint32", ()):
            raise OptionError(f"{SCENE_ID} is {field.dtype}; expected one uint32 for each splat")
        return
    others = [one for one in view.own.values() if one.name != field.name]
    taken = {name.lower() for one in others for name in one.all_names}
    for name in field.all_names:
        if name.lower() in taken or is_reserved(name):
            raise OptionError(
                f"{field.name} cannot name a field: another field, a column or a dimension "
                f"is called {name}"
            )
