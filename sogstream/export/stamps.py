"""The note by which a batch knows a file for its own, and for finished."""

import re
from dataclasses import dataclass

from sogstream.io.location import Location

_STAMP = re.compile(rb"sogstream job ([0-9a-f]{32})(?: of (\d{1,18}) splats)?")
_NEAR = 2**16  # to one end of the file, where each format has it


@dataclass(frozen=True)
class Stamp:
    job: str  # a fingerprint of the source and the options
    count: int

    def __str__(self) -> str:
        return f"sogstream job {self.job} of {self.count} splats"


def stamp_in(data: bytes) -> Stamp | None:
    found = _STAMP.search(data)
    return Stamp(found[1].decode(), int(found[2] or 0)) if found else None


def stamp_of_tail(file: Location) -> Stamp | None:
    return stamp_in(bytes(file.tail(_NEAR).data))
