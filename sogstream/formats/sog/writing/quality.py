"""Rounding more coarsely than SOG must, because coarser codes compress better.

The steps were chosen by pictures of real scenes, so that each field adds about the same error.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sogstream.formats.sog.writing.codebooks import Histogram, fit_codebook, nearest_codes
from sogstream.formats.sog.writing.columns import LAST_POSITION
from sogstream.formats.sog.writing.palettes import Palette
from sogstream.formats.sog.writing.smearing import Grid
from sogstream.model.arrays import Array
from sogstream.model.decoders import Decoder, Formula
from sogstream.model.derived import SH0_TO_COLOUR
from sogstream.model.parts import MappingEdit, Piece
from sogstream.model.view import View
from sogstream.ops.sampling import sample

_THINNEST = 5  # in log scale, below the longest axis; a splat that is thinner looks the same


class Quality(NamedTuple):
    """The steps to round to."""

    centre: float  # as a share of the median splat's middle axis
    rotation: int  # in bytes
    log_scale: float
    colour: float  # in bytes
    opacities: int  # how many there are, evenly spaced in their square root
    harmonic: float
    faint: float  # harmonics of this RMS get a quarter of the usual palette

    def coarsened(self, view: View) -> View:
        """The scene with its sizes, colours and opacities rounded, so that few values are left."""

        def edited(piece: Piece) -> Piece:
            names = "log_scales", "sh0", "opacities"
            return piece.edited(
                {name: _Rounded(name, piece.part.edit_of(name), self) for name in names}
            )

        return view.with_pieces(map(edited, view.pieces))

    def palette_size(self, view: View, usual: int) -> int | None:
        """A palette's error follows the strength of the harmonics. None keeps the usual size."""
        found = sample(view, ["shN", "opacities"], 2048)
        squares = (found["shN"] ** 2).sum(axis=1).mean(axis=1) / 15  # as if it had three bands
        strength = math.sqrt(squares @ found["opacities"] / (found["opacities"].sum() + 1e-9))
        share = (strength / self.faint) ** 3 / 4
        return None if share >= 1 else math.ceil(usual * max(share, 1 / 64))

    def round_centres(
        self, runs: list[Array], ends: Array, means: Array, log_scales: Array
    ) -> None:
        """Round the runs of codes, given a sample. Steps that are powers of two compress best."""
        sizes = np.exp(np.sort(log_scales.clip(None, 80))[:, 1:2])
        usual = np.median(sizes / (1 + abs(means)), axis=0)
        # A fine object in a coarse scene must not get the steps of the rest.
        grid = Grid.of(ends, means, log_scales)
        least = (grid.sizes[:, None] / grid.stretches).min(axis=0, initial=np.inf)
        wanted = self.centre * np.minimum(usual, 4 * least)
        finest = np.maximum(np.ptp(ends, axis=0), 1e-30) / LAST_POSITION
        steps = 2 ** np.log2(wanted / finest).round().clip(0, 8).astype(np.uint32)
        for number, codes in enumerate(runs):
            rounded = np.minimum(codes + steps // 2, LAST_POSITION) // steps * steps
            runs[number] = rounded.astype(np.uint16)

    def round_rotations(self, runs: list[Array]) -> None:
        table = (_to_step(np.arange(256) - 128, self.rotation) + 128).clip(0, 255).astype(np.uint8)
        for number, texels in enumerate(runs):
            runs[number] = np.column_stack([table[texels[:, :3]], texels[:, 3]])

    def rounded_palette(self, fine: Palette) -> Palette:
        rounded = _to_step(fine.codebook, self.harmonic).astype(np.float32)
        codebook = fit_codebook(Histogram.of(rounded))
        return replace(
            fine, entries=nearest_codes(codebook, rounded)[fine.entries], codebook=codebook
        )


QUALITIES = {
    "medium": Quality(
        centre=0.15, rotation=3, log_scale=0.07, colour=5, opacities=48, harmonic=0.025, faint=0.035
    ),
    "low": Quality(
        centre=0.25, rotation=5, log_scale=0.12, colour=9, opacities=28, harmonic=0.045, faint=0.05
    ),
}


def _to_step(values: Array, step: float) -> Array:
    """Adding zero turns -0 into 0, which would otherwise take two codes."""
    return np.asarray(np.rint(values / step) * step + 0)


@dataclass(frozen=True)
class _Rounded(MappingEdit):
    quality: Quality

    def mapped(self, before: Decoder) -> Decoder:
        return Formula(self._round, (before,), before.shape)

    def _round(self, values: Array) -> Array:
        if self.name == "opacities":
            return np.asarray(
                np.copysign(_to_step(np.sqrt(abs(values)), 1 / self.quality.opacities) ** 2, values)
            )
        if self.name == "sh0":
            return _to_step(values, self.quality.colour / 255 / SH0_TO_COLOUR)
        longest = np.maximum(np.maximum(values[:, 0], values[:, 1]), values[:, 2])
        return _to_step(np.maximum(values, longest[:, None] - _THINNEST), self.quality.log_scale)
