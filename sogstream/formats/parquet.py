"""Parquet: a column for each value, and row groups that readers can skip by position."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow.parquet as pq

from sogstream.engine.progress import Progress
from sogstream.formats.records import BatchRecord
from sogstream.interop import arrow
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import STEP, Array
from sogstream.model.boxes import as_bounds, finite_box_of, union
from sogstream.model.info import as_json
from sogstream.model.view import View

_PAGE_ROWS = 2**16


def write_parquet(
    view: View,
    file: Location,
    progress: Progress,
    *,
    compress: bool,
    overwrite: bool,
    record: BatchRecord | None = None,
) -> None:
    def fill(opened: BinaryIO) -> None:
        boxes: list[Array] = []
        done, info = 0, view.info
        with pq.ParquetWriter(opened, arrow.schema_of(view), **_settings(view, compress)) as writer:
            for group in arrow.batches(view):
                writer.write_batch(group, row_group_size=len(group))
                progress((done := done + len(group)) / len(view))
                if "means" in view.assigned and "means" in view.fields:
                    centres = np.column_stack([group[axis].to_numpy() for axis in "xyz"])
                    boxes += map(finite_box_of, np.array_split(centres, -(-len(centres) // STEP)))
            if boxes:
                info = replace(info, bounds=as_bounds(union(boxes)))
            elif not np.isfinite(info.bounds).all():  # there are no rows
                info = replace(info, bounds=as_bounds(union([])))
            about = json.dumps(as_json(info))
            writer.add_key_value_metadata({"sogstream": about})
            writer.add_key_value_metadata({"sogstream_sources": json.dumps(view.sources)})
            if record is not None:  # last, so that a batch finds the record in the tail
                writer.add_key_value_metadata({"sogstream_job": str(record)})

    write_file(file, fill, overwrite=overwrite, origins=view.origins)


def _settings(view: View, compress: bool) -> dict[str, Any]:
    """The writer works on one core, where dictionaries would take six times as long."""
    searched = [view.field(name) for name in view.fields if name != "shN"]
    return {
        "use_dictionary": False,
        "compression": "zstd" if compress else "none",
        "write_statistics": [column for field in searched for column in field.columns],
        "write_batch_size": _PAGE_ROWS,
        "max_rows_per_page": _PAGE_ROWS,
        "store_schema": False,  # a stored schema would hide the metadata that is added at the end
    }
