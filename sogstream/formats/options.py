"""A writer's option, as its row in the table of formats declares it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sogstream.errors import OptionError
from sogstream.text import brief


@dataclass(frozen=True)
class Option:
    """The keyword of `save` and `convert`, the command's flag and their checks follow from it."""

    name: str
    # bool, int, float or str; the values that are allowed; or a function that checks and parses
    kind: Callable[[Any], Any] | range | tuple[str, ...]
    help: str
    can_be_off: bool = False  # for a flag whose default the writer chooses

    def checked(self, value: Any) -> Any:
        """Return the value to give the writer, or None if the option counts as not given."""
        kind = self.kind
        if value is None or (kind is bool and not self.can_be_off):
            return True if value else None
        if isinstance(kind, tuple):
            is_allowed, expected = isinstance(value, str) and value in kind, ", ".join(kind)
        elif isinstance(kind, range):
            is_allowed = isinstance(value, Integral) and value is not True and int(value) in kind
            expected, kind = f"{kind[0]:,} {'or' if len(kind) == 2 else 'to'} {kind[-1]:,}", int
        elif kind is float:
            is_allowed, expected = isinstance(value, Real) and math.isfinite(value), "a number"
        elif kind is bool:
            is_allowed, expected = value in (True, False), "True, False or None"
        elif not isinstance(kind, type):
            return kind(value)
        else:
            is_allowed, expected = (
                isinstance(value, Integral if kind is int else kind),
                kind.__name__,
            )
        if not is_allowed:
            raise OptionError(f"{self.name} is {brief(value)}; expected {expected}")
        return value if isinstance(kind, tuple) else kind(value)
