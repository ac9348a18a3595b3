"""Collecting a scene's codes. Many floats are only summed up, and read again to be quantized."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.cache import MOST_HELD_BYTES
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.formats.sog.codes import SogCodes, codes_of
from sogstream.formats.sog.decoders import Channels
from sogstream.formats.sog.images import channels_of
from sogstream.formats.sog.tables import Tables
from sogstream.formats.sog.writing import columns, palettes
from sogstream.formats.sog.writing.columns import ROLES, Column, Summary
from sogstream.formats.sog.writing.palettes import Palette
from sogstream.model.arrays import Array
from sogstream.model.buffers import Key
from sogstream.model.decoders import Decoder
from sogstream.model.parts import Piece
from sogstream.model.view import Run, View

_RUN_ROWS = 2**17


@dataclass
class Stretch:
    """One field of a run of rows."""

    run: Run
    summary: Summary
    column: Column | int  # of floats that were let go, their checksum


@dataclass
class Gathered:
    stretches: dict[str, list[Stretch]]  # by stored field, in the order of the rows
    palettes: list[Palette]
    scalars: dict[str, Array]


def gather(view: View, bands: int, scalars: list[str], progress: Progress | None) -> Gathered:
    # A user's arrays may be costly to compute, so they are held if they fit.
    computed = view.assigned.intersection(ROLES if view.has_graphs else ())
    held = computed if len(view) * view.row_bytes(computed) <= MOST_HELD_BYTES else ()
    job = Job(view)
    stored: list[tuple[str, Run, Key]] = []
    values: dict[str, list[Key]] = {name: [] for name in scalars}
    harmonics = [_add_palette(job, run) for run in _palette_runs(view)] if bands else []
    for whole in view.runs_of_about(_RUN_ROWS):
        for name in ROLES:
            for tables, run in _by_tables(whole, name):
                roles = {role: partial(_texels, role) for role in ROLES[name]}
                floats = partial(_summed_up, name, name in held)
                function = partial(_coded, name, tables) if tables else floats
                key = job.over("gather", function, run, roles if tables else view.decoders([name]))
                stored.append((name, run, key))
        for name in scalars:
            values[name].append(job.over("gather", _values, whole, view.decoders([name])))
    keys = [*harmonics, *(key for _, _, key in stored), *(k for v in values.values() for k in v)]
    results = dict(zip(keys, job.run(keys, progress), strict=True))
    stretches: dict[str, list[Stretch]] = {name: [] for name in ROLES}
    for name, run, key in stored:
        stretches[name].append(Stretch(run, *results[key]))
    return Gathered(
        stretches,
        [results[key] for key in harmonics],
        {name: np.concatenate([results.pop(key) for key in of]) for name, of in values.items()},
    )


def quantize_floats(
    view: View, gathered: Gathered, targets: Mapping[str, Any], progress: Progress | None
) -> None:
    """Give the stretches that were floats their codes. `targets` has what `Column.encode` takes."""
    waiting = [
        (one, partial(_quantized, name, targets[name], one.column), view.decoders([name]))
        for name, stretches in gathered.stretches.items()
        for one in stretches
        if isinstance(one.column, int)
    ]
    # In the order of the rows, so that a block that feeds several fields is soon let go.
    waiting.sort(key=lambda task: task[0].run[0][0])
    job = Job(view)
    keys = [job.over("quantize", call, one.run, decoders) for one, call, decoders in waiting]
    for (one, _, _), codes in zip(waiting, job.run(keys, progress), strict=True):
        one.column = columns.Finished(codes)


def _by_tables(run: Run, name: str) -> Iterator[tuple[Tables | None, Run]]:
    """Consecutive pieces whose codes for this field share their tables, or that have no codes."""

    def tables_of(item: tuple[int, Piece]) -> Tables | None:
        return codes.tables if (codes := codes_of(item[1], name)) else None

    return ((tables, list(group)) for tables, group in groupby(run, tables_of))


def _palette_runs(view: View) -> list[Run]:
    """The chunks of a packed store are many pieces with one palette."""

    def palette_of(item: tuple[int, Piece]) -> object:
        piece = item[1]
        return piece.bands and (piece.bands, _coded_part(piece).image("centroids", piece.rows).key)

    whole = zip(view.starts, view.pieces, strict=False)
    return [list(group) for _, group in groupby(whole, palette_of)]


def _add_palette(job: Job, run: Run) -> Key:
    piece = run[0][1]
    if not piece.bands:
        count = sum(len(one.rows) for _, one in run)
        return job.add("palette", partial(palettes.no_palette, count))
    part = _coded_part(piece)
    centroids = job.use(part.image("centroids", piece.rows))
    function = partial(_used_palette, part.tables, piece.bands)
    return job.over("palette", function, run, {"labels": partial(_texels, "labels")}, centroids)


def _coded_part(piece: Piece) -> SogCodes:
    part = piece.part.original
    assert isinstance(part, SogCodes)
    return part


def _texels(role: str, piece: Piece) -> Decoder:
    return Channels(_coded_part(piece).image(role, piece.rows), channels_of(role))


def _arrays(blocks: Iterator[Block]) -> list[Array]:
    """What each decoder gives for all the blocks."""
    by_block = [[block.values(name) for name in block.decoders] for block in blocks]
    return (
        by_block[0] if len(by_block) == 1 else [*map(np.concatenate, zip(*by_block, strict=True))]
    )


def _values(blocks: Iterator[Block]) -> Array:
    return _arrays(blocks)[0]


def _coded(name: str, tables: Tables, blocks: Iterator[Block]) -> tuple[Summary, Column]:
    column = columns.of_texels(name, tables, *_arrays(blocks))
    return column.summary(), column


def _summed_up(name: str, hold: bool, blocks: Iterator[Block]) -> tuple[Summary, Column | int]:
    column = columns.of_floats(name, values := _values(blocks))
    return column.summary(), column if hold else zlib.crc32(values.data)


def _quantized(name: str, target: Any, checksum: int, blocks: Iterator[Block]) -> Array:
    if zlib.crc32((values := _values(blocks)).data) != checksum:
        raise OptionError(f"{name} had other values when it was computed again; persist it first")
    return columns.of_floats(name, values).encode(target)


def _used_palette(tables: Tables, bands: int, blocks: Iterator[Block], centroids: Array) -> Palette:
    return palettes.used_palette(_values(blocks), centroids, tables, bands)
