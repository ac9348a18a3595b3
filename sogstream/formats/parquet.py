"""Parquet: a column for each value, and row groups that readers can skip by position."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow.parquet as pq

from sogstream.formats.records import BatchRecord, record_of_tail
from sogstream.formats.table import Request
from sogstream.interop import arrow
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.arrays import Array
from sogstream.model.boxes import bounds_of, finite_box_of, is_known_box
from sogstream.model.info import as_json
from sogstream.model.view import View
from sogstream.ops.measuring import with_metadata_to_record

_PAGE_ROWS = 2**16


def write(view: View, target: Location, request: Request, *, compress: bool = False) -> None:
    record = request.record(view)
    view = with_metadata_to_record(view)
    must_measure = not is_known_box(view.info.bounds)

    def fill(opened: BinaryIO) -> None:
        boxes: list[Array] = []
        info = view.info
        done = 0
        with pq.ParquetWriter(opened, arrow.schema_of(view), **_settings(view, compress)) as writer:
            for group in arrow.batches(view, on_cluster=record is not None):
                writer.write_batch(group, row_group_size=len(group))
                done += len(group)
                request.progress(done / len(view))
                if must_measure:
                    centres = np.column_stack([group[axis].to_numpy() for axis in "xyz"])
                    boxes.append(finite_box_of(centres))
            if must_measure:
                info = replace(info, bounds=bounds_of(boxes))
            about = json.dumps(as_json(info))
            writer.add_key_value_metadata({"sogstream": about})
            writer.add_key_value_metadata({"sogstream_sources": json.dumps(view.sources)})
            if record is not None:  # last, so that a batch finds the record in the tail
                writer.add_key_value_metadata({"sogstream_job": str(record)})

    write_file(target, fill, overwrite=request.overwrite, origins=view.origins)


def read_record(target: Location) -> BatchRecord | None:
    return record_of_tail(target, rb"PAR1\Z")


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
