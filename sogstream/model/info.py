"""What is known of a scene without decoding it."""

import json
from dataclasses import dataclass
from typing import Any

from sogstream.model.boxes import Box

MODELS = ("default", "antialiased", "2dgs")


@dataclass(frozen=True)
class Info:
    """A scene's metadata."""

    count: int
    """The number of splats."""
    version: int
    """The SOG version, 1 to 3; of many parts, the highest."""
    model: str
    """`default`, `antialiased` or `2dgs`."""
    sh_bands: int
    """Bands of higher spherical harmonics, 0 to 4."""
    bounds: Box
    """`(lo, hi)`: a box that holds every centre."""
    generator: str | None
    """The program that wrote the scene, if it says."""
    lod_counts: tuple[int, ...] | None
    """The splats at each level of a streamed scene; None for any other."""
    extras: Any
    """The scene's own JSON, unchanged."""
    comments: tuple[str, ...]
    """The scene's own text, unchanged."""


def as_json(info: Info) -> dict[str, Any]:
    """As strict JSON has it: lists for tuples, and null for a NaN or an infinity in the extras."""
    return dict(json.loads(json.dumps(vars(info)), parse_constant=lambda _: None))
