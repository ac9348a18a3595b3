"""A preview as a PNG, JPEG or WebP file."""

from typing import Any, BinaryIO

from PIL import Image, PngImagePlugin

from sogstream.formats.records import BatchRecord, record_of_tail
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.view import View
from sogstream.ops.drawing.preview import preview

_RUN_LENGTHS = 3  # zlib's strategy: a grainy picture gains little from a thorough search
_FIDELITY = 88  # what JPEG and WebP call quality


def write(scene: View, target: Location, request: Request, /, **options: Any) -> None:
    def fill(file: BinaryIO) -> None:
        picture = preview(scene, request.progress, **options)
        save(picture, file, request.format, request.record(scene))

    write_file(target, fill, overwrite=request.overwrite, origins=scene.origins)


def read_record(target: Location) -> BatchRecord | None:
    """A whole file ends with PNG's last chunk, or with the record's last word and any padding."""
    return record_of_tail(target, rb"(?s)(IEND.{4}|splats\0?)\Z")


def save(
    picture: Image.Image, file: BinaryIO, format: str, record: BatchRecord | None = None
) -> None:
    """A batch's record goes at the end of the file, where readers ignore it."""
    text = str(record or "").encode()
    if format == "png":
        chunks = PngImagePlugin.PngInfo()
        if text:
            chunks.add(b"soGs", text, after_idat=True)
        picture.save(file, "PNG", pnginfo=chunks, compress_level=1, compress_type=_RUN_LENGTHS)
    elif format == "webp":
        picture.save(file, "WEBP", quality=_FIDELITY, xmp=text)
    else:
        picture.save(file, "JPEG", quality=_FIDELITY)
        file.write(text)
