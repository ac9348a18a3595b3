"""Fields as NumPy arrays: all at once, or block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.cache import Keep, keep_everything, keep_remote_chunks
from sogstream.engine.job import Job, scheduler_for
from sogstream.engine.streaming import stream
from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.view import View, at_rows


def read(
    view: View, names: Sequence[str], *, keep: Keep = keep_remote_chunks, hold: bool = False
) -> dict[str, Array]:
    fields = {name: view.field(name) for name in names}
    result: dict[str, Array] = {}

    def array(name: str) -> Array:
        # Allocated only now, when a buffer has shown that the stated count is true.
        if name not in result:
            result.setdefault(name, np.empty((len(view), *fields[name].shape), fields[name].dtype))
        return result[name]

    def fill(blocks: Iterator[Block]) -> None:
        for block in blocks:
            for name in block.decoders:
                block.fill(name, array(name)[block.start : block.stop])

    if view.has_graphs and scheduler_for(view):  # a cluster cannot write into `result`
        for start, values in _stream(view, names, view.block_rows):
            for name, part in values.items():
                array(name)[start : start + len(part)] = part
    else:
        job = Job(view, here=True, keep=keep, hold=hold)
        # The widest field goes first, or it would keep one thread busy after all others.
        decoders = view.decoders(sorted(names, key=lambda name: -view.row_bytes([name])))
        if len(view.pieces) > 4 * job.threads:  # enough work for all, and fewer tasks cost less
            job.map("read", fill, decoders)
        else:
            groups = [job.by_buffer("read", fill, run, decoders) for run in job.runs()]
            job.run([key for group in groups for key in group.values()])
    return {name: array(name) for name in names}


def read_rows(view: View, names: Sequence[str], rows: Any) -> dict[str, Array]:
    """Read rows in any order, with repeats. Such reads come in series, so they use the cache."""
    wanted, order = np.unique(_row_numbers(rows, len(view)), return_inverse=True)
    values = read(at_rows(view, wanted), names, keep=keep_everything)
    return {name: array.take(order, axis=0) for name, array in values.items()}


def _row_numbers(rows: Any, count: int) -> Array:
    numbers = np.arange(*rows.indices(count)) if isinstance(rows, slice) else np.asarray(rows)
    if numbers.ndim != 1 or (numbers.dtype.kind not in "iu" and len(numbers)):
        raise OptionError(
            f"rows is {numbers.dtype} of shape {numbers.shape}; expected a list of row numbers. "
            "A mask goes in scene[mask]"
        )
    outside = numbers[(numbers < -count) | (numbers >= count)]
    if len(outside):
        raise _RowError(f"there is no row {outside[0]}; the scene has {count:,} splats")
    return numbers.astype(np.int64) % max(1, count)


class _RowError(OptionError, IndexError):
    pass


def iterate(view: View, names: Sequence[str]) -> Iterator[dict[str, Array]]:
    return (values for _, values in _stream(view, names, view.chunk_rows))


def _stream(view: View, names: Sequence[str], rows: int) -> Iterator[tuple[int, dict[str, Array]]]:
    row_bytes = max(1, view.row_bytes(names))
    return stream(view, view.decoders(names), _values, rows=rows, row_bytes=row_bytes)


def _values(block: Block) -> tuple[int, dict[str, Array]]:
    return block.start, {name: block.values(name) for name in block.decoders}
