"""Splats that cannot be drawn: with a NaN, an infinite value, or a rotation of four zeros.

A log scale of -inf is no fault. It belongs to a flat splat, which is as visible as any other.

The selected fields count, and those they are derived from, and always the centres, rotations,
scales and opacities.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.errors import OptionError
from sogstream.model.arrays import STEP, Array
from sogstream.model.boxes import Box
from sogstream.model.decoders import Decoder, Formula
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import STORED
from sogstream.model.parts import Edit, Part, Piece
from sogstream.model.rows import Selection
from sogstream.model.view import View, narrowed_to
from sogstream.ops.filtering import passing
from sogstream.spelling import option

FLAT_LOG_SCALE = -30.0  # stands for a flat splat's thickness of zero, whose logarithm is infinite
SHAPE_FIELDS = ("means", "quats", "log_scales", "opacities")
_ANY = ""  # counts the splats that have any fault
_NOT_FINITE = "{} has values that are not finite"
_NO_ROTATION = "quats has rows of four zeros, which are no rotation"


class _InvalidSplatsError(OptionError):
    """Ends a job at its first invalid splat. `counting_invalid` then counts the whole scene's."""


def without_invalid(view: View) -> View:
    """The valid splats. Only the stored fields count: a NaN in any other may mean something."""
    return narrowed_to(view, passing(view, _names(view), _valid).items())


def require_finite(values: Array, name: str) -> Array:
    if not np.isfinite(values).all():
        raise _InvalidSplatsError(_NOT_FINITE.format(name))
    return values


def require_valid(values: Array, name: str) -> Array:
    """Check some rows of a stored field. Flat splats get a finite thickness, in place."""
    require_finite(_thickened(values, name), name)
    if name == "quats" and _are_zero(values).any():
        raise _InvalidSplatsError(_NO_ROTATION)
    return values


@contextmanager
def counting_invalid(view: View) -> Iterator[None]:
    """If a task meets an invalid splat, take a pass over the scene and refuse with their count."""
    try:
        yield
    except _InvalidSplatsError:
        check_valid(view)
        raise


def check_valid(view: View) -> None:
    """Refuse a scene with invalid splats, and count them. This takes a pass over the scene."""
    runs = Job(view).map("check", _count, view.decoders(_names(view)))
    counts: Counter[str] = sum(runs, Counter())
    if total := counts.pop(_ANY, 0):
        causes = ", ".join(f"{cause} ({splats:,})" for cause, splats in counts.items())
        raise OptionError(
            f"{view.name}: {total:,} of {len(view):,} splats are invalid: {causes}; "
            "leave them out with " + option("drop_invalid")
        ) from None


def with_nan_centres_if_invalid(view: View) -> View:
    """Lazily take away the centres of invalid splats, so that they are nobody's neighbours."""

    def marked(piece: Piece) -> Piece:
        part = piece.part
        doubtful = [
            (name, part.edit_of(name))
            for name in _names(view)
            if name != "means" and not ((codes := part.codes(name)) and codes.are_finite)
        ]
        edit = _NanIfInvalid(part.edit_of("means"), tuple(doubtful))
        return piece.edited({"means": edit}) if doubtful else piece

    return view.with_pieces(map(marked, view.pieces))


@dataclass(frozen=True)
class _NanIfInvalid(Edit):
    means: Edit
    others: tuple[tuple[str, Edit], ...]

    def decoder(self, original: Part, rows: Selection) -> Decoder:
        found = {
            name: edit.decoder(original, rows)
            for name, edit in [("means", self.means), *self.others]
        }
        held = {name: decoder for name, decoder in found.items() if decoder}
        return Formula(partial(_nan_if_invalid, list(held)), tuple(held.values()), (3,))

    def bounds(self, original: Part) -> Box:
        return self.means.bounds(original)


def _nan_if_invalid(names: list[str], *fields: Array) -> Array:
    fields[0][~are_valid(zip(names, fields, strict=True), len(fields[0]))] = np.nan
    return fields[0]


def _thickened(values: Array, name: str) -> Array:
    if name == "log_scales":
        values[values == -np.inf] = FLAT_LOG_SCALE
    return values


def _names(view: View) -> list[str]:
    """The stored fields behind the selected ones, and the shape, which merging always reads."""
    behind = (stored for name in view.fields if name in FORMULAS for stored in FORMULAS[name][1])
    wanted = {*SHAPE_FIELDS, *view.fields, *behind}
    return [name for name in STORED if name in wanted and name in view.schema.held]


def _fields(block: Block) -> Iterator[tuple[str, Array]]:
    return ((name, block.values(name)) for name in block.decoders)


def _faults(fields: Iterable[tuple[str, Array]]) -> Iterator[tuple[str, Array]]:
    """Each kind of fault that these fields have, with a mask of the splats that have it."""
    for name, values in fields:
        is_finite = np.isfinite(_thickened(values, name)).reshape(len(values), -1)
        if not is_finite.all():
            yield _NOT_FINITE.format(name), np.asarray(~is_finite.all(axis=1))
        if name == "quats" and (is_zero := _are_zero(values)).any():
            yield _NO_ROTATION, is_zero


def _are_zero(quats: Array) -> Array:
    """A row's four booleans are one word, which is far quicker than `any` along short rows."""
    return np.asarray(np.ascontiguousarray(quats != 0).view(np.uint32)[:, 0] == 0)


def _valid(block: Block) -> Array:
    return are_valid(_fields(block), len(block.rows))


def are_valid(fields: Iterable[tuple[str, Array]], count: int) -> Array:
    """A mask of some splats, given their fields. Flat ones get a finite thickness, in place."""
    is_valid = np.ones(count, bool)
    for _, has_fault in _faults(fields):
        is_valid &= ~has_fault
    return is_valid


def _count(blocks: Iterator[Block]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for block in split(blocks, STEP):
        if faults := dict(_faults(_fields(block))):
            faults[_ANY] = np.any([*faults.values()], axis=0)
            counts.update({cause: np.count_nonzero(mask) for cause, mask in faults.items()})
    return counts
