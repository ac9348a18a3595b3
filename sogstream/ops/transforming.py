"""Turning, scaling and moving a scene: its centres, rotations, sizes and harmonics."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.fingerprints import fingerprint
from sogstream.model.arrays import Array, Rows, scratch
from sogstream.model.boxes import Box, as_box
from sogstream.model.decoders import Buffers, Decoder, Formula
from sogstream.model.derived import axes
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.parts import Edit, MappingEdit, Part, Piece
from sogstream.model.places import direction_of, nearest_axis
from sogstream.model.rows import Selection
from sogstream.model.statements import after_turning
from sogstream.model.view import View, at_rows
from sogstream.ops.harmonics import turning_matrix
from sogstream.spelling import option
from sogstream.text import brief

_NO_ROTATION = (1.0, 0.0, 0.0, 0.0)
_ROTATIONS = "three angles in degrees, a quaternion w x y z, or a 3 x 3 or 4 x 4 matrix"
_MIRRORS = "the rotation is a mirror, which is usually a mistake; if it is meant, pass " + option(
    "mirror", "x", call='mirror="x"'
)
_SKEW = 2e-3  # that a rotation may have, from being written down with three decimals
_HARMLESS_SHIFT = 1000  # in the source's units; float32 then still resolves a ten-thousandth
_LARGEST_SCALE = 1e15  # covariances take its square, and float32 ends near 1e38
_ROWS_IN_CACHE, _ROWS_IN_A_PRODUCT = 2048, 64


@dataclass(frozen=True)
class Transform:
    """`scale * rotation @ x + translation`.

    A mirror is a half turn with every axis negated. Negating them all leaves a splat's shape as it
    is, so the quaternion alone turns the shapes.
    """

    quaternion: tuple[float, ...] = _NO_ROTATION  # w x y z, of length 1
    scale: float = 1.0
    translation: tuple[float, ...] = (0.0, 0.0, 0.0)
    sign: int = 1  # -1 negates every axis

    @classmethod
    def of(
        cls, rotation: Any = None, scale: Any = 1, translation: Any = (0, 0, 0), mirror: Any = None
    ) -> Transform:
        """Check a caller's arguments."""
        if hasattr(rotation, "as_matrix"):  # SciPy's Rotation, whose own quaternions are x y z w
            rotation = rotation.as_matrix()
        turn = numbers_of(
            _NO_ROTATION if rotation is None else rotation,
            "the rotation",
            _ROTATIONS,
            (3,),
            (4,),
            (3, 3),
            (4, 4),
        )
        if turn.shape == (4, 4):
            if scale != 1 or np.any(translation) or mirror is not None:
                raise OptionError("a 4 x 4 matrix is a whole transform, so it must come alone")
            turn, scale, translation = _taken_apart(turn)
        factor = numbers_of(scale, "the scale", "one number above 0", ())
        if factor <= 0:
            raise OptionError(
                f"the scale is {brief(scale)}; expected a number above 0, since a mirror or a "
                "collapse is no scene of splats"
            )
        if not 1 / _LARGEST_SCALE <= factor <= _LARGEST_SCALE:
            raise OptionError(
                f"the scale is {brief(scale)}, which float32 cannot follow; expected "
                f"{1 / _LARGEST_SCALE:g} to {_LARGEST_SCALE:g}"
            )
        shift = numbers_of(translation, "the translation", "three numbers, x y z", (3,))
        transform = cls(_quaternion(turn), float(factor), tuple(shift.tolist()))
        if mirror is None:
            return transform
        if mirror not in ("x", "y", "z"):
            raise OptionError(f"mirror is {brief(mirror)}; expected the axis to negate: x, y or z")
        return transform.after(cls(tuple(float(axis == mirror) for axis in "wxyz"), sign=-1))

    @cached_property
    def rotation(self) -> Array:
        """The 3 x 3 matrix, with any mirror. It is rounded so that quarter turns are exact."""
        matrix = axes(np.array(self.quaternion)[:, None], np.ones((3, 1)))[..., 0]
        return np.asarray(self.sign * matrix.round(14))

    @property
    def changed_fields(self) -> set[str]:
        """With the derived fields that a store may hold without their operands."""
        changed = {"means"} if any(self.translation) else set()
        if self.quaternion != _NO_ROTATION or self.sign < 0:
            changed |= {"means", "quats", "shN", "covariances", "normals"}
        if self.scale != 1:
            changed |= {"means", "log_scales", "scales", "covariances"}
        return changed

    def after(self, first: Transform) -> Transform:
        quaternion = _product(self.quaternion, np.array([first.quaternion]))[0]
        shift = self.means(np.array([first.translation]))[0]
        scale, sign = self.scale * first.scale, self.sign * first.sign
        return Transform(tuple(quaternion.tolist()), scale, (*shift.tolist(),), sign)

    def means(self, centres: Array) -> Array:
        return _times(self.scale * self.rotation, centres) + self.translation

    def box(self, box: Box) -> Box:
        """Each step of `means` is monotonic, rounding included, so corners bound the result."""
        with np.errstate(all="ignore"):
            corners = self.means(np.array([*product(*zip(*box, strict=True))])).astype(np.float32)
        return as_box([corners.min(axis=0), corners.max(axis=0)])

    def decoder(self, name: str, before: Decoder) -> Decoder:
        """Return the decoder of a changed field, from its decoder before the transform."""
        if name == "log_scales":
            return before.elementwise(partial(np.add, math.log(self.scale), dtype=np.float64))
        if name == "scales":
            return before.elementwise(partial(np.multiply, self.scale, dtype=np.float64))
        turn = Transform(self.quaternion, sign=self.sign)
        functions: dict[str, Callable[[Array], Array]] = {
            "means": self.means,
            "quats": partial(_product, self.quaternion),
            "shN": partial(_turned_harmonics, turn),
            "covariances": partial(_turned_covariances, self.scale * self.rotation),
            "normals": partial(_times, self.rotation),
        }
        after = before.mapped(functions[name], fingerprint(self))
        if name == "shN" and isinstance(after, Formula):  # there is no palette to turn instead
            return _TurnedHarmonics(turn, before.transposed())
        return after


def transformed(view: View, transform: Transform) -> View:
    if not (names := sorted(transform.changed_fields)):
        return view
    normals = view.schema.held.get("normals")
    if normals is None or normals.shape != (3,) or not normals.dtype.startswith("float"):
        names = [name for name in names if name != "normals"]
    _check_keeps_precision(view, transform)

    def edited(piece: Piece) -> Piece:
        edits: dict[str, Edit] = {}
        for name in names:
            before = piece.part.edit_of(name)
            if isinstance(before, _Transformed):  # one step, so rounding does not pile up
                edits[name] = replace(before, transform=transform.after(before.transform))
            else:
                edits[name] = _Transformed(name, before, transform)
        for axis, column in enumerate(("nx", "ny", "nz")):  # a PLY file's normals, by column
            if "normals" in edits and column in view.schema.held:
                edits[column] = _Column(edits["normals"], axis)
        return piece.edited(edits)

    moved = view.with_pieces(map(edited, view.pieces))
    bounds = np.array(view.info.bounds)
    if any(isinstance(piece.part.edit_of("means"), _Transformed) for piece in view.pieces):
        # The box is around rounded centres, but joined transforms start from the unrounded ones.
        bounds += np.array([[-1], [1]]) * np.finfo(np.float32).eps * abs(bounds).max()
    info = replace(moved.info, bounds=transform.box(as_box(bounds)))
    if "quats" in names:
        up = info.up and nearest_axis(transform.rotation @ direction_of(info.up))
        info = replace(info, up=up, comments=after_turning(info.comments))
    return replace(moved, info=info)


def motion_of(view: View) -> Transform:
    """All the transforms of a scene's centres since it was opened, as one."""
    edit = view.pieces[0].part.edit_of("means") if view.pieces else None
    return edit.transform if isinstance(edit, _Transformed) else Transform()


@dataclass(frozen=True)
class _Column(Edit):
    vectors: Edit
    axis: int

    def decoder(self, original: Part, rows: Selection) -> Decoder | None:
        vectors = self.vectors.decoder(original, rows)
        return vectors and Formula(partial(np.take, indices=self.axis, axis=1), (vectors,), ())


@dataclass(frozen=True)
class _Transformed(MappingEdit):
    transform: Transform

    def mapped(self, before: Decoder) -> Decoder:
        return self.transform.decoder(self.name, before)

    def bounds(self, original: Part) -> Box:
        return self.transform.box(self.before.bounds(original))

    def largest_scale(self, original: Part) -> float:
        return self.transform.scale * self.before.largest_scale(original)


class _TurnedHarmonics(Decoder):
    """Turns harmonics by channel, as PLY files hold them, so PLY to PLY transposes nothing."""

    def __init__(self, transform: Transform, by_channel: Decoder, *, planar: bool = False) -> None:
        self._transform, self._by_channel, self._planar = transform, by_channel, planar
        self.needs = by_channel.needs
        self.shape = by_channel.shape if planar else by_channel.shape[::-1]

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        harmonics = self._by_channel.evaluate(buffers, rows)
        _turn_by_channel(self._transform, harmonics, out if self._planar else out.mT)

    def transposed(self) -> Decoder:
        return _TurnedHarmonics(self._transform, self._by_channel, planar=not self._planar)


def _check_keeps_precision(view: View, transform: Transform) -> None:
    """Only a far translation reads anything: a few runs of centres, to see how fine they are."""
    unit = np.fmin(1, np.ptp(view.info.bounds, axis=0).max())  # less for a scene known to be tiny
    is_far = max(map(abs, transform.translation)) > _HARMLESS_SHIFT * unit * transform.scale
    if not (is_far and len(view) and "means" in view.schema.offered):
        return
    from sogstream.engine.reading import read
    from sogstream.model.user_arrays import float32_spoils

    starts = np.linspace(0, len(view), 4, endpoint=False).astype(np.int64)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(1024), len(view) - 1))
    centres = read(at_rows(view, rows), ["means"])["means"]
    centres = centres[np.isfinite(centres).all(axis=1)]
    moved = transform.means(centres)
    # A scene that is far from the origin already loses nothing by coming no further.
    if float32_spoils(moved) and _distance(moved) > 2 * transform.scale * _distance(centres):
        raise OptionError(
            f"{view.name}: the translation {brief(transform.translation)} is too far for float32, "
            "which would round the centres together; keep the scene near zero, and declare "
            "the offset as its origin"
        )


def _distance(centres: Array) -> float:
    return float(np.median(abs(centres).max(axis=1)))


# Arithmetic: in float64, but for the harmonics


def _times(matrix: Array, vectors: Array) -> Array:
    """Written out, because the rounding of a matrix product can depend on the number of rows."""
    x, y, z = vectors.T.astype(np.float64, order="C")
    return np.array([a * x + b * y + c * z for a, b, c in matrix]).T


def _product(left: Sequence[float], quats: Array) -> Array:
    """Each quaternion, followed by the rotation `left`."""
    (a, b, c, d), (w, x, y, z) = left, quats.T.astype(np.float64, order="C")
    return np.array(
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ]
    ).T


def _turned_covariances(matrix: Array, covariances: Array) -> Array:
    return np.asarray(np.einsum("ij,njk,lk->nil", matrix, covariances, matrix))


def _turned_harmonics(transform: Transform, harmonics: Array) -> Array:
    result = np.empty(harmonics.shape, np.float32)
    _turn_by_channel(transform, harmonics.mT, result.mT)
    return result


def _turn_by_channel(transform: Transform, harmonics: Array, out: Array) -> None:
    """Both arrays are (n, 3, K), so that each channel of a splat is a row of a matrix product.

    The products are small and all of one size. So BLAS starts no threads for them, and a splat's
    rounding does not depend on how many splats are turned with it.
    """
    width = harmonics.shape[2]
    matrix = _harmonics_matrix(transform, COEFFICIENTS.index(width))
    for start in range(0, len(out), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        count = len(out[rows])
        products = -(-count // _ROWS_IN_A_PRODUCT)
        before, after = scratch("turning", (2, products, 3 * _ROWS_IN_A_PRODUCT, width), np.float32)
        before[-1] = 0
        before.reshape(-1, 3, width)[:count] = harmonics[rows]
        with np.errstate(all="ignore"):  # a file may hold any value
            np.matmul(before, matrix, out=after)
        out[rows] = after.reshape(-1, 3, width)[:count]


@lru_cache(maxsize=16)
def _harmonics_matrix(transform: Transform, bands: int) -> Array:
    return turning_matrix(transform.rotation, bands).T.astype(np.float32, order="C")


# A caller's arguments


def _taken_apart(matrix: Array) -> tuple[Array, float, Array]:
    if abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise OptionError("the last row of the 4 x 4 matrix is not 0 0 0 1; it may be transposed")
    scale = float(f"{np.cbrt(abs(np.linalg.det(matrix[:3, :3]))):.14g}")  # a turn has exactly 1
    return matrix[:3, :3] / (scale or 1), scale, matrix[:3, 3]


def _quaternion(turn: Array) -> tuple[float, ...]:
    if turn.shape == (3,):
        turn = _quaternion_of_degrees(turn)
    quaternion = turn if turn.ndim == 1 else _quaternion_of_matrix(turn)
    if not quaternion.any():
        raise OptionError("the rotation is four zeros; expected a quaternion, w x y z")
    quaternion = quaternion / abs(quaternion).max()  # so that its squares cannot overflow
    unit = quaternion / np.copysign(np.linalg.norm(quaternion), quaternion[0])
    return tuple((unit.round(16) + 0.0).tolist())


def _quaternion_of_degrees(angles: Array) -> Array:
    """Turn about the file's x, then y, then z."""
    result = np.array([_NO_ROTATION])
    for axis, angle in enumerate(angles):
        half, step = math.radians(angle) / 2, [0.0] * 4
        step[0], step[1 + axis] = math.cos(half), math.sin(half)
        result = _product(step, result)
    return np.asarray(result[0])


def _quaternion_of_matrix(matrix: Array) -> Array:
    if np.linalg.det(matrix) < 0:
        raise OptionError(_MIRRORS)
    if abs(matrix @ matrix.T - np.eye(3)).max() > _SKEW:
        raise OptionError(
            "the rotation's matrix also scales or shears; expected rows of length 1 at right "
            "angles, with any factor passed as the scale"
        )
    # For a rotation this is 4 q q^T, so its largest row is a multiple of the quaternion.
    trace, twist = np.trace(matrix), (matrix - matrix.T)[[2, 0, 1], [1, 2, 0]]
    outer = np.block(
        [[1 + trace, twist], [twist[:, None], matrix + matrix.T + (1 - trace) * np.eye(3)]]
    )
    return np.asarray(outer[outer.diagonal().argmax()])


def numbers_of(value: Any, what: str, expected: str, *shapes: tuple[int, ...]) -> Array:
    try:
        numbers = np.array(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if numbers.shape not in shapes or not np.isfinite(numbers).all():
        raise OptionError(f"{what} is {brief(value)}; expected {expected}")
    return numbers
