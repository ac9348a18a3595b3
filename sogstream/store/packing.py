"""The packed layout: SOG's own codes as chunked arrays, with each part's tables."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from sogstream.chunks.parts import CodedPart, Recipe
from sogstream.chunks.view import Piece
from sogstream.errors import OptionError
from sogstream.sog import harmonics, kernels
from sogstream.sog.derived import operands
from sogstream.sog.fields import SPLAT
from sogstream.sog.tables import COEFFICIENTS, Array
from sogstream.store.arrays import ArraySpec
from sogstream.store.layout import Layout

CODES = "sog-codes"
PARTS, RANGES = "sog-tables/parts", "sog-tables/position_ranges"
BY_BYTE, CENTROIDS = "sog-tables/by_byte", "sog-tables/centroids"
TABLES = (PARTS, RANGES, BY_BYTE)  # with a row for each part

# The images behind each stored field, and how many of their channels mean something.
IMAGES = {
    "means": {"means_low": 3, "means_high": 3},
    "quats": {"quats": 4},
    "log_scales": {"scales": 3},
    "opacities": {"sh0": 4},
    "sh0": {"sh0": 4},
    "shN": {"labels": 3},
}
# The channels that an array of codes may have. Labels need their third only in version 3.
WIDTHS = {role: (width,) for roles in IMAGES.values() for role, width in roles.items()} | {
    "labels": (2, 3)
}


class PackedLayout(Layout):
    kind = "packed"

    def _lay_out(self) -> None:
        view = self.view
        # Consecutive pieces of one original part (the chunks of a packed store) share tables.
        runs = [list(run) for _, run in groupby(view.pieces, lambda piece: _coded(piece).tables)]
        parts = [_coded(run[0]) for run in runs]
        bands = [view.bands_of(part) if "shN" in view.fields else 0 for part in parts]
        for name in view.fields:
            if name in view.scalars:
                self._add_field(view.field(name), compress=True)
                continue
            for stored in operands(name):
                for role, channels in IMAGES[stored].items():
                    self._add_codes(role, channels, parts)
        counts = [sum(len(piece.rows) for piece in run) for run in runs]
        rows = [
            (count, part.tables.version, kept, part.tables.palette_count)
            for count, part, kept in zip(counts, parts, bands, strict=True)
        ]
        ranges = [part.tables.position_range for part in parts]
        by_byte = [part.tables.by_byte for part in parts]
        self._add_table(PARTS, np.array(rows, np.int64).reshape(-1, 4), "property")
        self._add_table(RANGES, np.array(ranges, np.float64).reshape(-1, 2, 3), "corner", "xyz")
        self._add_table(BY_BYTE, np.array(by_byte, np.float32).reshape(-1, 8, 256), "table", "byte")
        if any(bands):
            self._add_palettes(parts, bands)

    def _add_codes(self, role: str, channels: int, parts: list[CodedPart]) -> None:
        if role == "labels" and all(part.tables.version < 3 for part in parts):
            channels = 2
        path, shape = f"{CODES}/{role}", (len(self.view), channels)
        dimensions = SPLAT, f"{role}_channel"
        self.columns[path] = ArraySpec(
            path, shape, self.chunk_rows, "uint8", self.compress, dimensions, "texels"
        )

    def _add_table(self, path: str, values: Array, *dimensions: str) -> None:
        rows, dtype = max(1, len(values)), values.dtype.name
        spec = ArraySpec(path, values.shape, rows, dtype, True, ("part", *dimensions), "table")
        self.tables[spec] = values

    def _add_palettes(self, parts: list[CodedPart], bands: list[int]) -> None:
        codes = {index: part.image("centroids") for index, part in enumerate(parts) if bands[index]}
        entries = [
            one.nbytes // (3 * COEFFICIENTS[parts[index].sh_bands]) for index, one in codes.items()
        ]
        shape = (len(parts), max(1, *entries), COEFFICIENTS[max(bands)], 3)
        for index, one in codes.items():
            kernel = harmonics.Entries(COEFFICIENTS[bands[index]], shape[1:])
            self.palettes[index] = Recipe(kernel, {"centroids": one})
        dimensions = "part", "entry", "sh", "rgb"
        self.centroids = ArraySpec(CENTROIDS, shape, 1, "uint8", True, dimensions, "codes")

    def recipe(self, piece: Piece, name: str) -> Recipe:
        group, _, role = name.partition("/")
        if group != CODES:
            return super().recipe(piece, name)
        shape = self.columns[name].shape[1:]
        if role == "labels" and not self.view.bands_of(piece.part):
            return Recipe(kernels.Constant(0, shape, "uint8"), {})
        return Recipe(kernels.Channels(role, *shape), {role: _coded(piece).image(role)})


def _coded(piece: Piece) -> CodedPart:
    if not isinstance(piece.part, CodedPart):
        raise OptionError(
            f"{piece.part.name} holds floats, and a packed store needs SOG's codes; "
            "pack the SOG scene itself"
        )
    return piece.part
