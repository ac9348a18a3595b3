"""Statistics of every column. Where a column is codes and a table, the codes are counted."""

from typing import Any

from sogstream.analysis.distribution import Distribution, Summary, summarise
from sogstream.chunks import bulk
from sogstream.chunks.monitor import Monitor
from sogstream.chunks.units import Block, by_field
from sogstream.chunks.view import View
from sogstream.sog.fields import SHN_COUNTED

_BLOCK_ROWS = 2**19  # well above a table's length, which each block pays for


def stats(view: View, monitor: Monitor) -> dict[str, Any]:
    fields = {SHN_COUNTED if name == "shN" else name: view.field(name) for name in view.fields}
    columns = {name: Distribution(one.dtype) for one in fields.values() for name in one.columns}

    def summaries(block: Block) -> dict[str, Summary]:
        monitor.advance(len(block.rows) * len(block.sources) / (len(view) * len(fields)))
        return {
            column: summarise(tally)
            for name in block.sources
            for column, tally in zip(fields[name].columns, block.tally(name), strict=True)
        }

    for found in bulk.stream(by_field(view, list(fields), _BLOCK_ROWS), summaries):
        for name, summary in found.items():
            columns[name].add(summary)
    return {"count": len(view), "columns": {name: one.result() for name, one in columns.items()}}
