"""The images of a scene, and what each costs."""

from dataclasses import dataclass

from sogstream.formats.sog.parts import SogPart, fetch_header
from sogstream.io.background import gather
from sogstream.model.view import View


@dataclass(frozen=True)
class ImageInfo:
    """One image of a SOG scene."""

    name: str
    """Its path or URL."""
    role: str
    """What it holds: `means_low`, `quats`, `centroids` and so on."""
    format: str
    width: int
    height: int
    bytes: int
    bytes_per_splat: float
    """Of its own part."""


def images(view: View, most_parts: int | None) -> list[ImageInfo]:
    originals = (piece.part.original for piece in view.pieces)
    parts = [part for part in originals if isinstance(part, SogPart)][:most_parts]

    def describe(listed: tuple[SogPart, str]) -> ImageInfo:
        part, role = listed
        header, size = fetch_header(part.files[role].location)
        name = part.files[role].location.name
        return ImageInfo(
            name, role, header.format, header.width, header.height, size, size / part.count
        )

    listed = [(part, role) for part in parts for role in part.files]
    return gather(describe, listed, at=view.locations)
