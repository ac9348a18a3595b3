"""Deciding which files belong to a scene, and which paths in its JSON may be followed.

A downloaded JSON file must not be able to make sogstream read outside the scene's folder.
"""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from sogstream.errors import FormatError
from sogstream.redaction import without_secrets
from sogstream.text import brief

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


_LCC2_KEYS = {"totalLevels", "lodSplats", "splatType", "total_splats"}


def is_lcc2(document: dict[str, Any]) -> bool:
    return not _LCC2_KEYS.isdisjoint(document) and {"means", "lodLevels"}.isdisjoint(document)


def is_index(document: dict[str, Any]) -> bool:
    streamed = "means" not in document and bool({"lodLevels", "filenames", "tree"} & set(document))
    return streamed or is_lcc2(document)


_URL = re.compile(r"(?!file:|local:)[a-z][a-z0-9+.-]+://[^/]", re.IGNORECASE)
_OUTSIDE = re.compile(r"^/|^\.\.?(/|$)|[:\0]")


def inside(path: str, name: str) -> str:
    """The normal form of a relative path that stays in the folder of the JSON called `name`."""
    normal = posixpath.normpath(path.replace("\\", "/"))
    if _OUTSIDE.search(normal):
        raise FormatError(
            f"{name}: the path {_shown(path)} is absolute or leaves the scene's folder; "
            "expected a relative path inside it"
        )
    return normal


def image_path(entry: str, name: str, json_url: str | None) -> str:
    """Return an entry of `files` as a path relative to the JSON, whose URL may be `json_url`.

    A URL is never fetched: it stands for the file of the same name beside the JSON.
    """
    if not _URL.match(entry):
        return inside(entry, name)
    try:
        folder, file = _split(entry)
    except ValueError:
        raise FormatError(f"{name}: the URL {_shown(entry)} in `files` is malformed") from None
    if json_url is not None and folder != _split(json_url)[0]:
        raise FormatError(
            f"{name}: the URL {_shown(entry)} in `files` is outside the JSON's own folder; "
            "download the JSON and its images into one folder, and open that"
        )
    return inside(file, name)


def _split(url: str) -> tuple[tuple[object, ...], str]:
    """A URL's folder, in a form that can be compared, and its file's name."""
    parts = urlsplit(url)
    folder, _, file = parts.path.rpartition("/")
    # The scheme is left out, because a site that moves to HTTPS keeps its files.
    port = None if parts.port in (80, 443) else parts.port
    return (parts.hostname, port, posixpath.normpath(unquote(folder) + "/")), unquote(file)


def _shown(path: str) -> str:
    return brief(without_secrets(path))
