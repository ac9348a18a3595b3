"""Writing the files of one folder. Uploads go on while their task encodes the next file."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from sogstream.io.background import in_background
from sogstream.io.location import Location
from sogstream.io.writing import joined, write
from sogstream.sog.tables import Array
from sogstream.store.arrays import ArraySpec

_UPLOADS = 8  # at once


class Files:
    def __init__(self, folder: Location, drafts: Location, name: str) -> None:
        """Errors give `name`: that of the store, of which this may be the staging folder."""
        self.folder, self._drafts, self._name = folder, drafts, name
        self._uploads: deque[Future[None]] = deque()

    def anew(self) -> Files:
        """The same, with no uploads under way."""
        return Files(self.folder, self._drafts, self._name)

    def write(self, key: str, pieces: Iterable[object]) -> None:
        draft = self._drafts.child(os.urandom(8).hex())
        save = partial(write, self.folder.child(key), draft=draft, name=self._name)
        if not self.folder.remote:
            return save(pieces)
        self._uploads.append(in_background(save, [joined(pieces)]))
        self.finish(but=_UPLOADS)

    def write_rows(self, array: ArraySpec, index: int, slices: Iterable[Array]) -> list[int]:
        """One file of an array. It gives the checksums of its chunks."""
        checksums: list[int] = []
        self.write(array.key(index), array.encode(slices, checksums))
        return checksums

    def finish(self, but: int = 0) -> None:
        """Wait for the uploads, and raise the first failure."""
        while len(self._uploads) > but:
            with suppress(IndexError):  # another thread took it
                self._uploads.popleft().result()

    def settle(self) -> None:
        """After a failure, so that no upload lands once the folder has been cleared."""
        wait(self._uploads)
