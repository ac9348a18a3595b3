"""The fields of a scene: their shapes, domains and column names, and the Schema that lists them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product

from sogstream.model.derived import FORMULAS, operands

COEFFICIENTS = (0, 3, 8, 15, 24)  # how many the higher harmonics have, by number of bands
MOST_BANDS = len(COEFFICIENTS) - 1


SPLAT = "splat"  # the dimension of the rows
SCENE_ID = "scene_id"
SPLAT_ID = "splat_id"
STORED = ("means", "quats", "log_scales", "opacities", "sh0", "shN")

# Name: dimensions, the columns' pattern, domain.
_KNOWN: dict[str, tuple[tuple[str, ...], str, str]] = {
    "means": (("xyz",), "{}", "centre, in the frame of the 3DGS PLY file"),
    "quats": (("wxyz",), "quat_{}", "rotation, a quaternion in the order w x y z"),
    "log_scales": (("xyz",), "log_scale_{}", "natural logarithm of the standard deviation"),
    "opacities": ((), "opacity", "linear opacity; above 1 only in SOG version 3"),
    "sh0": (("rgb",), "sh0_{}", "spherical harmonic coefficient of band 0"),
    "shN": (("sh", "rgb"), "shN_{}_{}", "spherical harmonic coefficients of the higher bands"),
    "scales": (("xyz",), "scale_{}", "linear standard deviation: exp(log_scales)"),
    "opacity_logits": ((), "opacity_logit", "logit of the opacity clipped to 1e-6 .. 1 - 1e-6"),
    "colors": (("rgb",), "color_{}", "base colour, 0 .. 1: 0.5 + 0.2821 sh0, clipped"),
    "covariances": (("xyz", "xyz2"), "cov_{}{}", "covariance: R diag(scales)^2 R^T"),
}
_ID_DOMAINS = {
    SCENE_ID: "position of the splat's scene in the list",
    SPLAT_ID: "the splat's row in the scene as it was opened",
}
CUSTOM_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)
_PLY_NAMES = re.compile(r"n[xyz]|f_dc_\d+|f_rest_\d+|scale_\d|rot_\d|opacity_linear")


@dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    labels: dict[str, tuple[str | int, ...]]  # along each dimension after the rows
    column_pattern: str
    domain: str

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one splat's value."""
        return tuple(map(len, self.labels.values()))

    @property
    def dimensions(self) -> tuple[str, ...]:
        return (SPLAT, *self.labels)

    @property
    def all_names(self) -> list[str]:
        """The names of the field, of its columns, and of its dimensions after the rows."""
        return list(dict.fromkeys([self.name, *self.columns, *self.labels]))

    @property
    def columns(self) -> list[str]:
        """The field's columns in a table, in the order of the flattened values."""
        return [self.column_pattern.format(*index) for index in product(*self.labels.values())]


@cache
def known_field(name: str, sh_bands: int) -> Field:
    dimensions, pattern, domain = _KNOWN[name]
    labels: dict[str, tuple[str | int, ...]] = {
        dimension: tuple(
            range(COEFFICIENTS[sh_bands]) if dimension == "sh" else dimension.rstrip("2")
        )
        for dimension in dimensions
    }
    return Field(name, "float32", labels, pattern, domain)


def custom_field(name: str, dtype: str, shape: tuple[int, ...] = ()) -> Field:
    """Describe a field beyond a splat's usual ones: blind data, an id, or an assigned array."""
    domain = _ID_DOMAINS.get(name, "data of the user's own")
    if not shape:
        return Field(name, dtype, {}, name, domain)
    return Field(name, dtype, {f"{name}_index": tuple(range(shape[0]))}, name + "_{}", domain)


def is_known(name: str) -> bool:
    """Whether this is one of a splat's usual fields, stored or derived, and so is not custom."""
    return name in _KNOWN


_WIDEST = [known_field(name, MOST_BANDS) for name in _KNOWN]
_RESERVED = {SCENE_ID} | {
    name.lower() for field in _WIDEST for name in (field.name, *field.columns, *field.dimensions)
}


def is_reserved(name: str) -> bool:
    """Whether a field, a column or a dimension has this name."""
    return name.lower() in _RESERVED or _PLY_NAMES.fullmatch(name.lower()) is not None


_LONGEST_NAME = 64
_PLAIN_NAME = re.compile(rf"(?!__)[A-Za-z_]\w{{0,{_LONGEST_NAME - 1}}}", re.ASCII)


def is_plain(name: str) -> bool:
    """Whether a name can stand as it is in a path, a PLY header and a table."""
    return _PLAIN_NAME.fullmatch(name) is not None


def safe_names(names: list[str]) -> list[str]:
    """Name a file's custom fields, with `blind_...` in place of a name that is not plain or free.

    Names are compared without case, because they become folders and SQL columns.
    """
    owners: dict[str, str] = {}
    for name in names:
        if is_plain(name) and not is_reserved(name):
            owners.setdefault(name.lower(), name)
    safe = []
    for name in names:
        stem = "blind_" + re.sub(r"\W", "_", name, flags=re.ASCII)[: _LONGEST_NAME - 16]
        candidate = name if owners.get(name.lower()) == name else stem
        number = 1
        while owners.setdefault(candidate.lower(), name) != name:
            number += 1
            candidate = f"{stem}_{number}"
        safe.append(candidate)
    return safe


@dataclass(frozen=True, eq=False)
class Schema:
    """Which fields a scene has."""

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
        made[SPLAT_ID] = custom_field(SPLAT_ID, "int64")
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
            held={name: field for name, field in held.items() if name not in lost},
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
