"""A dask DataFrame whose columns come from the fields' arrays."""

import dask.dataframe as dd

from sogstream.chunks.graph import field_array
from sogstream.chunks.view import View


def to_dataframe(view: View) -> dd.DataFrame:
    # Dask pushes a choice of columns through the concatenation, and so drops whole fields.
    frames = []
    for field in map(view.field, view.fields):
        table = field_array(view, field.name).reshape(len(view), len(field.columns))
        frames.append(dd.from_dask_array(table, columns=field.columns))
    frame: dd.DataFrame = dd.concat(frames, axis=1)
    return frame
