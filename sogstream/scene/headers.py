"""Looking at an image without decoding it."""

from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.sog import images

_LARGEST_INSPECTED = images.most_bytes(Limits().splats)


def fetch_header(file: Location) -> tuple[images.Header, int]:
    """An image's header and its size in bytes, from as little of it as will do."""
    head, size, *_ = file.head(images.HEAD_BYTES)
    if not images.has_short_header(head) and len(head) < size:
        head = file.read_range(0, 2**16)
        if len(head) < size and not images.has_header(head):  # a TIFF's may come last
            head = file.read(_LARGEST_INSPECTED).data
    return images.read_header(head, file.name), size
