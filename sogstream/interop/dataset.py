"""An xarray Dataset: of dask arrays, or of the lazy arrays that xarray asks of a backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from sogstream.engine.cache import HeldBuffers, holding, keep_everything
from sogstream.engine.dask_arrays import field_array
from sogstream.engine.job import Job
from sogstream.engine.reading import read
from sogstream.model.arrays import Array
from sogstream.model.boxes import is_known_box
from sogstream.model.fields import SCENE_ID, SPLAT, Field
from sogstream.model.info import as_attributes
from sogstream.model.joining import sources_to_record
from sogstream.model.statements import with_true_comments
from sogstream.model.view import View, at_rows, sliced
from sogstream.text import printable


def dask_dataset(view: View) -> xr.Dataset:
    return _dataset(
        view, lambda field: xr.Variable(field.dimensions, field_array(view, field.name))
    )


def backend_dataset(view: View) -> xr.Dataset:
    groups = Job(view).groups(view.decoders(view.fields))
    siblings = {name: group for group in map(_Siblings, groups) for name in group.names}

    def variable(field: Field) -> Any:
        lazy = indexing.LazilyIndexedArray(_Field(view, field.name, siblings[field.name]))
        encoding = {"preferred_chunks": {SPLAT: view.block_sizes}}
        return _Variable(field.dimensions, lazy, encoding=encoding)

    dataset = _dataset(view, variable)
    dataset.encoding["source"] = view.name  # xarray would put the URL here, with its secrets
    return dataset


def _dataset(view: View, variable: Callable[[Field], Any]) -> xr.Dataset:
    fields = [view.field(name) for name in view.fields]
    variables = {field.name: variable(field) for field in fields}
    for field in fields:
        variables[field.name].attrs["domain"] = field.domain
    about = as_attributes(with_true_comments(view).info)
    attributes = {key: value for key, value in about.items() if value is not None}
    for key, value in attributes.items():  # text in a list or a dict is escaped by its repr
        if isinstance(value, str) and not value.isprintable():
            attributes[key] = _EscapedText(value)
    if not is_known_box(view.info.bounds):  # measuring the bounds would not be lazy
        del attributes["bounds"]
    if SCENE_ID in view.fields:
        attributes["sogstream_sources"] = list(sources_to_record(view.sources))
    labels = {name: list(labels) for field in fields for name, labels in field.labels.items()}
    return xr.Dataset(variables, coords=labels, attrs=attributes)


class _EscapedText(str):
    """Text that keeps its value but prints escaped, since xarray shows `str(attribute)`."""

    __slots__ = ()

    def __str__(self) -> str:
        return printable(self)


class _Variable(xr.Variable):  # type: ignore[type-arg, unused-ignore]
    """A variable whose `chunk` gives the scene's own dask array.

    xarray would name its own dask array after the path, even if the file has been replaced, and
    fields could not share a buffer.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        chunked = xr.Variable(self.dims, self._data, self.attrs, self.encoding).chunk(
            *arguments, **options
        )
        lazy: Any = self._data
        is_whole = True
        while not isinstance(lazy, _Field) and isinstance(lazy, indexing.ExplicitlyIndexed):
            steps = getattr(getattr(lazy, "key", None), "tuple", ())
            is_whole &= all(isinstance(step, slice) and step.step in (None, 1) for step in steps)
            lazy = getattr(lazy, "array", None)
        if isinstance(lazy, _Field) and is_whole and lazy.shape == self.shape:
            return chunked.copy(data=lazy.dask_array().rechunk(chunked.chunks))
        return chunked


class _Siblings:
    """Fields that share buffers, which are held while xarray loads the fields one by one."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names, self._unread, self._held = names, set(names), HeldBuffers()

    def read(self, view: View, name: str) -> Array:
        self._unread.discard(name)
        held, hold = self._held, bool(self._unread)
        if not hold:
            self._unread, self._held = set(self.names), HeldBuffers()
        with holding(held):
            return read(view, [name], keep=keep_everything, hold=hold)[name]


class _Field(BackendArray):
    def __init__(self, view: View, name: str, siblings: _Siblings) -> None:
        field = view.field(name)
        self._view, self._name, self._siblings = view, name, siblings
        self.shape, self.dtype = (len(view), *field.shape), np.dtype(field.dtype)

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self._view.token, self._name

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        # xarray's adapter fails on an empty slice that runs backwards.
        steps = (
            slice(0, 0) if isinstance(step, slice) and not range(length)[step] else step
            for step, length in zip(key.tuple, self.shape, strict=True)
        )
        key = type(key)(tuple(steps))
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read
        )

    def dask_array(self) -> Any:
        return field_array(self._view, self._name)

    def _read(self, key: tuple[Any, ...]) -> Array:
        rows, *others = key
        if isinstance(rows, slice):
            values = self._siblings.read(sliced(self._view, rows), self._name)
            return values[(slice(None), *others)]
        wanted, order = np.unique(rows, return_inverse=True)
        view = at_rows(self._view, wanted)
        values = self._siblings.read(view, self._name)
        return np.asarray(values[(slice(None), *others)][order.reshape(np.shape(rows))])
