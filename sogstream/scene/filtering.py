"""Choosing rows by comparisons, such as `opacity>0.1`."""

import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import NamedTuple

import numpy as np

from sogstream.errors import FieldError, OptionError
from sogstream.scene.blocks import Block
from sogstream.scene.selecting import narrowed_to, passing
from sogstream.scene.view import View
from sogstream.sog.tables import Array
from sogstream.text import brief

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON = re.compile(rf"\s*(\w+)\s*({'|'.join(_OPERATORS)})\s*(\S+)\s*")


class Comparison(NamedTuple):
    column: str
    operator: str
    number: float


def parse_where(where: str | Iterable[str] | None) -> tuple[Comparison, ...]:
    return tuple(map(_parse, [where] if isinstance(where, str) else where or ()))


def filtered(view: View, comparisons: Iterable[Comparison]) -> View:
    """The rows where all hold. Columns compare as they do in NumPy, in their own type."""
    places = {
        column: (name, index)
        for name in view.offered
        for index, column in enumerate(view.field(name).columns)
    }
    tests = []
    for comparison in comparisons:
        if comparison.column not in places:
            near = get_close_matches(comparison.column, places, n=1)
            raise FieldError(
                f"{view.name} has no column {brief(comparison.column)}; "
                + (f"did you mean {near[0]!r}?" if near else "expected one such as x or opacity")
            )
        tests.append((*places[comparison.column], comparison))
    if not tests:
        return view
    names = list(dict.fromkeys(name for name, _, _ in tests))
    return narrowed_to(view, passing(view, names, partial(_holds, tests)).items())


def _parse(text: str) -> Comparison:
    if match := _COMPARISON.fullmatch(str(text)):
        for number in int, float:  # a float could not tell large integers apart
            with suppress(ValueError):
                if (value := number(match[3])) == value:
                    return Comparison(match[1], match[2], value)
    raise OptionError(
        f"where is {brief(text)}; expected a column, one of {' '.join(sorted(_OPERATORS))}, "
        "and a number, as in 'opacity>0.1'"
    )


def _holds(tests: list[tuple[str, int, Comparison]], block: Block) -> Array:
    mask = np.ones(len(block.rows), bool)
    with np.errstate(over="ignore"):
        for name, index, comparison in tests:
            mask &= _OPERATORS[comparison.operator](block.component(name, index), comparison.number)
    return mask
