"""Statistics of every column. Where a column is codes and a table, the codes are counted."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from sogstream.analysis.distribution import Distribution
from sogstream.scene.blocks import Block
from sogstream.scene.images import Key, Use
from sogstream.scene.job import Job
from sogstream.scene.pieces import Piece
from sogstream.scene.progress import Progress
from sogstream.scene.view import View
from sogstream.sog.decoders import Decoder
from sogstream.sog.fields import Field

Columns = dict[str, Distribution]

# Both are fixed, so that the sums are the same on any number of threads.
_TASK_ROWS = 2**20
_BLOCK_ROWS = 2**19  # well above a table's length, which each block pays for


def stats(view: View, progress: Progress) -> dict[str, Any]:
    fields = {name: view.field(name) for name in view.fields}
    job, decoders = Job(view), view.decoders(view.fields)
    if "shN" in fields:
        decoders["shN"] = partial(_counted, fields["shN"].shape[0])
    groups: dict[tuple[str, ...], list[Key]] = {}
    for run in view.runs_of_about(_TASK_ROWS):
        for names, key in job.by_image("count", partial(_count, fields), run, decoders).items():
            groups.setdefault(names, []).append(key)
    keys = [key for group in groups.values() for key in job.merge("merge", _merged, group)]
    nothing = {column: Distribution(one.dtype) for one in fields.values() for column in one.columns}
    columns = _merged(nothing, *job.run(keys, progress))
    return {"count": len(view), "columns": {name: one.result() for name, one in columns.items()}}


def _counted(coefficients: int, piece: Piece, use: Use) -> Decoder:
    return piece.harmonics(coefficients, "counts", use)


def _count(fields: dict[str, Field], blocks: Iterator[Block]) -> Columns:
    columns: Columns = {}
    for block in blocks:
        size = -(-len(block.rows) // max(1, round(len(block.rows) / _BLOCK_ROWS)))
        for small, name in product(block.split(size), block.decoders):
            for column, tally in zip(fields[name].columns, small.tally(name), strict=True):
                columns.setdefault(column, Distribution(fields[name].dtype)).add(tally)
    return columns


def _merged(*results: Columns) -> Columns:
    columns: Columns = {}
    for name, one in (item for result in results for item in result.items()):
        columns.setdefault(name, Distribution(one.dtype)).merge(one)
    return columns
