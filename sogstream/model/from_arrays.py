"""A scene that is nothing but a user's arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.model import assigning
from sogstream.model.arrays import Array
from sogstream.model.boxes import as_box
from sogstream.model.decoders import Decoder, Formula
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import COEFFICIENTS, STORED, Schema, known_field
from sogstream.model.info import MODELS, Info
from sogstream.model.joining import sources_apply
from sogstream.model.parts import Edit, Part, Piece
from sogstream.model.places import Place
from sogstream.model.rows import Selection
from sogstream.model.user_arrays import user_array, without_shared_index
from sogstream.model.view import View
from sogstream.text import brief

_NAME = "<arrays>"
_PART_ROWS = 2**20


class _Rows(Part):
    """A part that only counts rows. All of its fields are assigned."""

    name, sh_bands = _NAME, 0

    def __init__(self, count: int) -> None:
        self.count, self.fingerprint = count, os.urandom(16).hex()
        self.token = self.fingerprint

    def decoder(self, name: str, rows: Selection) -> None:
        return None


def view_of_arrays(mapping: Mapping[str, Any], model: str | None) -> View:
    attributes = getattr(mapping, "attrs", {})
    if attributes.get("sogstream_layout") == "packed":
        raise OptionError("only sogstream.open can decode a packed store; add fields with assign")
    if not hasattr(mapping, "items") or not (names := list(mapping)):
        raise OptionError("from_arrays needs a mapping of at least one name to an array")
    coordinates = getattr(mapping, "coords", {})
    names += [
        name
        for name, coordinate in coordinates.items()
        if name != "splat" and "splat" in coordinate.dims
    ]
    for name in names:
        # Other programs' `scales` are logarithms, so a derived field needs sogstream's label.
        domain = getattr(mapping[name], "attrs", {}).get("domain")
        if name in FORMULAS and domain != known_field(name, 0).domain:
            assigning.check_is_not_derived(name)
    given = without_shared_index({name: mapping[name] for name in names})
    arrays = {name: user_array(name, values) for name, values in given.items()}
    count = max(array.shape[0] if array.ndim else 0 for array in arrays.values())
    sources = attributes.get("sogstream_sources", ())
    starts = range(0, count, _PART_ROWS)
    sizes = [min(_PART_ROWS, count - start) for start in starts]
    info = _info(count, _bands(arrays.get("shN")), model, attributes)
    view = View(
        name=_NAME,
        pieces=tuple(
            Piece.of(_Rows(size), range(size), at) for at, size in zip(starts, sizes, strict=True)
        ),
        info=info,
        schema=Schema.of((), info.sh_bands),
        sources=tuple(sources) if sources_apply(sources, names) else (_NAME,),
    )
    # Derived fields go last, because assigning a stored field drops those derived from it.
    for name in sorted(names, key=lambda name: name in FORMULAS):
        try:
            view = assigning.with_field(view, name, arrays[name])
        except OptionError as error:
            advice = f"; to leave this coordinate out, use drop_vars({name!r})"
            raise OptionError(f"{error}{advice if name in coordinates else ''}") from None
        if name in FORMULAS and set(FORMULAS[name][1]) <= set(names):
            view = view.with_pieces(_confirming(piece, name) for piece in view.pieces)
    # xarray lists variables by name. A store says in which order they were written.
    order = [*attributes.get("sogstream_fields", STORED), *STORED, *names]
    selected = tuple(sorted(view.fields, key=order.index))
    return replace(view, schema=replace(view.schema, selected=selected))


def _confirming(piece: Piece, name: str) -> Piece:
    operands = tuple(map(piece.part.edit_of, FORMULAS[name][1]))
    return piece.edited({name: _Confirmed(name, piece.part.edit_of(name), operands)})


@dataclass(frozen=True)
class _Confirmed(Edit):
    """A derived field that was given along with its operands, and must agree with them."""

    name: str
    given: Edit
    operands: tuple[Edit, ...]

    @property
    def builds_on(self) -> Edit:
        return self.given

    def decoder(self, original: Part, rows: Selection) -> Decoder:
        found = (edit.decoder(original, rows) for edit in (self.given, *self.operands))
        decoders = tuple(filter(None, found))
        return Formula(partial(_if_it_follows, self.name), decoders, decoders[0].shape)


def _if_it_follows(name: str, given: Array, *operands: Array) -> Array:
    function, stored = FORMULAS[name]
    if not np.allclose(given, function(*operands), rtol=1e-5, atol=1e-7, equal_nan=True):
        raise OptionError(
            f"{name} does not follow from {' and '.join(stored)}, so one was changed without the "
            "other; give from_arrays only the one that is right"
        )
    return given


def _bands(harmonics: Any) -> int:
    if harmonics is None:
        return 0
    if harmonics.ndim != 3 or harmonics.shape[1] not in COEFFICIENTS:
        raise OptionError(
            f"shN has the shape {harmonics.shape}; expected (splats, K, 3) with K 3, 8, 15 or 24"
        )
    return COEFFICIENTS.index(harmonics.shape[1])


def _info(count: int, bands: int, model: str | None, attributes: Mapping[str, Any]) -> Info:
    """A Dataset that came from sogstream still has the scene's metadata."""
    stated = attributes if "sh_bands" in attributes else {}
    model = stated.get("model", "default") if model is None else model
    if model not in MODELS:
        raise OptionError(f"the model is {brief(model)}; expected {', '.join(MODELS)}")
    return Info(
        count=count,
        version=stated.get("version"),
        model=model,
        sh_bands=bands,
        bounds=as_box(np.zeros((2, 3))),
        generator=_plain(stated.get("generator")),
        extras=_plain(stated.get("extras")),
        comments=tuple(stated.get("comments", ())),
        **Place.recorded_in(attributes, _NAME)._asdict(),
    )


def _plain(attribute: Any) -> Any:
    """`to_xarray` wraps text in a subclass of `str`, which JSON encoders may refuse."""
    return attribute[:] if isinstance(attribute, str) else attribute
