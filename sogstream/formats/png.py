"""A preview as a PNG file."""

from typing import BinaryIO

from PIL import Image, PngImagePlugin

from sogstream.formats.records import BatchRecord, record_of_tail
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.view import View
from sogstream.ops.drawing.preview import preview

_SIZE = 512
_RUN_LENGTHS = 3  # zlib's strategy: a grainy picture gains little from a thorough search


def write(scene: View, target: Location, request: Request, view: str = "front") -> None:
    def fill(file: BinaryIO) -> None:
        save(preview(scene, view, _SIZE, request.progress), file, request.record(scene))

    write_file(target, fill, overwrite=request.overwrite, origins=scene.origins)


def read_record(target: Location) -> BatchRecord | None:
    return record_of_tail(target, rb"(?s)IEND.{4}\Z")


def save(picture: Image.Image, file: BinaryIO, record: BatchRecord | None = None) -> None:
    text = PngImagePlugin.PngInfo()
    if record is not None:
        text.add(b"soGs", str(record).encode(), after_idat=True)  # a private chunk, at the end
    picture.save(file, "PNG", pnginfo=text, compress_level=1, compress_type=_RUN_LENGTHS)
