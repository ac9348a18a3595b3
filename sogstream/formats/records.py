"""The note by which a batch knows a file for its own, and for finished."""

import re
from dataclasses import dataclass

from sogstream.io.location import Location

_RECORD = re.compile(rb"sogstream job ([0-9a-f]{32})(?: of (\d{1,18}) splats)?")
_NEAR = 2**16  # to the end of the file
_ENDINGS = {"parquet": rb"PAR1\Z", "png": rb"(?s)IEND.{4}\Z", "sog": rb"\APK\x05\x06"}


@dataclass(frozen=True)
class BatchRecord:
    job: str  # a fingerprint of the source and the options
    count: int

    def __str__(self) -> str:
        return f"sogstream job {self.job} of {self.count} splats"


CUT_SHORT = BatchRecord("", 0)  # a batch's file, but of no job


def record_in(data: bytes) -> BatchRecord | None:
    found = _RECORD.search(data)
    return BatchRecord(found[1].decode(), int(found[2] or 0)) if found else None


def record_of_tail(file: Location, format: str) -> BatchRecord | None:
    """The last one, since a scene's own text comes before it."""
    tail = bytes(file.tail(_NEAR).data)
    record = record_in(tail[tail.rfind(b"sogstream job") :])
    return CUT_SHORT if record and not re.search(_ENDINGS[format], tail[-22:]) else record
