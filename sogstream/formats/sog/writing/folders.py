"""A scene's folder, which appears whole or not at all: its JSON comes last."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sogstream.errors import DestinationError, ExistsError, FormatError, SogError
from sogstream.formats.containers import is_scene
from sogstream.formats.documents import parse_json
from sogstream.formats.sog.writing import meta
from sogstream.io.background import gather
from sogstream.io.location import Location, is_same_or_parent
from sogstream.io.publishing import SCRATCH, Claim, files_in, locked, taken_over, text_of
from sogstream.io.writing import copy_permissions, move, prune, remove, remove_if_empty, write
from sogstream.text import brief

INDEX = "lod-meta.json"
SKY = "env"
_MARKER = f"{SCRATCH}/sog-run"  # names the run that is moving its files in
_NAMES = [meta.NAME, *(name for names in meta.FILES.values() for name in names)]
_OF_PART = "|".join([*map(re.escape, _NAMES), r"blind_\d+\.webp"])
_OF_STREAMED = rf"{re.escape(INDEX)}|((\d+_\d+|{SKY})/)?({_OF_PART})"


def check_may_write_folder(folder: Location, *, overwrite: bool, origins: Sequence[str]) -> None:
    """Refuse to replace what must stay: a scene unless asked, and anything else always."""
    files = _scene_files(folder)
    address = folder.address
    for home, name in map(posixpath.split, origins if _outside_scratch(files) else ()):
        may_be_a_part = name != meta.NAME and is_same_or_parent(home, address)
        if may_be_a_part or is_same_or_parent(address, home):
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

        gather(write_one, list(files), at=self.folder)


@contextmanager
def replacing(
    folder: Location, last: str, *, overwrite: bool, origins: Sequence[str]
) -> Iterator[tuple[Drafts, list[str]]]:
    """Write drafts, and list their paths. An earlier scene stays until all are written."""
    run = os.urandom(8).hex()
    own, claim = f"{SCRATCH}/sog-{run}", Claim(folder, _MARKER, run.encode())
    drafts, paths, is_new = folder.child(own), list[str](), not os.path.isdir(folder.path)
    with locked(folder):
        check_may_write_folder(folder, overwrite=overwrite, origins=origins)
        was_cut_short = folder.child(_MARKER).exists()
        if was_cut_short and not (overwrite or folder.is_local):
            raise ExistsError(
                f"{folder.name} is being written by another conversion, or one was cut short; "
                "let it finish, or pass overwrite"
            )
        try:
            yield Drafts(drafts), paths
            claim.take(from_another=was_cut_short)
            check_may_write_folder(folder, overwrite=overwrite, origins=origins)
            if not set(paths) <= set(drafts.files()):  # a run that finished first removes them
                raise taken_over(folder)
        except BaseException:
            with suppress(SogError):
                remove(folder, [f"{own}/{path}" for path in drafts.files()])
                # If images are left without their JSON, the marker tells the next run whose.
                remove(folder, [_MARKER] if claim.is_held and not was_cut_short else [])
                if is_new:
                    remove_if_empty(folder)
            raise
        try:
            _move_in(drafts, claim, paths, last)
        except DestinationError as error:
            raise DestinationError(
                f"{error}; the rest of the new scene is in {drafts.name}, "
                "and the same call with overwrite finishes it"
            ) from None
        scratch = [f"{SCRATCH}/{path}" for path in folder.child(SCRATCH).files()]
        remove(folder, [path for path in scratch if path != _MARKER])
        prune(folder, [f"{own}/{path}" for path in paths])
        remove(folder, [_MARKER])


def _move_in(drafts: Location, claim: Claim, paths: list[str], last: str) -> None:
    """No JSON is ever beside another scene's images: the old ones go first, the new ones last."""
    folder = claim.folder
    old = _outside_scratch(_scene_files(folder))
    if folder.is_local:
        for path in set(old) & set(paths):
            copy_permissions(folder.child(path).path, drafts.child(path).path)
    roots = [path for path in old if path in (INDEX, meta.NAME)]
    remove(folder, roots)
    remove(folder, [path for path in old if path not in roots])
    images = [path for path in paths if not path.endswith(".json")]
    parts = [path for path in paths if path.endswith(".json") and path != last]
    try:
        for step in images, parts, [last]:
            claim.check()
            gather(lambda one: move(drafts.child(one), folder.child(one)), step, at=folder)
    finally:
        if not claim.is_held:  # its images may now be beside the other run's JSON
            remove(folder, [INDEX, meta.NAME])
    claim.check()


def _outside_scratch(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not path.startswith(f"{SCRATCH}/")]


def _scene_files(folder: Location) -> list[str]:
    """The files of the scene that is there, finished or not. Any others are refused."""
    files = list(files_in(folder))
    roots = [name for name in (INDEX, meta.NAME) if name in files and _is_scene(folder, name)]
    pattern = _OF_STREAMED if _MARKER in files or INDEX in roots else _OF_PART if roots else ""
    if foreign := sorted(one for one in _outside_scratch(files) if not re.fullmatch(pattern, one)):
        raise ExistsError(
            f"{folder.name} holds other files than a scene's, {brief(foreign[:3])}, and sogstream "
            "never removes those; move them, or write elsewhere"
        )
    return files


def _is_scene(folder: Location, name: str) -> bool:
    """A power cut can leave a scene's JSON empty, or zeroed."""
    text = (text_of(folder.child(name)) or b"").strip(b"\0")
    with suppress(FormatError):
        return not text or is_scene(parse_json(text, name))
    return False
