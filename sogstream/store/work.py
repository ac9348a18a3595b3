"""What is left to write of a store: the chunks whose keys are not yet present."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sogstream.chunks.units import Unit, group_by_image
from sogstream.format.copying import Rows
from sogstream.store.chunk_writer import ChunkWriter
from sogstream.store.layout import Layout
from sogstream.store.packing import CENTROIDS


class Group(NamedTuple):
    """Fields that share images, and what is left to do for them."""

    names: list[str]
    units: list[Unit]


@dataclass(frozen=True)
class Work:
    layout: Layout
    writer: ChunkWriter
    present: Container[str]

    def groups(self, pieces: range) -> Iterator[Group]:
        layout = self.layout
        recipes = {
            index: {name: layout.recipe(layout.view.pieces[index], name) for name in layout.names}
            for index in pieces
        }
        roles = {
            name: {role for made in recipes.values() for role in made[name].inputs}
            for name in layout.names
        }
        for names in group_by_image(roles):
            units = [
                Unit({name: recipes[index][name] for name in names}, blocks)
                for index in pieces
                if (blocks := list(self._blocks(index, names)))
            ]
            if units:
                yield Group(names, units)

    def units(self, pieces: range) -> list[Unit]:
        """Those of all the fields, piece by piece."""
        groups = (group for index in pieces for group in self.groups(range(index, index + 1)))
        return [unit for group in groups for unit in group.units]

    @cached_property
    def palette_writer(self) -> ChunkWriter:
        """Its rows, and its chunks, are the parts."""
        array = self.layout.centroids
        columns, count = ({CENTROIDS: array}, array.shape[0]) if array else ({}, 0)
        return ChunkWriter(self.writer.folder, columns, False, count, 1)

    def palettes(self) -> list[Unit]:
        return [
            Unit({CENTROIDS: recipe}, [(index, range(1))])
            for index, recipe in self.layout.palettes.items()
            if self.palette_writer.columns[CENTROIDS].key(index) not in self.present
        ]

    def _blocks(self, index: int, names: list[str]) -> Iterator[tuple[int, Rows]]:
        """A piece's rows, cut where the chunks end."""
        view, size = self.layout.view, self.layout.chunk_rows
        first, rows = view.starts[index], view.pieces[index].rows
        for boundary in range(first - first % size, first + len(rows), size):
            keys = (key for name in names for key in self.writer.keys(name, boundary // size))
            if any(key not in self.present for key in keys):
                start = max(first, boundary)
                yield start, rows[start - first : boundary + size - first]
