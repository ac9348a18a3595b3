"""The images of a scene, and what each costs."""

from dataclasses import dataclass

from sogstream.formats.sog.parts import SogPart, fetch_header
from sogstream.io.background import gather
from sogstream.model.view import View


@dataclass(frozen=True)
class ImageInfo:
    """One of the images in which a SOG scene keeps its values, from `Scene.images`.

    Attributes:
        name: The image's path or URL.
        role: What the image holds: `means_low`, `quats`, `centroids` and so on.
        format: The kind of image, such as `WebP`.
        width: The width in pixels.
        height: The height in pixels.
        bytes: The size of the image's file.
        bytes_per_splat: That size, divided by the splats of the image's own part.

    Example:
        >>> image = scene.images()[0]
        >>> image.role, image.format
        ('means_low', 'WebP')
    """

    name: str
    role: str
    format: str
    width: int
    height: int
    bytes: int
    bytes_per_splat: float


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
