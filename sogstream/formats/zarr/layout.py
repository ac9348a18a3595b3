"""Which arrays a store has: a float array for each field, or packed, SOG's codes and tables."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Literal

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.sog.codes import SogCodes, check_codebooks, codes_of
from sogstream.formats.sog.decoders import Channels, Means
from sogstream.formats.zarr.arrays import ArraySpec
from sogstream.formats.zarr.metadata import BOXES, CENTROIDS
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Constant, Decoder
from sogstream.model.derived import operands
from sogstream.model.fields import COEFFICIENTS, SPLAT, is_known
from sogstream.model.parts import MakeDecoder, Piece
from sogstream.model.view import View

SPATIAL_CHUNK_ROWS = 4096


class Layout:
    kind: Literal["float", "packed"] = "float"

    def __init__(self, view: View, *, compress: bool, spatial: bool) -> None:
        self.view, self.compress, self.spatial = view, compress, spatial
        # The rows are spread evenly over the files, so that the last file has little padding.
        fewest_files = -(-len(view) // view.chunk_rows)
        self.file_rows = -(-len(view) // fewest_files) if view else 1
        self.chunk_rows = min(self.file_rows, SPATIAL_CHUNK_ROWS) if spatial else self.file_rows
        self.file_rows += -self.file_rows % self.chunk_rows  # rounded up to whole chunks
        self.file_count = -(-len(view) // self.file_rows)
        # The arrays with a row for each splat, and their decoders.
        self.columns: dict[str, ArraySpec] = {}
        self.decoders: dict[str, MakeDecoder] = {}
        # Small arrays of one chunk, and the one array whose chunks are whole palettes.
        self.tables: dict[ArraySpec, Array] = {}
        self.centroids: ArraySpec | None = None
        self.palettes: dict[int, tuple[Buffer, int]] = {}  # by chunk, with the coefficients kept
        self.boxes = None
        self._lay_out()
        if "means" in view.fields:
            count = -(-len(view) // self.chunk_rows)
            dimensions = ("block", "corner", "xyz")
            domain = "the least and the greatest centre in each chunk of rows"
            self.boxes = ArraySpec(
                BOXES, (count, 2, 3), max(1, count), "float32", compress, dimensions, domain
            )
            self.decoders.update(view.decoders(["means"]))

    @property
    def arrays(self) -> list[ArraySpec]:
        arrays = [*self.columns.values(), *self.tables, self.centroids, self.boxes]
        return [array for array in arrays if array is not None]

    @property
    def centre_arrays(self) -> list[str]:
        """The arrays that hold the centres."""
        return ["means"]

    def centres(self, start: int, rows: Mapping[str, Array]) -> Array:
        """Return the centres in `rows` of the `centre_arrays`, which begin at the row `start`."""
        return rows["means"]

    def _lay_out(self) -> None:
        for name in self.view.fields:
            self._add_field(name, compress=self.compress)

    def _add_field(self, name: str, *, compress: bool) -> None:
        field = self.view.field(name)
        self._add_column(name, field.shape, field.dtype, compress, field.dimensions, field.domain)
        self.decoders.update(self.view.decoders([name]))

    def _add_column(
        self,
        path: str,
        shape: tuple[int, ...],
        dtype: str,
        compress: bool,
        dimensions: tuple[str, ...],
        domain: str,
    ) -> None:
        shape = (len(self.view), *shape)
        sharded_rows = self.chunk_rows if self.spatial else None
        self.columns[path] = ArraySpec(
            path, shape, self.file_rows, dtype, compress, dimensions, domain, sharded_rows
        )


CODES = "sog-codes"
PARTS, RANGES, BY_BYTE = "sog-tables/parts", "sog-tables/position_ranges", "sog-tables/by_byte"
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


def packed_layout(view: View, *, compress: bool, spatial: bool) -> Layout:
    """Fields that were assigned have no codes, and are kept as compressed plain arrays."""
    originals = [piece.part.original for piece in view.pieces]
    floats = next((part for part in originals if not isinstance(part, SogCodes)), None)
    if floats is None:
        check_codebooks(view)
        return PackedLayout(view, compress=compress, spatial=spatial)
    if all(name in view.assigned for name in view.fields if is_known(name)):
        return Layout(view, compress=True, spatial=spatial)
    raise OptionError(
        f"{floats.name} holds floats, and a packed store needs SOG's codes; "
        "pack the SOG scene itself"
    )


class PackedLayout(Layout):
    kind = "packed"

    @property
    def centre_arrays(self) -> list[str]:
        codes = [f"{CODES}/{role}" for role in IMAGES["means"]]
        return ["means"] if "means" in self.columns else codes

    def centres(self, start: int, rows: Mapping[str, Array]) -> Array:
        if "means" in rows:
            return rows["means"]
        low, high = self.centre_arrays
        spans = (range(max(0, a - start), min(len(rows[low]), b - start)) for a, b in self._spans)
        return np.concatenate(
            [
                Means(Buffer(low, 0), Buffer(high, 0), part.tables.position_range).evaluate(
                    rows, span
                )
                for part, span in zip(self._parts, spans, strict=True)
                if span
            ]
        )

    def _lay_out(self) -> None:
        view = self.view
        # Consecutive pieces of one original part (the files of a packed store) share tables.
        grouped = groupby(view.pieces, lambda piece: (_coded(piece).tables, piece.bands))
        runs = [list(run) for _, run in grouped]
        self._parts = parts = [_coded(run[0]) for run in runs]
        needed = dict.fromkeys(stored for name in view.fields for stored in operands(name))
        if {"sh0", "opacities"} & set(needed):  # one image has both, so neither may be stale
            needed |= dict.fromkeys(sorted({"sh0", "opacities"} & set(view.schema.held)))
        for name in needed:
            if name in IMAGES and all(codes_of(piece, name) for piece in view.pieces):
                for role, channels in IMAGES[name].items():
                    self._add_codes(role, channels)
            else:
                self._add_field(name, compress=True)
        bands = [run[0].bands if f"{CODES}/labels" in self.columns else 0 for run in runs]
        counts = [sum(len(piece.rows) for piece in run) for run in runs]
        self._spans = list(pairwise([0, *accumulate(counts)]))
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
            self._add_palettes(bands)

    def _add_codes(self, role: str, channels: int) -> None:
        if role == "labels" and all(part.tables.version < 3 for part in self._parts):
            channels = 2
        path, dimensions = f"{CODES}/{role}", (SPLAT, f"{role}_channel")
        self._add_column(path, (channels,), "uint8", self.compress, dimensions, "texels")
        self.decoders[path] = partial(_codes, role, channels)

    def _add_table(self, path: str, values: Array, *dimensions: str) -> None:
        rows, dtype = max(1, len(values)), values.dtype.name
        spec = ArraySpec(path, values.shape, rows, dtype, True, ("part", *dimensions), "table")
        self.tables[spec] = values

    def _add_palettes(self, bands: list[int]) -> None:
        entries = 1
        for index, part in enumerate(self._parts):
            if bands[index]:
                image = part.image("centroids", range(0))
                self.palettes[index] = image, COEFFICIENTS[bands[index]]
                entries = max(entries, image.nbytes // (3 * COEFFICIENTS[part.tables.sh_bands]))
        shape = (len(self._parts), entries, COEFFICIENTS[max(bands)], 3)
        dimensions = "part", "entry", "sh", "rgb"
        self.centroids = ArraySpec(CENTROIDS, shape, 1, "uint8", True, dimensions, "codes")


def _codes(role: str, channels: int, piece: Piece) -> Decoder:
    if role == "labels" and not piece.bands:
        return Constant(0, (channels,), "uint8")
    return Channels(_coded(piece).image(role, piece.rows), channels)


def _coded(piece: Piece) -> SogCodes:
    part = piece.part.original
    assert isinstance(part, SogCodes)
    return part
