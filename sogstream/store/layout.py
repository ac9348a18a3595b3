"""Which arrays a store has. This is the float layout; `packing` changes it."""

from __future__ import annotations

from typing import Literal

from sogstream.chunks.parts import Recipe
from sogstream.chunks.view import Piece, View
from sogstream.sog.fields import Field
from sogstream.sog.tables import Array
from sogstream.store.arrays import ArraySpec
from sogstream.store.metadata import BOXES


class Layout:
    kind: Literal["float", "packed"] = "float"

    def __init__(self, view: View, *, compress: bool) -> None:
        self.view, self.compress = view, compress
        self.chunk_count = -(-len(view) // view.chunks)
        self.chunk_rows = -(-len(view) // self.chunk_count) if view else 1  # evened out
        # Arrays with a row for each splat, by the name under which `recipe` makes them.
        self.columns: dict[str, ArraySpec] = {}
        # Small arrays of one chunk, and the one array whose chunks are whole palettes.
        self.tables: dict[ArraySpec, Array] = {}
        self.centroids: ArraySpec | None = None
        self.palettes: dict[int, Recipe] = {}  # by chunk
        self.boxes = None
        if "means" in view.fields:
            self.boxes = ArraySpec(
                BOXES,
                (self.chunk_count, 2, 3),
                max(1, self.chunk_count),
                "float32",
                compress,
                ("block", "corner", "xyz"),
                "the least and the greatest centre in each chunk of rows",
            )
        self._lay_out()

    def _lay_out(self) -> None:
        for name in self.view.fields:
            self._add_field(self.view.field(name), compress=self.compress)

    def _add_field(self, field: Field, *, compress: bool) -> None:
        shape = (len(self.view), *field.shape)
        self.columns[field.name] = ArraySpec(
            field.name,
            shape,
            self.chunk_rows,
            field.dtype,
            compress,
            field.dimensions,
            field.domain,
        )

    @property
    def names(self) -> list[str]:
        """What must be made for each row: the columns, and the centres for the boxes."""
        return list(dict.fromkeys([*self.columns, *(["means"] if self.boxes else [])]))

    @property
    def arrays(self) -> list[ArraySpec]:
        arrays = [*self.columns.values(), *self.tables, self.centroids, self.boxes]
        return [array for array in arrays if array is not None]

    def recipe(self, piece: Piece, name: str) -> Recipe:
        return self.view.recipe(piece, name)
