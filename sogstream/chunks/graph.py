"""A field as a dask array: one task for each image, feeding one task for each block."""

from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from sogstream.chunks import cache
from sogstream.chunks.view import View
from sogstream.digests import digest
from sogstream.sog.copying import Rows
from sogstream.sog.kernels import Kernel
from sogstream.sog.tables import Array


def field_array(view: View, name: str) -> da.Array:
    field = view.field(name)
    meta = np.empty((0, *field.shape), field.dtype)
    if not view.pieces:
        empty: da.Array = da.from_array(meta, chunks=-1)
        return empty
    array_name = f"{name}-{digest(view.token, name, field.dtype)}"
    trailing = (0,) * len(field.shape)
    graph: dict[Any, Task] = {}
    number = 0
    for index, piece in enumerate(view.pieces):
        kernel, inputs = view.recipe(piece, name)
        graph.update({one.key: Task(one.key, cache.load, one) for one in inputs.values()})
        references = [TaskRef(one.key) for one in inputs.values()]
        for _, rows in view.blocks(index):
            key = (array_name, number, *trailing)
            graph[key] = Task(key, _block, kernel, rows, tuple(inputs), *references)
            number += 1
    chunks = (view.block_sizes, *((length,) for length in field.shape))
    return da.Array(graph, array_name, chunks, meta=meta)


def _block(kernel: Kernel, rows: Rows, roles: tuple[str, ...], *arrays: Array) -> Array:
    return kernel.evaluate(dict(zip(roles, arrays, strict=True)), rows)
