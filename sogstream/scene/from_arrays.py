"""A scene that is nothing but a user's arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.scene import assigning
from sogstream.scene.images import Use
from sogstream.scene.parts import Part
from sogstream.scene.pieces import Piece
from sogstream.scene.rows import Selection
from sogstream.scene.view import View
from sogstream.sog.derived import FORMULAS
from sogstream.sog.documents import MODELS
from sogstream.sog.fields import STORED, known_field
from sogstream.sog.info import Info
from sogstream.sog.tables import COEFFICIENTS, Box, as_box
from sogstream.text import brief

_NAME = "<arrays>"
_PART_ROWS = 2**20


class _Rows(Part):
    """It holds no field itself."""

    name, sh_bands = _NAME, 0

    def __init__(self, count: int) -> None:
        self.count, self.fingerprint = count, os.urandom(16).hex()
        self.token = self.fingerprint

    @property
    def bounds(self) -> Box:
        return as_box(np.zeros((2, 3)))

    def decoder(self, name: str, rows: Selection, use: Use) -> None:
        return None


def view_of_arrays(mapping: Mapping[str, Any], model: str | None, chunks: int | None) -> View:
    if not hasattr(mapping, "items") or not (names := list(mapping)):
        raise OptionError("from_arrays needs a mapping of at least one name to an array")
    for name in names:
        # Other readers mean logarithms by `scales`, so only what sogstream labelled is taken.
        domain = getattr(mapping[name], "attrs", {}).get("domain")
        if name in FORMULAS and domain != known_field(name, 0).domain:
            assigning.check_is_not_derived(name)
    arrays = {name: assigning.as_array(mapping[name]) for name in names}
    count = max(array.shape[0] if array.ndim else 0 for array in arrays.values())
    starts, attributes = range(0, count, _PART_ROWS), getattr(mapping, "attrs", {})
    sizes = [min(_PART_ROWS, count - start) for start in starts]
    view = View(
        name=_NAME,
        pieces=tuple(
            Piece.of(_Rows(size), range(size), at) for at, size in zip(starts, sizes, strict=True)
        ),
        info=_info(count, _bands(arrays.get("shN")), model, attributes),
        fields=(),
        held=frozenset(),
        own={},
        sources=tuple(attributes.get("sogstream_sources", [_NAME])),
        chunks=chunks,
    )
    # xarray lists variables by name. A store says in which order they were written.
    order = [*attributes.get("sogstream_fields", STORED), *STORED, *names]
    for name in sorted(names, key=order.index):
        view = assigning.with_field(view, name, arrays[name])
    return view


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
    said = attributes if "sh_bands" in attributes else {}
    model = said.get("model", "default") if model is None else model
    if model not in MODELS:
        raise OptionError(f"the model is {brief(model)}; expected {', '.join(MODELS)}")
    return Info(
        count=count,
        version=max(int(said.get("version", 2)), 3 if bands > 3 else 1),
        model=model,
        sh_bands=bands,
        bounds=as_box(np.zeros((2, 3))),
        generator=said.get("generator"),
        lod_counts=None,
        extras=said.get("extras"),
        comments=tuple(said.get("comments", ())),
    )
