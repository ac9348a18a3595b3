"""Which fields a scene has."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from sogstream.model.derived import FORMULAS, operands
from sogstream.model.fields import SPLAT_ID, Field, is_known, known_field, own_field


@dataclass(frozen=True, eq=False)
class Schema:
    held: Mapping[str, Field]  # the fields that the parts give themselves
    selected: tuple[str, ...]  # what readers and writers take by default: `Scene.fields`
    advice: str = ""  # appended to the error for a missing field

    @classmethod
    def of(cls, known: Iterable[str], sh_bands: int, others: Iterable[Field] = ()) -> Schema:
        """Make a schema that holds and selects the usual fields `known`, and then `others`."""
        held = {
            field.name: field for field in (*(known_field(n, sh_bands) for n in known), *others)
        }
        if not sh_bands:  # empty harmonics can be asked for, but are never selected
            held["shN"] = known_field("shN", 0)
        return cls(held, tuple(name for name, field in held.items() if all(field.shape)))

    @cached_property
    def offered(self) -> dict[str, Field]:
        """Every field that can be asked for: the held ones, and those that follow from them."""
        derived = [name for name in FORMULAS if self.held.keys() >= set(operands(name))]
        made = {name: known_field(name, 0) for name in derived}
        made[SPLAT_ID] = own_field(SPLAT_ID, "int64")
        fields = {**made, **self.held}
        return {name: fields[name] for name in (*self.selected, *self.held, *made)}

    @property
    def custom(self) -> dict[str, Field]:
        """The held fields beyond a splat's usual ones: blind data, assigned arrays and ids."""
        return {name: field for name, field in self.held.items() if not is_known(name)}

    def with_field(self, field: Field) -> Schema:
        """Add or replace a field. Derived fields that cannot follow a new value are dropped."""
        held = {**self.held, field.name: field}
        lost = {
            name
            for name, (_, needs) in FORMULAS.items()
            if field.name in needs and not held.keys() >= set(needs)
        }
        selected = dict.fromkeys(
            [*self.selected, field.name] if all(field.shape) else self.selected
        )
        return replace(
            self,
            held={name: one for name, one in held.items() if name not in lost},
            selected=tuple(name for name in selected if name not in lost),
        )

    def with_bands(self, sh_bands: int) -> Schema:
        """Harmonics that appear for the first time are selected along with the base colour."""
        had_bands = "shN" in self.held and self.held["shN"].shape[0] > 0
        held = {**self.held, "shN": known_field("shN", sh_bands)}
        selected = [name for name in self.selected if name != "shN" or sh_bands]
        if sh_bands and not had_bands and "sh0" in selected:
            selected.insert(selected.index("sh0") + 1, "shN")
        return replace(self, held=held, selected=tuple(selected))
