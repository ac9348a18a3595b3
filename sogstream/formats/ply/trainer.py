"""The columns of a trainer's PLY file, found by name, as fields."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.flat.parts import Recipe, Records
from sogstream.formats.flat.unpacking import BYTE_TO_SH0, Columns, look_up
from sogstream.formats.ply.comments import Comments
from sogstream.formats.ply.header import Element
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.derived import FORMULAS
from sogstream.model.fields import COEFFICIENTS, SCENE_ID, known_field, safe_names
from sogstream.text import brief

NORMALS = ["nx", "ny", "nz"]
MIP_FILTER = "filter_3D"  # the size of the Gaussian that Mip-Splatting blurs each splat with
_COLUMNS = {
    "means": ["x", "y", "z"],
    "quats": ["rot_0", "rot_1", "rot_2", "rot_3"],
    "log_scales": ["scale_0", "scale_1", "scale_2"],
    "opacities": ["opacity"],
    "sh0": ["f_dc_0", "f_dc_1", "f_dc_2"],
}
USUAL_FIELDS = tuple(_COLUMNS)
_RGB = ["red", "green", "blue"]
_FLAT = math.log(1e-6)  # the thickness that the authors of 2DGS advise
_PREFIXES = ("scalar_scal_", "scalar_", "scal_")  # of CloudCompare and 3dgsconverter
_HARMONIC = re.compile("f_rest_[0-9]+")


class TrainerColumns:
    """Takes the columns of each field in turn. Those that are left are fields of their own."""

    def __init__(
        self,
        elements: Mapping[str, Element],
        rows: Records,
        comments: Comments,
        name: str,
        limits: Limits,
    ) -> None:
        self._rows, self._name = (rows,), name
        self.recipes: dict[str, Recipe] = {}
        self.notes: list[str] = []
        self.unlisted: list[str] = []  # the normals, which trainers leave at zero
        self.has_double_centres = False
        self._left = self._plain(elements["vertex"].dtype)
        self.is_flat = "scale_1" in self._left and "scale_2" not in self._left
        fields = USUAL_FIELDS if comments.fields is None else comments.fields
        wanted = {field: self._columns_of(field) for field in fields}
        if missing := [
            label for names in wanted.values() for label in names if label not in self._left
        ]:
            raise _not_splats(elements, missing, name)
        self._take_harmonics()
        for field, names in wanted.items():
            if names:
                self.recipes[field] = self._recipe(field, names)
        # In a file that lists its fields, sogstream wrote the column from a field of that name.
        if MIP_FILTER in self._left and comments.fields is None:
            self._fuse_filter(axes=2 if self.is_flat or comments.model == "2dgs" else 3)
        self._take_others(limits, has_ids=comments.scenes is not None)

    def _plain(self, record: np.dtype[Any]) -> dict[str, tuple[np.dtype[Any], int]]:
        """Return each column's type and offset, without the quirks of some programs."""
        columns = {label: place[:2] for label, place in (record.fields or {}).items()}
        for prefix in _PREFIXES:
            if f"{prefix}rot_0" in columns and "rot_0" not in columns:
                self.notes.append(f"the prefix `{prefix}` is left off the columns' names")
                stripped = {label: label.removeprefix(prefix) for label in columns}
                columns = {
                    label if stripped[label] in columns else stripped[label]: place
                    for label, place in columns.items()
                }
        if "rot_0" in columns and all(dtype.name == "uint16" for dtype, _ in columns.values()):
            self.notes.append("every column is `ushort`, so they are read as 16-bit floats")
            return {
                label: (np.dtype(dtype.str.replace("u", "f")), offset)
                for label, (dtype, offset) in columns.items()
            }
        return columns

    def _columns_of(self, field: str) -> list[str]:
        """The columns that this file holds a field in, or ought to."""
        is_rgb = all(label in self._left and self._left[label][0] == np.uint8 for label in _RGB)
        match field:
            case "log_scales" if self.is_flat:
                return _COLUMNS[field][:2]
            case "opacities" if "opacity_linear" in self._left:
                return ["opacity_linear"]
            case "sh0" if is_rgb and "f_dc_0" not in self._left:
                return _RGB
            case _ if field in FORMULAS and field != "opacity_logits":
                # Another program may have dropped these columns, and kept the comment.
                names = known_field(field, 0).columns
                return names if self._left.keys() >= set(names) else []
        return _COLUMNS.get(field, [])

    def _recipe(self, field: str, names: list[str]) -> Recipe:
        shape = known_field(field, 0).shape
        if names == _RGB:
            self.notes.append("it has no f_dc, so the colours are those of red, green and blue")
            return Recipe(partial(look_up, BYTE_TO_SH0, self._take(names)), self._rows, shape)
        if field == "means" and any(self._left[label][0].itemsize == 8 for label in names):
            self.has_double_centres = True
            self.notes.append(
                "the centres are doubles, and are rounded to float32 around an origin if need be"
            )
        columns = self._take_floats(names)
        if names == ["opacity"]:
            return Recipe(partial(_sigmoid, columns), self._rows)
        if names == ["opacity_linear"]:
            self._left.pop("opacity", None)
        if field == "log_scales" and self.is_flat:
            return Recipe(partial(_flat_scales, columns), self._rows, shape)
        return Recipe(columns, self._rows, shape)

    def _take_harmonics(self) -> None:
        if (names := harmonics_columns(self._left, self._name)).size:
            by_channel = Columns([self._left[label] for label in names.T.flat])
            columns = self._take_floats(names.ravel().tolist())
            self.recipes["shN"] = Recipe(columns, self._rows, names.shape, "float32", by_channel)

    def _fuse_filter(self, axes: int) -> None:
        self.notes.append(f"Mip-Splatting's {MIP_FILTER} is fused into the sizes and opacities")
        scales, opacities = self.recipes["log_scales"], self.recipes["opacities"]
        blur = partial(_blur, scales.unpack, self._take_floats([MIP_FILTER]), axes)
        self.recipes["log_scales"] = scales._replace(unpack=blur)
        self.recipes["opacities"] = opacities._replace(unpack=partial(_dim, opacities.unpack, blur))

    def _take_others(self, limits: Limits, *, has_ids: bool) -> None:
        names = {label: label for label in NORMALS if label in self._left}
        self.unlisted += names
        normals = [self._left[label] for label in names]
        if has_ids and SCENE_ID in self._left and self._left[SCENE_ID][0].name == "uint32":
            names[SCENE_ID] = SCENE_ID
        others = [label for label in self._left if label not in names]
        limits.check("blind_fields", len(others), self._name, "columns besides a splat's own")
        names = dict(zip(others, safe_names(others), strict=True)) | names
        for label, field in names.items():
            dtype = self._left[label][0].name
            self.recipes[field] = Recipe(self._take([label]), self._rows, (), dtype)
            if field != label:
                self.notes.append(f"the column {brief(label)} is the field {field}")
        if len(normals) == 3 and "normals" not in map(str.lower, self.recipes):
            self.recipes["normals"] = Recipe(Columns(normals), self._rows, (3,))
            self.unlisted.append("normals")
        if MIP_FILTER in names:
            self.notes.append(
                f"sogstream wrote {MIP_FILTER} as a field, so it is not fused into the sizes and "
                "opacities; if it is Mip-Splatting's, read the trainer's own file"
            )

    def _take_floats(self, names: list[str]) -> Columns:
        for label in names:
            if (dtype := self._left[label][0]).kind != "f":
                raise FormatError(
                    f"{self._name}: the column {label} is {dtype.name}, and nothing says what such "
                    "integers stand for; expected floats, so export the scene without quantizing"
                )
        return self._take(names)

    def _take(self, names: Iterable[str]) -> Columns:
        return Columns([self._left.pop(label) for label in names])


def harmonics_columns(labels: Collection[str], name: str) -> Array:
    """Return the names of the `f_rest` columns, by coefficient and channel."""
    count = sum(_HARMONIC.fullmatch(label) is not None for label in labels)
    expected = [f"f_rest_{index}" for index in range(count)]
    if gaps := [label for label in expected if label not in labels]:
        raise FormatError(f"{name} has {count} f_rest columns, but {gaps[0]} is missing")
    if count / 3 not in COEFFICIENTS:
        allowed = ", ".join(str(3 * each) for each in COEFFICIENTS)
        raise FormatError(f"{name} has {count} f_rest columns; whole bands have {allowed}")
    return np.array(expected).reshape(3, count // 3).T


def _not_splats(elements: Mapping[str, Element], missing: list[str], name: str) -> FormatError:
    lacks = f"lacks the columns {', '.join(missing)}"
    if not {"rot_0", "scale_0"}.issubset(missing):
        return FormatError(f"{name} is not a whole splat scene: it {lacks}")
    kind = "mesh" if "face" in elements and elements["face"].count else "point cloud"
    return FormatError(
        f"{name} is a {kind}, not Gaussian splats: it {lacks}; a trainer saves its splats as "
        "point_cloud/iteration_N/point_cloud.ply"
    )


def _sigmoid(logits: Columns, out: Array, records: Array) -> None:
    logits(values := np.empty(len(out)), records)
    np.divide(1, 1 + np.exp(-values), out=out)


def _blur(
    unpack: Callable[..., object], filters: Columns, axes: int, out: Array, records: Array
) -> Array:
    """Give the logarithms of `sqrt(size**2 + filter**2)`, and return how much each has grown."""
    unpack(out, records)
    filters(widths := np.empty((len(out), 1)), records)
    sharp = out[:, :axes].astype(np.float64)
    out[:, :axes] = blurred = np.logaddexp(2 * sharp, np.log(widths**2)) / 2
    return np.where(blurred == sharp, 0, blurred - sharp)  # two equal infinities would give NaN


def _dim(
    unpack: Callable[..., object], blur: Callable[..., Array], out: Array, records: Array
) -> None:
    """A blurred splat loses opacity as it gains volume."""
    unpack(out, records)
    out *= np.exp(-blur(np.empty((len(out), 3), np.float32), records).sum(axis=1))


def _flat_scales(two: Columns, out: Array, records: Array) -> None:
    two(values := np.empty((len(out), 2), np.float32), records)
    out[:, :2], out[:, 2] = values, _FLAT
