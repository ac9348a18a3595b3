"""The note that a batch leaves in each result, to recognise that result when it runs again."""

import re
from dataclasses import dataclass

from sogstream.errors import NotFoundError
from sogstream.fingerprints import fingerprint
from sogstream.io.location import Location
from sogstream.io.writing import aside, write

_RECORD = re.compile(rb"sogstream job ([0-9a-f]{32})(?: of (\d{1,18}) splats)?")
_TAIL_BYTES = 2**16  # a record is within this many bytes of its file's end


@dataclass(frozen=True)
class BatchRecord:
    fingerprint: str  # of the source and the options
    count: int
    by_batch: bool = True  # False for a store that no batch wrote, which has a record too

    def __str__(self) -> str:
        return f"sogstream job {self.fingerprint} of {self.count} splats"


CUT_SHORT = BatchRecord("", 0)  # the record of a batch's result that is not whole


def record_in(data: bytes) -> BatchRecord | None:
    found = _RECORD.search(data)
    return BatchRecord(found[1].decode(), int(found[2] or 0)) if found else None


def record_of_tail(file: Location, ending: bytes) -> BatchRecord | None:
    """Find the last record near a file's end, since a scene's own text comes before the batch's.

    `ending` is a pattern that the last 22 bytes of a whole file of this format match.
    """
    tail = bytes(file.tail(_TAIL_BYTES).data)
    record = record_in(tail[tail.rfind(b"sogstream job") :])
    return CUT_SHORT if record and not re.search(ending, tail[-22:]) else record


def write_beside(file: Location, record: BatchRecord) -> None:
    """For a format that has no room for a record. The file's mark ties the record to it."""
    write(aside(file, "record"), [f"{record} in {_mark(file)}".encode()])


def read_beside(file: Location) -> BatchRecord | None:
    mark = _mark(file)
    try:
        text = bytes(aside(file, "record").head(1024).data)
    except NotFoundError:
        return None
    return record_in(text) if text.endswith(mark.encode()) else None


def _mark(file: Location) -> str:
    tail = file.tail(_TAIL_BYTES)
    return fingerprint(tail.size, bytes(tail.data))
