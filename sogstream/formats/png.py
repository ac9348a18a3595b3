"""A preview as a PNG file."""

from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from sogstream.formats.records import BatchRecord
from sogstream.io.location import Location
from sogstream.io.origins import Origin
from sogstream.io.publishing import write_file

_RUN_LENGTHS = 3  # zlib's strategy: a grainy picture gains little from a thorough search


def write_png(
    picture: Image.Image,
    file: Location,
    *,
    overwrite: bool,
    record: BatchRecord | None = None,
    origins: Iterable[Origin] = (),
) -> None:
    write_file(file, partial(_save, picture, record), overwrite=overwrite, origins=origins)


def _save(picture: Image.Image, record: BatchRecord | None, file: BinaryIO) -> None:
    text = PngImagePlugin.PngInfo()
    if record is not None:
        text.add(b"soGs", str(record).encode(), after_idat=True)  # a private chunk, at the end
    picture.save(file, "PNG", pnginfo=text, compress_level=1, compress_type=_RUN_LENGTHS)
