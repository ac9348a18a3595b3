"""A Part is a run of splats that share their buffers. A Piece is a part with a choice of its rows.

A format supplies the parts. Assigning to a field, or transforming a scene, wraps each part in an
EditedPart, which gives some fields itself and passes the others on.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from sogstream.errors import FieldError
from sogstream.fingerprints import fingerprint
from sogstream.io.location import Location
from sogstream.model.arrays import Array, Rows
from sogstream.model.boxes import UNKNOWN, Box
from sogstream.model.decoders import Buffers, Constant, Decoder, Formula, Rebanded
from sogstream.model.derived import FORMULAS, operands
from sogstream.model.fields import COEFFICIENTS, SPLAT_ID, Field, is_known, known_field
from sogstream.model.rows import Selection, as_array, positions


class Codes:
    """A part's fields as their format stores them, which a writer of that format can copy."""

    @property
    def are_finite(self) -> bool:
        """Whether every code is known to stand for a valid value."""
        return False


class Part(ABC):
    name: str
    count: int
    sh_bands: int
    location: Location | None = None  # of its file; None if the splats are in memory
    fingerprint: str  # the same at each `open` of the same contents; for resuming and skipping
    token: str  # never the same for other contents; for dask keys

    @abstractmethod
    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        """Return the decoder for these rows of a field, or None if the part does not hold it."""

    def codes(self, name: str) -> Codes | None:
        """Return the codes that a stored field is decoded from, if the field has any."""
        return None

    @property
    def bounds(self) -> Box:
        """A box that holds every centre, if that is known without decoding the centres."""
        return UNKNOWN

    @property
    def largest_scale(self) -> float:
        """A bound on the splats' standard deviations, if one is known without decoding them."""
        return math.inf

    @property
    def largest_opacity(self) -> float:
        """A bound on the opacities, if one is known without decoding them."""
        return math.inf

    def near(self, rows: Selection, low: Array, high: Array) -> Selection:
        """Return the rows that may be in a box, as far as is known without decoding them."""
        return rows

    @property
    def original(self) -> Part:
        """The part as its format opened it."""
        return self

    @property
    def edits(self) -> Mapping[str, Edit]:
        """The fields that no longer come from the original as they are."""
        return {}

    def edit_of(self, name: str) -> Edit:
        """Return the edit that gives a field now, so that a new edit can build on it."""
        return self.edits.get(name) or Unedited(name)


class Edit(ABC):
    """Gives one field of a part in place of the original, with that field's shape and dtype."""

    @property
    def builds_on(self) -> Edit | None:
        """The earlier edit whose values this edit takes in."""
        return None

    @property
    def is_assigned(self) -> bool:
        """Whether the values come from a user's array."""
        return self.builds_on is not None and self.builds_on.is_assigned

    @property
    def has_graph(self) -> bool:
        """Whether a user's dask graph computes the values."""
        return self.builds_on is not None and self.builds_on.has_graph

    def __repr__(self) -> str:
        """Fingerprints and dask keys hash the repr, so different edits need different reprs."""
        raise NotImplementedError("an Edit is a dataclass, or has a repr of its own")

    @abstractmethod
    def decoder(self, original: Part, rows: Selection) -> Decoder | None: ...

    def bounds(self, original: Part) -> Box:
        """A box around the edited centres. Only an edit of `means` is asked for this."""
        return UNKNOWN

    def largest_scale(self, original: Part) -> float:
        """A bound on the edited scales. Only an edit of `log_scales` is asked for this."""
        return math.inf


@dataclass(frozen=True)
class MappingEdit(Edit):
    """Gives a field as a function of the values that it had."""

    name: str
    before: Edit

    @property
    def builds_on(self) -> Edit:
        return self.before

    def decoder(self, original: Part, rows: Selection) -> Decoder | None:
        before = self.before.decoder(original, rows)
        return None if before is None else self.mapped(before)

    @abstractmethod
    def mapped(self, before: Decoder) -> Decoder: ...


@dataclass(frozen=True)
class Unedited(Edit):
    """Passes on a field of the original part unchanged."""

    name: str

    def decoder(self, original: Part, rows: Selection) -> Decoder | None:
        return original.decoder(self.name, rows)

    def bounds(self, original: Part) -> Box:
        return original.bounds

    def largest_scale(self, original: Part) -> float:
        return original.largest_scale


@dataclass(frozen=True)
class Hidden(Edit):
    """Hides a field that the original holds."""

    def decoder(self, original: Part, rows: Selection) -> None:
        return None


class EditedPart(Part):
    """A part with edits. A further edit wraps the original part again, so wrappers never nest."""

    def __init__(self, part: Part, edits: Mapping[str, Edit]) -> None:
        self._original, self.name, self.count = part.original, part.name, part.count
        self.location, self.sh_bands = part.location, part.sh_bands
        fresh = {
            name: edit
            for name, edit in part.edits.items()
            if edits.keys().isdisjoint(operands(name))
        }
        self._edits = {**fresh, **edits}

    @property
    def original(self) -> Part:
        return self._original

    @property
    def edits(self) -> Mapping[str, Edit]:
        return self._edits

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return fingerprint(self._original.fingerprint, self._edits)

    @cached_property
    def token(self) -> str:  # type: ignore[override]
        return fingerprint(self._original.token, self._edits)

    def edit_of(self, name: str) -> Edit:
        # A derived field that the original holds is stale once one of its operands is edited.
        is_stale = name not in self._edits and not self._edits.keys().isdisjoint(operands(name))
        return Hidden() if is_stale else super().edit_of(name)

    def decoder(self, name: str, rows: Selection) -> Decoder | None:
        return self.edit_of(name).decoder(self._original, rows)

    def codes(self, name: str) -> Codes | None:
        return None if name in self._edits else self._original.codes(name)

    @property
    def bounds(self) -> Box:
        return self.edit_of("means").bounds(self._original)

    @property
    def largest_scale(self) -> float:
        return self.edit_of("log_scales").largest_scale(self._original)

    def near(self, rows: Selection, low: Array, high: Array) -> Selection:
        return rows if "means" in self._edits else self._original.near(rows, low, high)


@dataclass
class RowNumbers(Decoder):
    """Gives `splat_id`: `first` plus a row's place among the rows that the piece opened with."""

    first: int
    rows: Selection
    dtype = "int64"

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        out[...] = self.first + as_array(positions(self.rows, rows))


class Piece(NamedTuple):
    part: Part
    rows: Selection  # never empty
    bands: int  # how many of the part's bands are used; higher bands read as zeros
    numbers: RowNumbers

    @classmethod
    def of(cls, part: Part, rows: range, first: int = 0) -> Piece:
        """`first` is the `splat_id` of the first of the rows."""
        return cls(part, rows, part.sh_bands, RowNumbers(first, rows))

    @property
    def choice(self) -> object:
        """What makes this piece differ from others of the same part, for fingerprints."""
        return self.rows, self.bands, self.numbers

    def edited(self, edits: Mapping[str, Edit]) -> Piece:
        return self._replace(part=EditedPart(self.part, edits))

    def decoder(self, field: Field) -> Decoder:
        """Return the decoder of a stored or derived field. A missing custom field is zeros."""
        if field.name == "shN":
            return self._harmonics(field.shape[0])
        if held := self.part.decoder(field.name, self.rows):
            return held
        if field.name in FORMULAS:
            function, names = FORMULAS[field.name]
            first, *others = (self.decoder(known_field(name, 0)) for name in names)
            if others:
                return Formula(function, (first, *others), field.shape)
            return first.elementwise(function)
        if field.name == SPLAT_ID and not field.shape:  # another scene of a join has stored ids
            return Formula(np.asarray, (self.numbers,), (), field.dtype)
        if is_known(field.name):
            raise FieldError(f"{self.part.name} has no field {field.name}")
        return Constant(0, field.shape, field.dtype)

    def _harmonics(self, width: int) -> Decoder:
        kept = min(COEFFICIENTS[self.bands], width)
        if not kept or (held := self.part.decoder("shN", self.rows)) is None:
            return Constant(0, (width, 3), "float32")
        return held if kept == width == held.shape[0] else Rebanded(held, kept, width)


# Gives the decoder of one field for any piece.
MakeDecoder: TypeAlias = Callable[[Piece], Decoder]
