"""The folder of a SOG scene: which files an overwrite may replace, and whether any is lost."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from sogstream.errors import FormatError
from sogstream.formats.containers import is_scene
from sogstream.formats.documents import parse_json
from sogstream.formats.sog.writing import meta
from sogstream.io.background import gather
from sogstream.io.location import Location
from sogstream.io.origins import Origin
from sogstream.io.publishing import Drafts, nonempty_files_in, text_of, write_folder

INDEX = "lod-meta.json"
SKY = "env"
_NAMES = [meta.NAME, *(name for names in meta.FILES.values() for name in names)]
_OF_PART = "|".join([*map(re.escape, _NAMES), r"blind_\d+\.webp"])
_OF_STREAMED = rf"{re.escape(INDEX)}|((\d+_\d+|{SKY})/)?({_OF_PART})"


def replacing(
    folder: Location, root: str, *, overwrite: bool, origins: Iterable[Origin]
) -> AbstractContextManager[tuple[Drafts, list[str]]]:
    """Write drafts, and list their paths. An earlier scene stays until all are written."""
    return write_folder(folder, root, _scene_files, overwrite=overwrite, origins=origins)


def is_whole(index: Location) -> bool:
    """Whether a streamed scene that sogstream wrote still has all its files, and none is empty."""
    folder = index.parent
    files = nonempty_files_in(folder)

    def has_images(path: str) -> bool:
        document = _document(folder.child(path))
        sections = [*(document.get(name, {}) for name in meta.FILES), *document.get("blind", ())]
        names = (name for section in sections for name in section.get("files", ()))
        return all(posixpath.join(posixpath.dirname(path), name) in files for name in names)

    with suppress(FormatError, KeyError):
        listed = _document(index)
        parts = [*listed["filenames"], *filter(None, [listed.get("environment")])]
        return files.issuperset(parts) and all(gather(has_images, parts, at=folder))
    return False


def _document(file: Location) -> dict[str, Any]:
    return parse_json(text_of(file) or b"", file.name)


def _scene_files(folder: Location, files: Collection[str]) -> list[str]:
    """The files that belong to the folder's scene, or none if the folder holds no scene."""
    for root, pattern in (INDEX, _OF_STREAMED), (meta.NAME, _OF_PART):
        if root in files and _is_scene(folder.child(root)):
            return [path for path in files if re.fullmatch(pattern, path)]
    return []


def _is_scene(file: Location) -> bool:
    text = (text_of(file) or b"").strip(b"\0")
    with suppress(FormatError):
        # A power cut can leave a scene's JSON empty, or zeroed.
        return not text or is_scene(parse_json(text, file.name))
    return False
