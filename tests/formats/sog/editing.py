"""Small edits that turn a clean scene into an odd or a broken one."""

import io
import struct
import zlib

from PIL import Image

from tests.support.synthetic import make_scene

COUNT = 200
REMOVE = object()


def small_scene(version=3):
    blind = [[("label", "u8"), ("weight", "unorm8", (0, 2))]] if version == 3 else []
    return make_scene(COUNT, version=version, bands=1, palette=128, blind=blind)


def put(document, path, value):
    """Set or `REMOVE` the value at a path: a list of keys, or text such as `means.mins.0`."""
    if isinstance(path, str):
        path = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in path[:-1]:
        document = document[key]
    if value is REMOVE:
        del document[path[-1]]
    else:
        document[path[-1]] = value


def saved(pixels, kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def png(width, height, *, depth=8, rows=b""):
    """An RGBA PNG whose header may claim anything."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, 6, 0, 0, 0)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def claiming(webp, width, height):
    """A lossless WebP with another size in its header."""
    bits = int.from_bytes(webp[21:25], "little") & ~0xFFFFFFF | (width - 1) | (height - 1) << 14
    return webp[:21] + bits.to_bytes(4, "little") + webp[25:]


def patched_directory(bundle, name, offset, data):
    """A ZIP with bytes changed in one member's entry of the directory."""
    start = bundle.rindex(name.encode()) - 46 + offset
    return bundle[:start] + data + bundle[start + len(data) :]
