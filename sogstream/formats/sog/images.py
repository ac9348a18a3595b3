"""Image bytes to texels: raw 8-bit channels, with the size checked before anything is allocated."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sogstream.errors import FormatError, LimitError
from sogstream.formats.documents import look_alike
from sogstream.formats.sog.tables import ENTRIES_PER_ROW, Tables
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.fields import COEFFICIENTS
from sogstream.spelling import Message, option

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile


HEAD_BYTES = 256
_ZEROS = 4096  # this many zeros at the end mark an unfinished download

_Data = bytes | bytearray | memoryview
_OTHER_FORMATS = ("PNG", "JPEG", "AVIF", "TIFF", "BMP", "GIF", "QOI")
_EIGHT_BIT_MODES = ("RGBA", "RGB", "LA", "L", "PA", "P")
_OTHER_DEPTHS = re.compile(r";1[56]|'L;[24]")  # in Pillow's names of raw modes
# In these images an error of one in a byte gives an arbitrary value.
_NEVER_LOSSY = {"means_high": "the centres' high bytes", "labels": "the labels of the harmonics"}


class Header(NamedTuple):
    format: str
    width: int
    height: int
    lossy: bool
    size: int | None = None  # of the file, if the header says
    colours: int = 0  # how many an image with a palette uses; known only after decoding


def most_texels(count: int) -> int:
    return 5 * count + 65536  # gsbox pads its labels to four times their count


def most_bytes(texels: int) -> int:
    """The largest file for so many texels: uncompressed, and with room for metadata."""
    return 5 * texels + 16 * 2**20


def check_splat_image(header: Header, name: str, role: str, count: int, limits: Limits) -> None:
    # A lossless image of many centres would hardly happen to fill its palette.
    is_reduced = role == "means_high" and header.colours >= 255 and count > 1024
    if (header.lossy or is_reduced) and role in _NEVER_LOSSY and not limits.lossy:
        raise FormatError(
            f"{name} {'is' if header.lossy else 'seems to be'} a lossy {header.format}, but it "
            f"holds {_NEVER_LOSSY[role]}, which loss scrambles; "
            "the usual cause is an image optimiser. Get the original image, or read "
            "it anyway with "
            + Message("limits=Limits(lossy=True)", for_the_shell="""--limits '{"lossy": true}'""")
        )
    texels = header.width * header.height
    if not count <= texels <= most_texels(count):
        raise FormatError(
            f"{name} is {header.width} x {header.height}, {texels} texels: too "
            f"{'few' if texels < count else 'many'} for a count of {count} splats "
            f"(expected {count} to {most_texels(count)})"
        )


def check_centroid_image(header: Header, name: str, tables: Tables, limits: Limits) -> None:
    """Entries run along the rows, so any width will do if the stated palette fits in the image."""
    width = ENTRIES_PER_ROW * COEFFICIENTS[tables.sh_bands]
    entries = _entries(header, tables)
    if header.width != width and not 0 < tables.palette_count <= entries:
        raise FormatError(
            f"{name}: the centroid image is {header.width} wide; expected 64 entries a row (a "
            f"width of {width} for {tables.sh_bands} bands), or shN.bands and a shN.count that "
            "the image holds. To leave the harmonics out, use "
            + option("sh_bands", 0, call="select(sh_bands=0)")
        )
    limits.check("palette", entries, name, "palette entries")


def oddities(header: Header, name: str, role: str, tables: Tables) -> Iterator[str]:
    """Yield the notes of `validate` on an image whose header has passed its check."""
    if header.lossy:
        yield f"{name} is a lossy {header.format}; its values are not exact"
    if role == "centroids" and (lost := tables.palette_count - _entries(header, tables)) > 0:
        yield f"{name}: {lost} palette entries past the image's end, read as codebook[0]"


def _entries(header: Header, tables: Tables) -> int:
    return header.width * header.height // COEFFICIENTS[tables.sh_bands]


def check_finished(header: Header, tail: Callable[[int], _Data], name: str) -> None:
    """Refuse an unfinished download that no CRC covers. `tail(n)` gives the last `n` bytes.

    Downloaders set a file's size first, and libwebp decodes the zeros without complaint.
    """
    # A sound image rarely ends in 16 zeros, so `validate` seldom has to fetch more.
    if header.format == "WebP" and all(bytes(tail(n)) == bytes(n) for n in (16, _ZEROS)):
        raise FormatError(
            f"{name} ends in {_ZEROS:,} or more zeros, as an unfinished download does; "
            "download it again"
        )


def read_header(data: _Data, name: str) -> Header:
    """Parse the header from the whole file, or from its start."""
    if _is_webp(data):
        return _webp_header(memoryview(data), name)
    return _pillow_header(_open_with_pillow(data, name))


def channels_of(role: str) -> int:
    """How many of `r g b a` are decoded. Labels keep all four, to be read as one word."""
    return 3 if role in ("means_low", "means_high", "scales", "centroids") else 4


def decode(
    data: _Data, name: str, channels: int, check: Callable[[Header], None], *, has_crc: bool
) -> Array:
    """The texels, (n, channels), in the order of the splats. `check` sees the header first."""
    header = read_header(data, name)
    check(header)
    if not has_crc:
        check_finished(header, lambda n: data[-n:], name)
    colours: Any = None
    try:
        if header.format == "WebP":
            from imagecodecs import webp_decode

            pixels = webp_decode(data, hasalpha=channels == 4)  # type: ignore[arg-type, unused-ignore]
        else:
            # Finds a cut PNG even where a program has set Pillow's LOAD_TRUNCATED_IMAGES.
            _open_with_pillow(data, name).verify()
            image = _open_with_pillow(data, name)
            colours = image.getcolors() if image.mode == "P" else None
            rgba = image.convert("RGBA")
            pixels = np.asarray(rgba if channels == 4 else rgba.convert("RGB"))
        texels = pixels.reshape(header.width * header.height, channels)
    except MemoryError:
        raise LimitError(
            f"{name}: out of memory for an image of {header.width} x {header.height}"
        ) from None
    except Exception as error:  # each library raises different kinds
        raise FormatError(f"{name}: the image is damaged or truncated ({error})") from None
    if colours:
        check(header._replace(colours=len(colours)))
    return texels


def has_short_header(head: _Data) -> bool:
    """Whether these first bytes reach the pixels of a WebP or a PNG, past any metadata."""
    return any(chunk in bytes(head) for chunk in (b"VP8L", b"VP8 ", b"ALPH", b"IDAT"))


def has_header(head: _Data) -> bool:
    if _is_webp(head):  # only the chunk of pixels tells whether they are lossy
        return has_short_header(head)
    with suppress(FormatError):
        return read_header(head, "").width > 0
    return False


def _is_webp(data: _Data) -> bool:
    return bytes(data[:4]) == b"RIFF" and bytes(data[8:12]) == b"WEBP"


def _webp_header(head: memoryview, name: str) -> Header:
    def number(start: int, stop: int) -> int:
        return int.from_bytes(head[start:stop], "little")

    def tag(start: int) -> bytes:
        return bytes(head[start : start + 4])

    kind = tag(12) if len(head) >= 26 else None
    size = number(4, 8) + 8  # RIFF's length leaves out the first eight bytes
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
    while tag(offset) not in (b"VP8L", b"VP8 ", b"ALPH", b""):
        length = number(offset + 4, offset + 8)
        offset += 8 + length + length % 2  # a chunk is padded to an even length
    lossy = tag(offset) in (b"VP8 ", b"ALPH")
    return Header("WebP", number(24, 27) + 1, number(27, 30) + 1, lossy, size)


def _open_with_pillow(data: _Data, name: str) -> ImageFile:
    from PIL import Image

    # `Image.open` has a pixel limit that only a global can lift. Here `Limits` applies instead.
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
    lossy = image.format in ("JPEG", "AVIF") or "jpeg" in str(image.info.get("compression"))
    return Header(str(image.format), *image.size, lossy=lossy)
