"""Image bytes to texels: raw 8-bit channels, with the size checked before anything is allocated."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sogstream.errors import FormatError, LimitError
from sogstream.limits import Limits
from sogstream.sog.documents import look_alike
from sogstream.sog.tables import COEFFICIENTS, ENTRIES_PER_ROW, Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

HEAD_BYTES = 256

_Data = bytes | bytearray | memoryview
_OTHER_FORMATS = ("PNG", "JPEG", "AVIF", "TIFF", "BMP", "GIF", "QOI")
_EIGHT_BIT_MODES = ("RGBA", "RGB", "LA", "L", "PA", "P")
_OTHER_DEPTHS = re.compile(r";1[56]|'L;[24]")  # in Pillow's names of raw modes


class Header(NamedTuple):
    format: str
    width: int
    height: int
    lossy: bool
    size: int | None = None  # of the file, if the header says


def most_texels(count: int) -> int:
    return 4 * count + 65536


def most_bytes(texels: int) -> int:
    """For an image of so many texels: room for no compression at all, and for metadata."""
    return 5 * texels + 16 * 2**20


def check_splat_image(header: Header, name: str, count: int) -> None:
    texels = header.width * header.height
    if not count <= texels <= most_texels(count):
        raise FormatError(
            f"{name} is {header.width} x {header.height}, {texels} texels: too "
            f"{'few' if texels < count else 'many'} for a count of {count} splats "
            f"(expected {count} to {most_texels(count)})"
        )


def check_centroid_image(header: Header, name: str, sh_bands: int, limits: Limits) -> None:
    width = ENTRIES_PER_ROW * COEFFICIENTS[sh_bands]
    if header.width != width:
        raise FormatError(
            f"{name}: the centroid image is {header.width} wide; "
            f"expected a width of {width}, which is 64 entries of {sh_bands} bands"
        )
    limits.check("palette", ENTRIES_PER_ROW * header.height, name, "palette entries")


def read_header(data: _Data, name: str) -> Header:
    """From the whole file, or from its start."""
    if _is_webp(data):
        return _webp_header(bytes(data[:65536]), name)
    return _pillow_header(_open_with_pillow(data, name))


def channels_of(role: str) -> int:
    """How many of `r g b a` are decoded. Labels keep all four, to be read as one word."""
    return 3 if role in ("means_low", "means_high", "scales", "centroids") else 4


def decode(data: _Data, name: str, channels: int, check: Callable[[Header], None]) -> Array:
    """The texels, (n, channels), in the order of the splats. `check` sees the header first."""
    header = read_header(data, name)
    check(header)
    try:
        if header.format == "WebP":
            from imagecodecs import webp_decode

            pixels = webp_decode(data, hasalpha=channels == 4)  # type: ignore[arg-type, unused-ignore]
        else:
            # Finds a cut PNG even where a program has set Pillow's LOAD_TRUNCATED_IMAGES.
            _open_with_pillow(data, name).verify()
            image = _open_with_pillow(data, name).convert("RGBA")
            pixels = np.asarray(image if channels == 4 else image.convert("RGB"))
        return pixels.reshape(header.width * header.height, channels)
    except MemoryError:
        raise LimitError(
            f"{name}: out of memory for an image of {header.width} x {header.height}"
        ) from None
    except Exception as error:  # each decoder has its own kinds
        raise FormatError(f"{name}: the image is damaged or truncated ({error})") from None


def has_short_header(head: _Data) -> bool:
    """Whether these first bytes reach the pixels of a WebP or a PNG, past any metadata."""
    return any(chunk in bytes(head) for chunk in (b"VP8L", b"VP8 ", b"ALPH", b"IDAT"))


def has_header(head: _Data) -> bool:
    with suppress(FormatError):
        return read_header(head, "").width > 0
    return False


def _is_webp(data: _Data) -> bool:
    return bytes(data[:4]) == b"RIFF" and bytes(data[8:12]) == b"WEBP"


def _webp_header(head: bytes, name: str) -> Header:
    def number(start: int, stop: int) -> int:
        return int.from_bytes(head[start:stop], "little")

    kind, size = head[12:16] if len(head) >= 26 else None, number(4, 8) + 8
    if kind == b"VP8L":
        bits = number(21, 25)
        return Header("WebP", (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, False, size)
    if kind == b"VP8 ":
        return Header("WebP", number(26, 28) & 0x3FFF, number(28, 30) & 0x3FFF, True, size)
    if kind != b"VP8X":
        raise FormatError(f"{name}: the WebP header is damaged or truncated")
    if head[20] & 0x02:
        raise FormatError(f"{name} is an animated WebP; expected a still image")
    offset = 30
    while head[offset : offset + 4] not in (b"VP8L", b"VP8 ", b"ALPH", b""):
        offset += 8 + (number(offset + 4, offset + 8) + 1 & ~1)
    lossy = head[offset : offset + 4] in (b"VP8 ", b"ALPH")
    return Header("WebP", number(24, 27) + 1, number(27, 30) + 1, lossy, size)


def _open_with_pillow(data: _Data, name: str) -> ImageFile:
    from PIL import Image

    # `Image.open` would apply its pixel limit, which only a global can lift. Ours replaces it.
    Image.init()
    head = bytes(data[:64])
    for factory, accepts in (Image.OPEN[kind] for kind in _OTHER_FORMATS if kind in Image.OPEN):
        if accepts is not None and len(head) >= 16 and accepts(head[:16]) is True:
            try:
                image = factory(io.BytesIO(data), "")
            except Exception as error:
                raise FormatError(f"{name}: the image is damaged or truncated ({error})") from None
            if image.mode not in _EIGHT_BIT_MODES or _OTHER_DEPTHS.search(str(image.tile)):
                raise FormatError(f"{name} is not RGB or RGBA of 8 bits a channel; expected 8-bit")
            return image
    raise FormatError(f"{name}: expected a WebP or PNG image, but it is {look_alike(head)}")


def _pillow_header(image: ImageFile) -> Header:
    return Header(str(image.format), *image.size, lossy=image.format in ("JPEG", "AVIF"))
