"""This machine's own files."""

import os

import numpy as np

from sogstream.io.connection import Connection
from sogstream.io.via import Data
from sogstream.redaction import without_misplaced_secrets


class Disk(Connection):
    is_local = True
    remote = lists_stamps = False

    def __init__(self) -> None:
        super().__init__("file:///", {})

    def url(self, path: str) -> str:
        return path

    def name(self, path: str) -> str:
        """A path that leads nowhere may be a URL that has lost its scheme."""
        is_plain = not ("@" in path or "?" in path) or os.path.lexists(path)
        return path if is_plain else without_misplaced_secrets(path)

    def address(self, path: str) -> str:
        return os.path.normcase(os.path.realpath(path)).replace(os.sep, "/")

    def read_range(self, path: str, start: int, stop: int) -> Data:
        """fsspec's file would make twice the system calls, and each waits for the GIL again."""
        buffer = np.empty(max(0, stop - start), np.uint8).data  # its huge pages fault far less
        with open(path, "rb", buffering=0) as file:
            filled = 0
            if start:
                file.seek(start)
            while filled < len(buffer) and (count := file.readinto(buffer[filled:])):
                filled += count
        return buffer[:filled]
