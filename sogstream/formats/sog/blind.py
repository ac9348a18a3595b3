"""Blind data: custom values for each splat, packed into the bytes of extra images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from sogstream.errors import FormatError
from sogstream.model.arrays import Array, Rows, pick
from sogstream.model.buffers import Buffer
from sogstream.model.decoders import Buffers, Decoder
from sogstream.model.fields import safe_names
from sogstream.text import brief

SIZES = {"u8": 1, "u16": 2, "u24": 3, "u32": 4, "f16": 2, "f32": 4, "unorm8": 1, "unorm16": 2}


class Declared(Struct):
    name: str
    type: str
    range: tuple[float, float] | None = None


@dataclass(frozen=True)
class BlindField:
    role: str  # the role of the image that holds the field
    offset: int  # in bytes, within a texel
    type: str
    range: tuple[float, float]
    name: str = ""  # as the file has it

    @property
    def dtype(self) -> str:
        return "uint32" if self.type.startswith("u") and "norm" not in self.type else "float32"

    def decode(self, words: Array) -> Array:
        """Values from texels read as little-endian uint32."""
        largest = 256 ** SIZES[self.type] - 1
        bits: Array = (words >> (8 * self.offset)) & largest
        if self.type == "f16":
            return bits.astype(np.uint16).view(np.float16)
        if self.type == "f32":
            return bits.view(np.float32)
        if self.type.startswith("unorm"):
            low, high = self.range
            return np.asarray(low + (high - low) * (bits / largest))
        return bits


def role(index: int) -> str:
    return f"blind_{index}"


def lay_out(images: list[list[Declared]], name: str) -> dict[str, BlindField]:
    """Where each field's bytes are, under a name that is safe to use."""
    fields: dict[str, BlindField] = {}
    for index, image in enumerate(images):
        offset = 0
        for field in image:
            subject = f"{name}: the blind field {brief(field.name)}"
            if field.type not in SIZES:
                known = ", ".join(SIZES)
                raise FormatError(
                    f"{subject} has the unknown type {brief(field.type)}; expected {known}"
                )
            if field.name in fields:
                raise FormatError(f"{subject} is declared twice; each needs a name of its own")
            if not all(abs(end) <= np.finfo(np.float32).max.item() for end in field.range or ()):
                raise FormatError(f"{subject} has a range that is not finite")
            span = field.range or (0, 1)
            fields[field.name] = BlindField(role(index), offset, field.type, span, field.name)
            offset += SIZES[field.type]
            if offset > 4:
                raise FormatError(f"{subject} ends at byte {offset}; an image holds four (4) bytes")
    return dict(zip(safe_names(list(fields)), fields.values(), strict=True))


class Blind(Decoder):
    def __init__(self, image: Buffer, field: BlindField) -> None:
        self.needs = (image,)
        self._image, self._field, self.dtype = image.key, field, field.dtype

    def _fill(self, out: Array, buffers: Buffers, rows: Rows) -> None:
        out[...] = self._field.decode(pick(buffers[self._image], rows).view("<u4")[:, 0])
