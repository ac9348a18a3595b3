"""Which arrays a store has. This is the float layout; `packing` changes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from sogstream.scene.images import Image
from sogstream.scene.pieces import MakeDecoder
from sogstream.scene.view import View
from sogstream.sog.tables import Array
from sogstream.store.arrays import ArraySpec
from sogstream.store.metadata import BOXES

SPATIAL_CHUNK_ROWS = 4096


class Layout:
    kind: Literal["float", "packed"] = "float"

    def __init__(self, view: View, *, compress: bool, spatial: bool) -> None:
        self.view, self.compress, self.spatial = view, compress, spatial
        self.file_rows = -(-len(view) // -(-len(view) // view.chunk_rows)) if view else 1  # evened
        self.chunk_rows = min(self.file_rows, SPATIAL_CHUNK_ROWS) if spatial else self.file_rows
        self.file_rows += -self.file_rows % self.chunk_rows
        self.file_count = -(-len(view) // self.file_rows)
        # The arrays with a row for each splat, and their decoders.
        self.columns: dict[str, ArraySpec] = {}
        self.decoders: dict[str, MakeDecoder] = {}
        # Small arrays of one chunk, and the one array whose chunks are whole palettes.
        self.tables: dict[ArraySpec, Array] = {}
        self.centroids: ArraySpec | None = None
        self.palettes: dict[int, tuple[Image, int]] = {}  # by chunk, with the coefficients kept
        self.boxes = None
        self._lay_out()
        if "means" in view.fields:
            count, dimensions = -(-len(view) // self.chunk_rows), ("block", "corner", "xyz")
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
        """The centres in those arrays' rows, which begin at this row of the store."""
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
        shape, inner = (len(self.view), *shape), self.chunk_rows if self.spatial else None
        self.columns[path] = ArraySpec(
            path, shape, self.file_rows, dtype, compress, dimensions, domain, inner
        )
