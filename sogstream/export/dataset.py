"""An xarray Dataset: of dask arrays, or of the lazy arrays that xarray asks of a backend."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from sogstream.chunks import bulk, cache, selection
from sogstream.chunks.graph import field_array
from sogstream.chunks.view import View
from sogstream.sog.fields import SPLAT
from sogstream.sog.info import as_json
from sogstream.sog.tables import Array
from sogstream.threads import on_one_core


def dask_dataset(view: View) -> xr.Dataset:
    return _dataset(view, field_array)


def backend_dataset(view: View) -> xr.Dataset:
    latest = cache.Latest()
    dataset = _dataset(
        view, lambda view, name: indexing.LazilyIndexedArray(_Field(view, name, latest))
    )
    dataset.encoding["source"] = view.name  # xarray's own would be the URL with its secrets
    for variable in dataset.data_vars.values():
        variable.encoding["preferred_chunks"] = {SPLAT: view.block_sizes}
    return dataset


def _dataset(view: View, array: Callable[[View, str], Any]) -> xr.Dataset:
    fields = [view.field(name) for name in view.fields]
    return xr.Dataset(
        {
            one.name: (one.dimensions, array(view, one.name), {"domain": one.domain})
            for one in fields
        },
        coords={name: list(labels) for one in fields for name, labels in one.labels.items()},
        attrs={key: value for key, value in as_json(view.info).items() if value is not None},
    )


class _Field(BackendArray):
    def __init__(self, view: View, name: str, latest: cache.Latest) -> None:
        field = view.field(name)
        self._view, self._name, self._latest = view, name, latest
        self.shape, self.dtype = (len(view), *field.shape), np.dtype(field.dtype)

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self._view.token, self._name

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Array:
        rows, *others = key
        if isinstance(rows, slice):
            values = self._values(selection.sliced(self._view, rows))
            return values[(slice(None), *others)]
        wanted, order = np.unique(rows, return_inverse=True)
        first, last = (wanted[0], wanted[-1]) if len(wanted) else (0, -1)
        mask = np.zeros(last + 1 - first, bool)
        mask[wanted - first] = True
        view = selection.masked(selection.sliced(self._view, slice(first, last + 1)), mask)
        return np.asarray(self._values(view)[(slice(None), *others)][order.reshape(np.shape(rows))])

    def _values(self, view: View) -> Array:
        """One block of many is likely a dask task's, which has a core of its own."""
        with on_one_core() if len(view) <= view.chunks < len(self._view) else nullcontext():
            return bulk.read(view, [self._name], self._latest.load)[self._name]
