"""Parquet: a column for each value, and row groups that readers can skip by position."""

from __future__ import annotations

import json
import re
from contextlib import closing
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, by_row
from sogstream.chunks.view import View
from sogstream.destinations.files import OutputFile
from sogstream.sog.info import as_json
from sogstream.sources.files import Place

_JOB = "sogstream job {}"
_PAGE_ROWS = 2**16
_MOST_FOOTER_BYTES = 2**27


def write_parquet(
    view: View, output: OutputFile, monitor: Monitor, *, overwrite: bool, job: str | None = None
) -> None:
    output.check(overwrite=overwrite, origins=view.origins)
    fields = [view.field(name) for name in view.fields]
    metadata = {"sogstream": json.dumps(as_json(view.info))}
    if job is not None:
        metadata["sogstream_job"] = _JOB.format(job)
    columns = [(column, pa.from_numpy_dtype(one.dtype)) for one in fields for column in one.columns]
    schema = pa.schema([pa.field(*column, nullable=False) for column in columns], metadata)

    def row_group(block: Block) -> pa.RecordBatch:
        arrays = []
        for field in fields:
            # From the buffer, because `pa.array` would import pandas.
            kind = pa.from_numpy_dtype(field.dtype)
            arrays += [
                pa.Array.from_buffers(kind, len(one), [None, pa.py_buffer(one)])
                for one in block.columns(field.name)
            ]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def write(file: BinaryIO) -> None:
        with (
            closing(bulk.stream(by_row(view, view.fields, view.chunks), row_group)) as groups,
            pq.ParquetWriter(file, schema, **_settings(view)) as writer,
        ):
            for group in groups:
                writer.write_batch(group, row_group_size=len(group))
                monitor.advance(len(group) / len(view))

    output.write(write, overwrite=overwrite)


def _settings(view: View) -> dict[str, Any]:
    """The writer works on one core, where dictionaries would take six times as long."""
    searched = [view.field(name) for name in view.fields if name != "shN"]
    return {
        "use_dictionary": False,
        "compression": "none",
        "write_statistics": [column for field in searched for column in field.columns],
        "write_batch_size": _PAGE_ROWS,
        "max_rows_per_page": _PAGE_ROWS,
    }


def stamped_job(place: Place) -> str | None:
    """The job that a batch noted in this file, if one did."""
    length = int.from_bytes(place.read_range(-8, None).data[:4], "little")
    footer = place.read_range(-8 - min(length, _MOST_FOOTER_BYTES), None).data
    stamp = re.search(_JOB.format("([0-9a-f]{32})").encode(), footer)
    return stamp[1].decode() if stamp else None
