"""A remedy in the caller's own terms.

A message spells its remedy as a call on a Scene takes it, such as `select(sh_bands=0)`. `convert`
and the command line have other words for the same options, and respell the messages they pass on.
"""

import re
from typing import TypeVar

from sogstream.errors import SogError

E = TypeVar("E", bound=SogError)

_AS_KEYWORDS = (
    (r"\bselect\((sh_bands=\d)\)", r"\1"),
    (r"\bselect\(\[\.\.\.\]\)", "fields=[...]"),
    (r"(?<= )version=(\d)\b", r"sog_version=\1"),
)
_AS_FLAGS = (
    (r"\blimits=Limits\((\w+)=True\)", r"""--limits '{"\1": true}'"""),
    (r"\blimits=Limits\((\w+)=\.\.\.\)", r"""--limits '{"\1": ...}'"""),
    (r"\brotate=\((\d+), (\d+), (\d+)\)", r"--rotate \1,\2,\3"),
    (r"\brecursive=True\b", "-r"),
    (r"\bformats=\[\.\.\.\]", "--from"),
    (r"\bfields=\[\.\.\.\]", "--fields"),
    (
        r"(?<![\w/\\?&.-])(?:sh_bands|sog_version|palette|levels|lod)=(?=[\w'])",  # not in a path
        lambda found: _flag(found[0][:-1]) + " ",
    ),
    (r"\b(?:overwrite|drop_invalid|packed)=True\b", lambda found: _flag(found[0][:-5])),
    (r"(?<![\w/])storage_options\b", "--storage-options"),
)


def for_convert(error: E) -> E:
    """Respell the error itself, so that its traceback stays."""
    message = str(error)
    for pattern, replacement in _AS_KEYWORDS:
        message = re.sub(pattern, replacement, message)
    error.args = (message,)
    return error


def for_the_shell(message: str) -> str:
    for pattern, replacement in (*_AS_KEYWORDS, *_AS_FLAGS):
        message = re.sub(pattern, replacement, message)
    return message


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
