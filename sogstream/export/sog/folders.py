"""A scene's folder, which appears whole or not at all: its JSON comes last."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sogstream.errors import DestinationError, ExistsError, FormatError, SogError, SourceError
from sogstream.io.background import gather
from sogstream.io.location import Location, holds
from sogstream.io.writing import LOCK, locked, move, prune, remove, remove_if_empty, write
from sogstream.io.zip_directory import is_litter
from sogstream.limits import Limits
from sogstream.sog.containers import is_scene
from sogstream.sog.documents import parse_json
from sogstream.sog.writing import meta
from sogstream.text import brief

INDEX = "lod-meta.json"
SKY = "env"
_SCRATCH = "sogstream-unfinished"  # `find` passes over it
_MARKER = f"{_SCRATCH}/sog-run"  # names the run that is writing
_NAMES = [meta.NAME, *(name for names in meta.FILES.values() for name in names)]
_OF_PART = "|".join([*map(re.escape, _NAMES), r"blind_\d+\.webp"])
_OF_STREAMED = rf"{re.escape(INDEX)}|((\d+_\d+|{SKY})/)?({_OF_PART})"


def check_may_write_folder(folder: Location, *, overwrite: bool, origins: Sequence[str]) -> None:
    """Refuse to replace what must stay: a scene unless asked, and anything else always."""
    files = _scene_files(folder)
    address = folder.address
    for home, name in map(posixpath.split, origins if files else ()):
        may_be_a_part = name != meta.NAME and holds(home, address)
        if may_be_a_part or holds(address, home):
            raise ExistsError(f"{folder.name} holds the source's files; write elsewhere")
    if not overwrite and {INDEX, meta.NAME} & set(files):
        raise ExistsError(f"{folder.name} holds a scene; pass overwrite to replace it")


@dataclass(frozen=True)
class Drafts:
    """Where a run's files wait until all are made. Any worker can write here."""

    folder: Location

    def write(self, files: Mapping[str, bytes]) -> None:
        def write_one(path: str) -> None:
            write(self.folder.child(path), [files[path]])

        gather(write_one, list(files), remote=self.folder.remote)


@contextmanager
def replacing(
    folder: Location, last: str, *, overwrite: bool, origins: Sequence[str]
) -> Iterator[tuple[Drafts, list[str]]]:
    """Write drafts, and list their paths. An earlier scene stays until all are written."""
    run = os.urandom(8).hex()
    drafts, marker = folder.child(f"{_SCRATCH}/sog-{run}"), folder.child(_MARKER)
    is_new, paths, moving = not os.path.isdir(folder.path), list[str](), False

    def is_claimed() -> bool:
        return marker.exists() and bytes(marker.head(64).data) == run.encode()

    with locked(folder):
        check_may_write_folder(folder, overwrite=overwrite, origins=origins)
        left = [path for path in _scene_files(folder) if path == _MARKER]
        write(marker, [run.encode()])
        try:
            yield Drafts(drafts), paths
            if not is_claimed():  # only a local disk has a lock
                raise DestinationError(f"{folder.name} was taken over by another conversion")
            check_may_write_folder(folder, overwrite=overwrite, origins=origins)
            moving = True
            _move_in(drafts, folder, paths, last)
        except BaseException:
            with suppress(SogError):
                remove(folder, [f"{_SCRATCH}/sog-{run}/{path}" for path in drafts.files()])
                # If images are left without their JSON, the marker tells the next run whose.
                if is_claimed() and not (moving or left):
                    remove(folder, [_MARKER])
                    if is_new:
                        remove_if_empty(folder)
            raise
        scratch = [f"{_SCRATCH}/{path}" for path in folder.child(_SCRATCH).files()]
        remove(folder, [path for path in scratch if path != _MARKER])
        prune(folder, [f"{_SCRATCH}/sog-{run}/{path}" for path in paths])
        remove(folder, [_MARKER])


def _move_in(drafts: Location, folder: Location, paths: list[str], last: str) -> None:
    """No JSON is ever beside another scene's images: the old ones go first, the new ones last."""
    old = [path for path in _scene_files(folder) if not path.startswith(f"{_SCRATCH}/")]
    roots = [path for path in old if path in (INDEX, meta.NAME)]
    remove(folder, roots)
    remove(folder, [path for path in old if path not in roots])
    images = [path for path in paths if not path.endswith(".json")]
    parts = [path for path in paths if path.endswith(".json") and path != last]
    for step in images, parts, [last]:
        gather(lambda one: move(drafts.child(one), folder.child(one)), step, remote=folder.remote)


def _scene_files(folder: Location) -> list[str]:
    """The files of the scene that is there, finished or not. Any others are refused."""
    try:
        listed = folder.files()
        if not listed and folder.path and folder.exists():
            raise ExistsError(f"{folder.name} is a file; expected a folder, or nothing")
        roots = [name for name in (INDEX, meta.NAME) if name in listed and _is_scene(folder, name)]
    except SourceError as error:
        raise DestinationError(str(error)) from None
    pattern = _OF_STREAMED if _MARKER in listed or INDEX in roots else _OF_PART if roots else ""
    files = [
        path
        for path in listed
        if path != LOCK and not is_litter(path) and not path.startswith("lost+found/")
    ]
    others = (path for path in files if not path.startswith(f"{_SCRATCH}/"))
    if foreign := sorted(path for path in others if not re.fullmatch(pattern, path)):
        raise ExistsError(
            f"{folder.name} holds other files than a scene's, {brief(foreign[:3])}, and sogstream "
            "never removes those; move them, or write elsewhere"
        )
    return files


def _is_scene(folder: Location, name: str) -> bool:
    with suppress(FormatError):
        return is_scene(parse_json(bytes(folder.child(name).read(Limits().index_bytes).data), name))
    return False
