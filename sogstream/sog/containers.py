"""Telling which files are a scene's, before any of them is parsed as one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sogstream.errors import FormatError
from sogstream.sog.paths import image_path
from sogstream.sog.streamed import is_index

LCC2_SUFFIX = ".lcc2"
JSON_SUFFIXES = (".json", LCC2_SUFFIX)
SOG_SUFFIXES = (".sog", ".ssog")
BUNDLE_SUFFIXES = (*SOG_SUFFIXES, ".zip")


def json_files(names: Sequence[str]) -> list[str]:
    """The files to try with `is_scene`. An LCC2 index wins over any other JSON."""
    return _ending(names, (LCC2_SUFFIX,)) or _ending(names, JSON_SUFFIXES)


def bundles(names: Sequence[str]) -> list[str]:
    """A plain ZIP may hold anything, so it counts only where nothing is named as a bundle."""
    return _ending(names, SOG_SUFFIXES) or _ending(names, BUNDLE_SUFFIXES)


def is_scene(document: dict[str, Any]) -> bool:
    """Whether this JSON describes a scene, and not a viewer's settings or a list of cameras."""
    return "means" in document or is_index(document)


def first_file(document: dict[str, Any]) -> str | None:
    """The path of one file that this JSON names, if it plainly names any."""
    match document:
        case (
            {"means": {"files": [str(path), *_]}}
            | {"filenames": [str(path), *_]}
            | {"root": {"splatFiles": [str(path), *_]}}
        ):
            with suppress(FormatError):
                return image_path(path, "", None)
    return None


def _ending(names: Sequence[str], suffixes: tuple[str, ...]) -> list[str]:
    # Hidden files include the `._name` twins that macOS leaves on other disks.
    return [name for name in names if name.lower().endswith(suffixes) and not name.startswith(".")]
