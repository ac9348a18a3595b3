"""A field as a dask array: one task for each buffer, feeding one task for each block."""

from functools import partial
from typing import Any

import dask.array as da
import dask.config
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from sogstream.engine import cache, sharing
from sogstream.engine.job import tasks_of
from sogstream.engine.loading import load
from sogstream.engine.running import Graph, call
from sogstream.fingerprints import fingerprint
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, DaskBuffer, Key
from sogstream.model.decoders import Decoder
from sogstream.model.rows import Selection, unpacked
from sogstream.model.view import View

dask.config.update_defaults({"sogstream": {"cache-size": cache.DEFAULT_SIZE}})


def field_array(view: View, name: str) -> da.Array:
    field = view.field(name)
    meta = np.empty((0, *field.shape), field.dtype)
    if not view.pieces:
        empty: da.Array = da.from_array(meta, chunks=-1)
        return empty
    array_name = f"{name}-{fingerprint(view.token, name, field.dtype, field.shape)}"
    graph: Graph = {}
    inputs: dict[str, Any] = {}
    make, trailing = view.decoders([name])[name], (0,) * len(field.shape)
    loading = partial(_loading, sharing.source_paths(view.origins))
    for number, [(_, piece)] in enumerate(view.runs(view.stops(view.block_rows))):
        key, decoder = (array_name, number, *trailing), make(piece)
        for buffer in decoder.needs:
            if isinstance(buffer, DaskBuffer):
                inputs[buffer.graph.array.name] = buffer.graph.array
            elif buffer.key not in graph:
                graph.update(tasks_of(buffer, loading))
        needed = tuple(dict.fromkeys(buffer.key for buffer in decoder.needs))
        graph[key] = call(key, partial(_block, decoder, piece.rows, needed), *needed)
    layers = HighLevelGraph.from_collections(array_name, graph, list(inputs.values()))
    chunks = (view.block_sizes, *((length,) for length in field.shape))
    return da.Array(layers, array_name, chunks, meta=meta)


def _loading(paths: sharing.Paths, buffer: Buffer) -> Graph:
    return {buffer.key: call(buffer.key, partial(load, buffer, cache.keep_everything), paths=paths)}


def _block(decoder: Decoder, rows: Selection, keys: tuple[Key, ...], *buffers: Array) -> Array:
    return decoder.evaluate(dict(zip(keys, buffers, strict=True)), unpacked(rows))
