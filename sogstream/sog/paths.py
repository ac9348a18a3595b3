"""The paths in a scene's JSON. A downloaded text must not choose where sogstream reads."""

import posixpath
import re
from urllib.parse import unquote, urlsplit

from sogstream.errors import FormatError
from sogstream.redaction import without_secrets
from sogstream.text import brief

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


def image_path(entry: str, name: str, own_url: str | None) -> str:
    """Where an entry of `files` is, relative to the JSON, which came from `own_url` if over HTTP.

    A URL is never fetched: it stands for the file of its name beside the JSON.
    """
    if not _URL.match(entry):
        return inside(entry, name)
    try:
        folder, file = _split(entry)
    except ValueError:
        raise FormatError(f"{name}: the URL {_shown(entry)} in `files` is malformed") from None
    if own_url is not None and folder != _split(own_url)[0]:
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
