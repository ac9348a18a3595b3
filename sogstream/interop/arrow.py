"""A scene as Arrow record batches, with a column for each value."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sogstream.engine.blocks import Block
from sogstream.engine.streaming import stream
from sogstream.model.arrays import Array
from sogstream.model.view import View


def schema_of(view: View) -> pa.Schema:
    return pa.schema(
        pa.field(column, pa.from_numpy_dtype(field.dtype), nullable=False)
        for field in map(view.field, view.fields)
        for column in field.columns
    )


def batches(view: View, *, on_cluster: bool = False) -> Iterator[pa.RecordBatch]:
    """A record batch for each block, in order and in bounded memory."""
    decoders, row_bytes = view.decoders(view.fields), view.row_bytes(view.fields)
    batch = partial(_batch, schema_of(view))
    return stream(
        view, decoders, batch, rows=view.chunk_rows, row_bytes=row_bytes, on_cluster=on_cluster
    )


def reader(view: View) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(schema_of(view), batches(view))


def _batch(schema: pa.Schema, block: Block) -> pa.RecordBatch:
    columns = [_column(values) for name in block.decoders for values in block.columns(name)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _column(values: Array) -> pa.Array:
    """An Arrow array over the values' buffer, because `pa.array` would import pandas."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])
