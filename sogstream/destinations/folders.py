"""A folder of keys to write to. It is an address, so it can be sent to a cluster's workers."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from sogstream.sog.tables import Array

if TYPE_CHECKING:
    import os

    from zarr.abc.store import Store

Destination: TypeAlias = "str | os.PathLike[str]"
StoreDestination: TypeAlias = "Destination | Store"
Chunk: TypeAlias = bytes | bytearray | Array

SCRATCH = "sogstream-unfinished"  # keys below it are no part of the finished result
MARKER = f"{SCRATCH}/job.json"


def holds_any(address: str, origins: Sequence[str]) -> bool:
    """Whether replacing what is at an address would take one of these sources with it."""
    return any(f"{origin}/".startswith(f"{address}/") for origin in origins)


def joined(parts: Iterable[Chunk]) -> bytes:
    """Unlike `bytes.join`, it copies each part before it asks for the next."""
    whole = io.BytesIO()
    whole.writelines(parts)  # type: ignore[arg-type, unused-ignore]
    return whole.getvalue()


def folders_of(keys: Sequence[str]) -> list[str]:
    """Every folder that holds one of these keys, inner ones first."""
    folders = {key[:end] for key in keys for end, char in enumerate(key) if char == "/"}
    return sorted(folders, reverse=True)


class Folder(ABC):
    name: str  # for messages: holds no secret
    address: str  # as a source at the same place has it
    remote: bool = False
    in_process: bool = False  # a copy in another process would not write to the same place

    @abstractmethod
    def keys(self) -> list[str]:
        """Every file below the folder."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def write(self, key: str, parts: Iterable[Chunk]) -> None:
        """Afterwards the key holds these bytes, or is as it was.

        Each part is good only until the next is asked for.
        """

    @abstractmethod
    def remove(self, keys: Sequence[str]) -> None: ...

    def discard(self, keys: Sequence[str]) -> None:
        """Remove what a conversion left: the marker last, and a folder that is then empty."""
        self.remove([key for key in keys if key != MARKER])
        self.remove([key for key in keys if key == MARKER])

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other writers out, where the folder allows it."""
        yield

    @contextmanager
    def replacement(self) -> Iterator[Folder]:
        """Where to write what will replace this folder; itself, if it cannot be swapped."""
        yield self
