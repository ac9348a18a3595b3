"""A caller's open file, such as an upload or a response, as a source or a destination."""

from __future__ import annotations

import io
import os
from functools import partial
from typing import Any, NoReturn

from sogstream.errors import OptionError, SourceError
from sogstream.io.filesystem import Adapter, BytesFile
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.redaction import describe, without_secrets

_STEP = 2**20
_WIDEST_SPLAT = 1024  # bytes; a PLY row of doubles with four bands takes 712


def is_file_object(value: object) -> bool:
    return not isinstance(value, Location) and (hasattr(value, "read") or hasattr(value, "write"))


def name_of(file: Any) -> str:
    """The last part of the file's own name, which may tell its format; empty if it has none."""
    if isinstance(file, io.TextIOBase):
        raise OptionError("the file is open as text; open it as binary, with 'rb' or 'wb'")
    name = getattr(file, "name", None)
    return os.path.basename(without_secrets(name)) if isinstance(name, str) else ""


def read_whole(file: Any, limits: Limits) -> Location:
    """Read from where the file stands to its end, which a stranger's upload may never reach."""
    name, whole = name_of(file), io.BytesIO()
    try:
        while data := file.read(_STEP):
            whole.write(data)
            limits.check("upload_bytes", size := whole.tell(), "<bytes>", "or more bytes")
            least = (size - limits.meta_bytes) // _WIDEST_SPLAT
            limits.check("splats", least, "<bytes>", "or more splats, by its size")
    except (OSError, ValueError) as error:
        raise SourceError(f"the file cannot be read: {describe(error, {})}") from None
    return Location(BytesFile(whole.getvalue()), name)


class OpenFile(Adapter):
    """Takes one finished file, so that a failed conversion writes nothing to the caller's."""

    remote, in_process = False, True

    def __init__(self, file: Any) -> None:
        self._file = file

    def name(self, path: str) -> str:
        return "<file>"

    def read_whole(self, path: str, limit: int) -> NoReturn:
        raise FileNotFoundError

    def read_part(self, path: str, start: int, stop: int | None) -> NoReturn:
        raise FileNotFoundError

    def put_file(self, local: str, path: str, **_: object) -> None:
        with open(local, "rb") as finished:
            for data in iter(partial(finished.read, _STEP), b""):
                while data:  # an unbuffered file may take less, and a response may give no count
                    taken = self._file.write(data)
                    if taken is None and isinstance(self._file, io.RawIOBase):
                        raise BlockingIOError("it does not block, and is full")
                    data = b"" if taken is None else data[taken:]
