"""What is left to write of a store: the chunks whose keys are not yet present."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

from sogstream.chunks.units import Unit, group_by_image
from sogstream.sog.copying import Rows
from sogstream.store.chunk_writer import ChunkWriter
from sogstream.store.layout import Layout


@dataclass(frozen=True)
class Work:
    layout: Layout
    writer: ChunkWriter
    present: Container[str]

    def groups(self, pieces: range) -> Iterator[list[Unit]]:
        """The units of each group of fields that share images."""
        layout = self.layout
        recipes = [
            {name: layout.recipe(layout.view.pieces[index], name) for name in layout.names}
            for index in pieces
        ]
        cuts = [list(self._blocks(index)) for index in pieces]  # shared, so a graph holds them once
        for names in group_by_image(recipes):
            units = [
                Unit({name: made[name] for name in names}, blocks)
                for made, cut in zip(recipes, cuts, strict=True)
                if (blocks := [block for block in cut if self._lacks(block[0], names)])
            ]
            if units:
                yield units

    def units(self, pieces: range) -> Iterator[Unit]:
        """Those of all the fields, piece by piece."""
        for index in pieces:
            for units in self.groups(range(index, index + 1)):
                yield from units

    def palettes(self) -> Iterator[tuple[ChunkWriter, list[Unit]]]:
        """A packed store's palettes have a writer of their own, whose rows are the parts."""
        if array := self.layout.centroids:
            units = [
                Unit({array.path: recipe}, [(index, range(1))])
                for index, recipe in self.layout.palettes.items()
                if array.key(index) not in self.present
            ]
            yield (
                ChunkWriter(self.writer.folder, {array.path: array}, False, array.shape[0], 1),
                units,
            )

    def _blocks(self, index: int) -> Iterator[tuple[int, Rows]]:
        """A piece's rows, cut where the chunks end."""
        view, size = self.layout.view, self.layout.chunk_rows
        first, rows = view.starts[index], view.pieces[index].rows
        for boundary in range(first - first % size, first + len(rows), size):
            start = max(first, boundary)
            yield start, rows[start - first : boundary + size - first]

    def _lacks(self, start: int, names: list[str]) -> bool:
        """Whether any of these fields is missing from the chunk that holds this row."""
        chunk = start // self.layout.chunk_rows
        keys = (key for name in names for key in self.writer.keys(name, chunk))
        return any(key not in self.present for key in keys)
