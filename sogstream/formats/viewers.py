"""What the formats for viewers share: they hold valid splats, with the usual fields and no more."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.engine.job import Job
from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.fields import STORED, is_known
from sogstream.model.parts import Piece
from sogstream.model.places import NOWHERE
from sogstream.model.view import View
from sogstream.notes import note
from sogstream.ops.invalid import require_valid


def fitted(
    view: View,
    format_name: str,
    *,
    bands: int = 3,
    keeps_model: bool = False,
    keeps_place: bool = False,
) -> View:
    """Select what a format has room for, and note what is left out.

    This reads the opacities if the source cannot tell whether any exceeds 1.
    """
    if not len(view):
        raise OptionError(f"{view.name}: no splats are left, and {format_name} needs at least one")
    if missing := [name for name in STORED if name not in (*view.fields, "shN")]:
        raise OptionError(
            f"{view.name}: {format_name} needs {', '.join(missing)} too; select or assign those "
            "fields, or write Parquet"
        )
    info, own_bands = view.info, view.selected_bands
    others = ", ".join(name for name in view.fields if not is_known(name))
    model = info.model if keeps_model else "default"
    place = info.place if keeps_place else NOWHERE
    listed = info.extras if isinstance(info.extras, list) else [info.extras]  # a join has a list
    losses = {
        f"the fields {others}" if "," in others else f"the field {others}": others,
        "the extras": any(extras is not None for extras in listed),
        "the fourth band of harmonics" if bands else "the harmonics": own_bands > bands,
        "opacity above 1": _has_opacity_above_one(view),
        f"the model {info.model}": model != info.model,
        "the place": place.origin != info.origin,
        # Without a word, -y is taken for up anyway.
        f"that {info.up} is up (stand it upright for viewers)": info.up not in (place.up, "-y"),
    }
    if lost := [what for what, is_lost in losses.items() if is_lost]:
        note(f"left out what {format_name} has no room for: {', '.join(lost)}")
    view = replace(view, info=replace(info, model=model, extras=None)).with_place(place)
    return view.select([name for name in STORED if name in view.fields], min(own_bands, bands))


def note_clamped_sizes(log_scales: Array, format_name: str, largest: float) -> None:
    """Given a sample. A thin axis that is clamped does not show, but the longest does."""
    longest = log_scales.max(axis=1)
    if (clamped := np.mean((longest <= -10) | (longest >= largest))) > 0.05:
        note(f"{clamped:.0%} of the splats are too small or too large for {format_name}; scale it")


def checked_values(block: Block) -> dict[str, Array]:
    """A block's fields, as new arrays. Flat splats get a thickness, and opacity is within 0 to 1.

    An invalid splat ends the job, so run that inside `counting_invalid`.
    """
    values = {name: require_valid(block.values(name), name) for name in block.decoders}
    np.clip(values["opacities"], 0, 1, out=values["opacities"])
    return values


def _has_opacity_above_one(view: View) -> bool:
    def is_in_doubt(piece: Piece) -> bool:
        if piece.part.codes("opacities"):
            return view.info.version not in (1, 2)
        return "opacities" in piece.part.edits or piece.part.original.largest_opacity > 1

    doubtful = view.with_pieces(filter(is_in_doubt, view.pieces))
    return any(Job(doubtful).map("opacity", _exceeds_one, view.decoders(["opacities"])))


def _exceeds_one(blocks: Iterator[Block]) -> bool:
    return any((values > 1).any() for block in blocks for values in block.slices("opacities"))
