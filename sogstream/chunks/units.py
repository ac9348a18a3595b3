"""Cutting a job up: into units, which share images, and their blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sogstream.chunks.inputs import Input
from sogstream.chunks.parts import Recipe
from sogstream.chunks.view import Blocks, View
from sogstream.sog.copying import Rows, narrowed, scratch
from sogstream.sog.kernels import Arrays, Kernel, Tally
from sogstream.sog.tables import Array
from sogstream.threads import CORES

_SLICE_BYTES = 2**21


class Unit(NamedTuple):
    """Fields of one piece that are made together; their images are freed after its last block."""

    recipes: dict[str, Recipe]
    blocks: Blocks | list[tuple[int, Rows]]

    @property
    def inputs(self) -> dict[str, Input]:
        return {one.key: one for recipe in self.recipes.values() for one in recipe.inputs.values()}

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in self.inputs.values())


class Block(NamedTuple):
    """Some rows, with all that is needed to make their fields."""

    start: int  # in the scene
    rows: Rows  # of the part
    sources: dict[str, tuple[Kernel, Arrays]]

    def only(self, indices: Array) -> Block:
        """Some of its rows. `start` stays the whole block's."""
        return self._replace(rows=narrowed(self.rows, indices))

    def fill(self, name: str, out: Array) -> None:
        kernel, arrays = self.sources[name]
        kernel.fill(out, arrays, self.rows)

    def values(self, name: str) -> Array:
        kernel, arrays = self.sources[name]
        return kernel.evaluate(arrays, self.rows)

    def component(self, name: str, index: int) -> Array:
        kernel, arrays = self.sources[name]
        return kernel.component(arrays, self.rows, index)

    def columns(self, name: str) -> Array:
        """The values with a contiguous row for each column."""
        kernel, _ = self.sources[name]
        out = np.empty((math.prod(kernel.shape), len(self.rows)), kernel.dtype)
        self.fill(name, out.T.reshape(len(self.rows), *kernel.shape, copy=False))
        return out

    def slices(self, name: str) -> Iterator[Array]:
        """The values, a few MB at a time in scratch memory: each is good until the next."""
        kernel, arrays = self.sources[name]
        step = -(-_SLICE_BYTES // (np.dtype(kernel.dtype).itemsize * math.prod(kernel.shape)))
        for start in range(0, len(self.rows), step):
            rows = self.rows[start : start + step]
            out = scratch("slice", (len(rows), *kernel.shape), kernel.dtype)
            kernel.fill(out, arrays, rows)
            yield out

    def tally(self, name: str) -> Iterator[Tally]:
        kernel, arrays = self.sources[name]
        return kernel.tally(arrays, self.rows)


def block_size(view: View) -> int:
    """Large blocks pass the interpreter's lock around less, but all cores should get some."""
    return min(max(2**16, len(view) // (4 * CORES)), 2**17)


def group_by_image(pieces: Sequence[Mapping[str, Recipe]]) -> list[list[str]]:
    """The smallest groups of these pieces' fields such that no image serves two groups.

    All that is light counts as one image.
    """
    groups: list[tuple[list[str], set[str]]] = []
    for name in pieces[0]:
        needed = (item for recipes in pieces for item in recipes[name].inputs.items())
        names, images = [name], {"" if one.light else role for role, one in needed}
        for group in [group for group in groups if group[1] & images]:
            groups.remove(group)
            names, images = group[0] + names, group[1] | images
        groups.append((names, images))
    return [names for names, _ in groups]


def piece_units(view: View, index: int, names: Sequence[str], size: int) -> Iterator[Unit]:
    recipes = {name: view.recipe(view.pieces[index], name) for name in names}
    for group in group_by_image([recipes]):
        yield Unit({name: recipes[name] for name in group}, view.blocks(index, size))


def by_field(view: View, names: Sequence[str], size: int) -> Iterator[Unit]:
    """Units of as few fields as possible, for jobs that take each field on its own."""
    for index in range(len(view.pieces)):
        yield from piece_units(view, index, names, size)


def by_row(view: View, names: Sequence[str], size: int) -> Iterator[Unit]:
    """Units of all the fields, for jobs that need whole rows."""
    for index, piece in enumerate(view.pieces):
        yield Unit({name: view.recipe(piece, name) for name in names}, view.blocks(index, size))
