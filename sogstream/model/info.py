"""What is known of a scene without decoding it."""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from sogstream.model.boxes import Box

MODELS = ("default", "antialiased", "2dgs")


@dataclass(frozen=True)
class Info:
    """A scene's metadata."""

    count: int
    """The number of splats."""
    version: int | None
    """The SOG version, 1 to 3; of many parts, the highest. None if the splats had no SOG."""
    model: str
    """`default`, `antialiased` or `2dgs`."""
    sh_bands: int
    """Bands of higher spherical harmonics, 0 to 4."""
    bounds: Box
    """`(lo, hi)`: a box that holds every centre. It takes a pass if the file states none."""
    generator: str | None = None
    """The program that wrote the scene, if it says."""
    lod_counts: tuple[int, ...] | None = None
    """The splats at each level of a streamed scene; None for any other."""
    extras: Any = None
    """The scene's own JSON, unchanged."""
    comments: tuple[str, ...] = ()
    """The scene's own text, unchanged."""
    format: str | None = field(default=None, compare=False)
    """The kind of file, such as `sog`, `ply` or `zarr`. None for arrays, or for several kinds."""


def as_json(info: Info) -> dict[str, Any]:
    """Return the metadata as strict JSON: lists for tuples, and null for a NaN or an infinity."""
    values = {one.name: getattr(info, one.name) for one in fields(info)}
    return dict(json.loads(json.dumps(values), parse_constant=lambda _: None))
