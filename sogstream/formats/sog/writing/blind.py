"""Scalar fields to blind data, without loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sogstream.errors import OptionError
from sogstream.formats.sog.blind import SIZES, BlindField
from sogstream.model.arrays import Array
from sogstream.model.fields import Field
from sogstream.spelling import SOME_FIELDS
from sogstream.text import brief

_TYPES = {"uint32": ("u8", "u16", "u24", "u32"), "float32": ("f16", "f32")}  # narrowest first
_UNIT_RANGE = (0, 1)


@dataclass(frozen=True, eq=False)
class BlindColumn:
    declaration: dict[str, Any]  # as meta.json has it
    codes: Array  # (n, 1 to 4) bytes


def can_hold(field: Field) -> bool:
    """Whether the type fits. The values of other integers than uint32 are checked later."""
    return not field.shape and (field.dtype == "float32" or "int" in field.dtype)


def encode_blind(name: str, values: Array, known: Sequence[BlindField] = ()) -> BlindColumn:
    """Use a type that gives every value back: the field's earlier type, or else the narrowest."""
    if values.dtype.kind != "f":
        if not 0 <= values.min() <= values.max() < 2**32:
            raise OptionError(
                f"{brief(name)} reaches from {values.min()} to {values.max()}, and SOG's integers "
                f"hold 0 to {2**32 - 1}; shift the values, or leave the field out with "
                + SOME_FIELDS
            )
        values = values.astype(np.uint32, copy=False)
    plain = [(kind, _UNIT_RANGE) for kind in _TYPES[values.dtype.name]]
    had = [(field.type, field.range) for field in known if field.dtype == values.dtype.name]
    for kind, span in [*dict.fromkeys(had), *plain]:
        with np.errstate(all="ignore"):  # a type that does not fit is passed over
            words = _words(values, kind, span)
            back = BlindField("", 0, kind, span).decode(words).astype(values.dtype)
        if np.array_equal(back.view(np.uint32), values.view(np.uint32)):
            break
    declaration: dict[str, Any] = {"name": name, "type": kind}
    if kind.startswith("unorm") and span != _UNIT_RANGE:
        declaration["range"] = list(span)
    return BlindColumn(declaration, words.view(np.uint8).reshape(-1, 4)[:, : SIZES[kind]])


def _words(values: Array, kind: str, span: tuple[float, float]) -> Array:
    if kind == "f16":
        return values.astype(np.float16).view(np.uint16).astype("<u4")
    if kind.startswith("unorm"):
        (low, high), largest = span, 256 ** SIZES[kind] - 1
        fractions = (values.astype(np.float64) - low) / (high - low or 1)
        return np.asarray(np.rint(fractions * largest).astype("<u4"))
    return values.view(np.uint32).astype("<u4", copy=False)


def share_images(columns: Sequence[BlindColumn]) -> list[list[BlindColumn]]:
    """The columns of each image. They keep their order, and an image takes four bytes."""
    images: list[list[BlindColumn]] = []
    for column in columns:
        if not images or sum(member.codes.shape[1] for member in [*images[-1], column]) > 4:
            images.append([])
        images[-1].append(column)
    return images
