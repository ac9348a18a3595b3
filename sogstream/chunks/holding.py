"""Holding images in memory, for a job that goes over its rows twice."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from sogstream.chunks import bulk
from sogstream.chunks.inputs import Input, Positions
from sogstream.chunks.parts import Recipe
from sogstream.chunks.units import Unit
from sogstream.sog.kernels import Constant
from sogstream.sog.tables import Array
from sogstream.sources.files import Data


class _Held(Input):
    nbytes = 0  # no more than is taken already

    def __init__(self, key: str, array: Array) -> None:
        self.key, self._array = key, array

    def decode(self, data: Data) -> Array:
        return self._array


def holding(units: Sequence[Unit], names: Sequence[str], most_bytes: int) -> list[Unit]:
    """The same units, with these fields' images in memory as far as they fit.

    All of the first unit's come on top: they are needed at once anyway, and fill the cores.
    """
    if not units:
        return []
    first = _costly(list(units[0].recipes.values()))
    others = _costly([unit.recipes[name] for unit in units[1:] for name in names])
    totals = accumulate(one.nbytes for one in others.values())
    fitting = {
        key: one
        for (key, one), total in zip(others.items(), totals, strict=True)
        if total <= most_bytes
    }
    held = _load(first | fitting)
    return [
        Unit({name: _served(recipe, held) for name, recipe in unit.recipes.items()}, unit.blocks)
        for unit in units
    ]


def _costly(recipes: list[Recipe]) -> dict[str, Input]:
    """By key, the inputs that are not as quick to make again."""
    inputs = (one for recipe in recipes for one in recipe.inputs.values())
    return {one.key: one for one in inputs if not (one.light or isinstance(one, Positions))}


def _load(inputs: dict[str, Input]) -> dict[str, Input]:
    """Side by side, as the inputs of one block without rows."""
    unit = Unit({"all": Recipe(Constant(0, (), "uint8"), inputs)}, [(0, range(0))])
    [(_, arrays)] = bulk.stream([unit], lambda block: block.sources["all"])
    return {key: _Held(key, array) for key, array in arrays.items()}


def _served(recipe: Recipe, held: dict[str, Input]) -> Recipe:
    inputs = {role: held.get(one.key, one) for role, one in recipe.inputs.items()}
    return Recipe(recipe.kernel, inputs)
