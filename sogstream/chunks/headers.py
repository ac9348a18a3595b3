"""Looking at an image without decoding it."""

from sogstream.limits import Limits
from sogstream.sog import images
from sogstream.sources.files import File

_LARGEST_INSPECTED = images.most_bytes(Limits().splats)


def fetch_header(file: File) -> tuple[images.Header, int]:
    """An image's header and its size in bytes, from as little of it as will do."""
    head, version = file.head(images.HEAD_BYTES)
    size = version.size or 0
    if not images.has_short_header(head) and len(head) < size:
        head = file.head(2**16).data
        if len(head) < size and not images.has_header(head):  # a TIFF's may come last
            head = file.read(_LARGEST_INSPECTED).data
    return images.read_header(head, file.name), size
