"""What the writers of whole folders share: seeing what is there, and keeping each other out."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from sogstream.errors import DestinationError, ExistsError, NotFoundError, SourceError
from sogstream.io.location import Location
from sogstream.io.locks import LOCK
from sogstream.io.via import Entry
from sogstream.io.writing import create, write
from sogstream.limits import Limits

SCRATCH = "sogstream-unfinished"  # what is below it is no part of the finished result


def files_in(folder: Location) -> dict[str, Entry]:
    """The files at a destination, but for those that a system leaves in any folder."""
    try:
        files = folder.files()
        if not files and folder.path and folder.exists():
            raise ExistsError(f"{folder.name} is a file; expected a folder, or nothing")
    except SourceError as error:
        raise DestinationError(str(error)) from None
    return {
        path: entry
        for path, entry in files.items()
        if path != LOCK and not is_litter(path) and not path.startswith("lost+found/")
    }


def text_of(file: Location) -> bytes | None:
    """A small file at a destination, if it is there."""
    try:
        with suppress(NotFoundError):
            return bytes(file.read(Limits().index_bytes).data)
    except SourceError as error:
        raise DestinationError(str(error)) from None
    return None


def taken_over(folder: Location) -> DestinationError:
    return DestinationError(f"{folder.name} was taken over by another conversion")


@dataclass(frozen=True)
class Claim:
    """A marker file whose text names the run that may change a folder. Only disks have locks."""

    folder: Location
    marker: str
    text: bytes

    def take(self, *, from_another: bool) -> None:
        """Of two runs that both found no marker, one fails."""
        file = self.folder.child(self.marker)
        if from_another or self.folder.is_local:
            write(file, [self.text])
        elif not create(file, self.text):
            raise ExistsError(f"{self.folder.name} is being written by another conversion")

    @property
    def is_held(self) -> bool:
        return text_of(self.folder.child(self.marker)) == self.text

    def check(self) -> None:
        if not self.is_held:
            raise taken_over(self.folder)


def is_litter(path: str) -> bool:
    """Whether a file manager left this beside the user's files."""
    *folders, name = path.split("/")
    by_name = name.startswith("._") or name in (".DS_Store", "Thumbs.db", "desktop.ini")
    return by_name or "__MACOSX" in folders
