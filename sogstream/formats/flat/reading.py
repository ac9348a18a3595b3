"""Opening and validating a flat file, given its format's function that describes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sogstream.errors import FormatError, OptionError
from sogstream.formats.findings import Findings
from sogstream.formats.flat.contents import Contents
from sogstream.formats.flat.parts import FlatFile, FlatPart
from sogstream.formats.table import SceneFile
from sogstream.io.origins import origin_of
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.boxes import UNKNOWN
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import SCENE_ID, STORED, Schema, custom_field, is_known
from sogstream.model.info import Info
from sogstream.model.parts import Piece
from sogstream.model.view import CHUNK_ROWS, View

Describe: TypeAlias = Callable[[Contents, Limits], FlatFile]

_SAMPLE = 4096  # splats whose sizes tell whether they are logarithms
_CENTRES = 128
_MILLIMETRES_END = 2**14  # further from zero, float32 no longer keeps a centre to a millimetre


def open_flat(describe: Describe, file: SceneFile, lod: int | str, limits: Limits) -> View:
    return view_of(describe(Contents.of(file), limits), limits)


def validate_flat(
    describe: Describe, file: SceneFile, limits: Limits, findings: Findings, deep: bool
) -> None:
    flat = describe(Contents.of(file), limits)
    view = view_of(flat, limits)
    for note in flat.notes:
        findings.note(f"{view.name}: " + note)
    if len(view) and (deep or flat.is_text):
        check_values(view, findings)


def check_values(view: View, findings: Findings) -> None:
    from sogstream.engine.reading import read
    from sogstream.ops.invalid import check_valid

    try:
        check_valid(view)
    except OptionError as counted:
        findings.note(counted.message)
    if "log_scales" in view.fields and view.info.model != "2dgs":
        first = view.pieces[0]
        sample = view.with_pieces([first._replace(rows=range(min(_SAMPLE, len(first.rows))))])
        if (read(sample, ["log_scales"])["log_scales"] > 0).all():
            findings.note(
                f"{view.name}: no log scale of the first {len(sample):,} splats is negative, so "
                "they may be linear sizes; they are read as logarithms, as every viewer does"
            )


def _around_an_origin(file: FlatFile) -> FlatFile:
    """Survey programs save map coordinates as doubles. Three short runs of centres tell that."""
    from sogstream.model.user_arrays import float32_spoils

    splats, recipe = range(file.count), file.recipes["means"]
    runs = [splats[:_CENTRES], splats[file.count // 2 :][:_CENTRES], splats[-_CENTRES:]]
    centres = file.values(recipe._replace(dtype="float64"), runs)
    centres = np.unique(centres[(abs(centres) < np.finfo("f4").max).all(axis=1)], axis=0)
    if (centres == centres.astype("f4")).all():
        return file
    middle = np.median(centres, axis=0).round()
    is_far = abs(middle).max() > max(_MILLIMETRES_END, 4 * np.median(abs(centres - middle)))
    if not (is_far or float32_spoils(centres)):
        return file
    # A projected point may be an Earth's radius from zero too, but its z is small, and x and y
    # large.
    if 6.33e6 < np.linalg.norm(middle) < 6.4e6 and (abs(middle[2]) > 1e4 or middle[:2].min() < 1e5):
        raise FormatError(
            f"{file.contents.name}: the centres are Earth-centred doubles, which float32 would "
            "round together; export the scene in a projected system, such as its UTM zone"
        )
    if abs(middle[:2]).max() <= 180:
        raise FormatError(
            f"{file.contents.name}: the centres are doubles that float32 would spoil, and seem to "
            "be degrees; export the scene in a projected system"
        )
    place = file.place._replace(up=file.place.up or "z", origin=file.place.origin or (0, 0, 0))
    shifted = recipe._replace(unpack=partial(_shifted, recipe.unpack, middle))
    return replace(file, recipes={**file.recipes, "means": shifted}, place=place.moved_to(middle))


def _shifted(unpack: Callable[..., object], zero: Array, out: Array, records: Array) -> None:
    unpack(doubles := np.empty(out.shape), records)
    out[...] = doubles - zero


def view_of(file: FlatFile, limits: Limits) -> View:
    name, count = file.contents.name, file.count
    # Reading by ranges takes no more memory for a larger file, so only the user's limit applies.
    if not file.is_read_by_ranges or limits.splats != Limits.splats:
        limits.check("splats", count, name, "splats")
    if file.has_double_centres and count:
        file = _around_an_origin(file)
    size = CHUNK_ROWS if file.is_read_by_ranges else max(1, count)
    limits.check("parts", count // size, name, f"ranges of {size:,} splats")
    spans = (range(start, min(start + size, count)) for start in range(0, count, size))
    pieces = (Piece.of(FlatPart(file, span), range(len(span)), span.start) for span in spans)
    known = [field for field in (*STORED, *FORMULAS) if field in file.recipes]
    others = [
        custom_field(field, recipe.dtype, recipe.shape)
        for field, recipe in file.recipes.items()
        if not is_known(field)
    ]
    schema = Schema.of(known, file.sh_bands, others)
    listed = tuple(field for field in schema.selected if field not in file.unlisted)
    info = Info(
        count=count,
        version=None,
        model=file.model,
        sh_bands=file.sh_bands,
        bounds=UNKNOWN,
        generator=file.generator,
        extras=file.extras,
        comments=file.comments,
        format=file.format,
        **file.place._asdict(),
    )
    return View(
        name=name,
        pieces=tuple(pieces),
        info=info,
        schema=replace(schema, selected=listed),
        sources=(name,) * (file.scenes if SCENE_ID in listed else 1),
        origins=(origin_of(file.contents.file.location),),
        unordered=True,
    )
