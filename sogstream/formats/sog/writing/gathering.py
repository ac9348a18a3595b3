"""One pass over a scene, which collects every field to write except harmonics that need clustering.

Float centres, scales and colours are held as floats until their tables are known. They take less
memory than the WebP encoder does later. Harmonics that are floats are held only while they repeat.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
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
from sogstream.model.view import Run, View, rows_of
from sogstream.ops.clustering import repeats
from sogstream.ops.clustering.harmonics import even_runs
from sogstream.ops.clustering.repeats import Distinct
from sogstream.ops.invalid import require_finite, require_valid


@dataclass
class Gathered:
    """Each list is in the order of the rows."""

    summaries: dict[str, list[Summary]]  # by stored field
    columns: dict[str, list[Column]]
    scalars: dict[str, Array]
    palettes: list[Palette]  # if all harmonics are codes
    repeats: Distinct | None  # if some are floats, and few enough are distinct


def gather(
    view: View, version: int, scalars: list[str], most_entries: int, progress: Progress
) -> Gathered:
    has_harmonics = "shN" in view.fields and view.info.sh_bands > 0
    has_floats = has_harmonics and any(
        piece.bands and not codes_of(piece, "shN") for piece in view.pieces
    )
    job = Job(view, hold=has_floats)
    coded = _palette_runs(view) if has_harmonics and not has_floats else []
    keys: dict[str, list[Key]] = {name: [] for name in (*ROLES, *scalars, "shN")}
    keys["shN"] += [_add_palette(job, run) for run in coded]
    for run in even_runs(view):
        if has_floats:
            find = partial(_distinct, most_entries, rows_of(run), view.field("shN").shape)
            keys["shN"].append(job.over("repeats", find, run, view.decoders(["shN"])))
        for name in ROLES:
            keys[name] += _add_columns(job, view, run, name, version)
        for name in scalars:
            keys[name].append(job.over("gather", _values, run, view.decoders([name])))
    if has_floats:
        keys["shN"] = job.merge("repeats", partial(repeats.at_most, most_entries), keys["shN"])

    results = iter(job.run([key for of_field in keys.values() for key in of_field], progress))
    found = {name: [next(results) for _ in of_field] for name, of_field in keys.items()}
    return Gathered(
        summaries={name: [summary for summary, _ in found[name]] for name in ROLES},
        columns={name: [column for _, column in found[name]] for name in ROLES},
        scalars={name: np.concatenate(found[name]) for name in scalars},
        palettes=[] if has_floats else found["shN"],
        repeats=repeats.at_most(most_entries, *found["shN"]) if has_floats else None,
    )


def _add_columns(job: Job, view: View, whole: Run, name: str, version: int) -> Iterator[Key]:
    for tables, run in _by_tables(whole, name):
        if tables:
            roles = {role: partial(_texels, role) for role in ROLES[name]}
            yield job.over("gather", partial(_coded, name, tables), run, roles)
        else:
            floats = partial(_floats, name, version)
            yield job.over("gather", floats, run, view.decoders([name]))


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
        return job.add("palette", partial(palettes.no_palette, len(rows_of(run))))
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
    """Each decoder's values, joined over all the blocks."""
    by_block = [[block.values(name) for name in block.decoders] for block in blocks]
    return (
        by_block[0] if len(by_block) == 1 else [*map(np.concatenate, zip(*by_block, strict=True))]
    )


def _values(blocks: Iterator[Block]) -> Array:
    return _arrays(blocks)[0]


def _coded(name: str, tables: Tables, blocks: Iterator[Block]) -> tuple[Summary, Column]:
    column = columns.of_texels(name, tables, *_arrays(blocks))
    return column.summary(), column


def _floats(name: str, version: int, blocks: Iterator[Block]) -> tuple[Summary, Column]:
    column = columns.of_floats(name, require_valid(_values(blocks), name), version)
    return column.summary(), column


def _distinct(
    most: int, rows: range, shape: tuple[int, ...], blocks: Iterator[Block]
) -> Distinct | None:
    values = np.empty((len(rows), *shape), np.float32)
    for block in blocks:
        block.fill("shN", some := values[block.start - rows.start : block.stop - rows.start])
        require_finite(some, "shN")
    return repeats.at_most(most, repeats.distinct(values))


def _used_palette(tables: Tables, bands: int, blocks: Iterator[Block], centroids: Array) -> Palette:
    return palettes.used_palette(_values(blocks), centroids, tables, bands)
