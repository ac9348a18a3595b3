"""What a PLY header's comments say of a scene, both ways: its model, place, extras and fields."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sogstream.errors import FormatError
from sogstream.formats.documents import parse_json, parse_remarks
from sogstream.limits import Limits
from sogstream.model.places import NOWHERE, Place
from sogstream.model.statements import stated_place

_RENDER_MODES = {"antialiased": "mip", "2dgs": "2dgs"}
_MODELS = {
    "splatrendermode:default": "default",
    "splatrendermode:mip": "antialiased",
    "splatrendermode:2dgs": "2dgs",
    "postshot.anti_aliasing=0": "default",
    "postshot.anti_aliasing=1": "antialiased",
}
_EXTRAS, _PLACE = "sogstream extras ", "sogstream place "
_FIELDS, _BATCH = "sogstream fields ", "sogstream job "
_SCENES = re.compile("sogstream scenes ([1-9][0-9]{0,9})")
_LONGEST_LINE = 900  # Open3D and CloudCompare refuse a comment of 1,024 characters
_GENERATOR = re.compile(r"(?:generated|exported|created) (?:by|with|from) (.+)", re.IGNORECASE)

_ESCAPE = r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
_UNSAFE = re.compile(
    rf"[^ -~]|\A | \Z|(?={_ESCAPE})\\"
    # The first letter of the words that readers search a whole header for.
    r"|(?i:e(?=nd_header|lement\s+vertex)|p(?=ostshot\.anti_aliasing)"
    r"|s(?=platRenderMode|ogstream (?:job|extras|place|fields|scenes)))"
)
# Compact JSON has these only in its strings, and never as part of an escape.
_UNSAFE_IN_JSON = re.compile(r"(?i)[ \x7f]|_(?=header|aliasing)|m(?=ode:)")


@dataclass(frozen=True)
class Comments:
    model: str | None = None
    texts: tuple[str, ...] = ()
    extras: Any = None
    place: Place = NOWHERE
    fields: Sequence[str] | None = None  # stated unless they are those of a trainer's file
    scenes: int | None = None  # how many were joined, if the file has their `scene_id`

    @property
    def generator(self) -> str | None:
        return next((found[1] for found in map(_GENERATOR.match, self.texts) if found), None)

    def lines(self) -> list[str]:
        """Each is one line of printable ASCII."""
        lines = []
        if self.model in _RENDER_MODES:
            lines.append(f"SplatRenderMode: {_RENDER_MODES[self.model]}")
        lines += map(_escaped, self.texts)
        if self.fields is not None:
            lines.append(_FIELDS + " ".join(self.fields))
        if self.scenes:
            lines.append(f"sogstream scenes {self.scenes}")
        if self.extras is not None:
            lines += _as_lines(_EXTRAS, self.extras)
        if self.place.up:
            lines += _as_lines(_PLACE, self.place.as_keys())
        return lines


def _as_lines(prefix: str, value: Any) -> list[str]:
    compact = json.dumps(value, separators=(",", ":"))
    text = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", compact)
    return [prefix + text[at : at + _LONGEST_LINE] for at in range(0, len(text), _LONGEST_LINE)]


def parse_comments(lines: Sequence[str], name: str, limits: Limits) -> Comments:
    model, texts, pieces, fields, extras, scenes = None, [], [], None, None, None
    of_place = ""
    for line in lines:
        if stated := _MODELS.get("".join(line.lower().split())):
            model = stated
        elif line.startswith(_EXTRAS):
            pieces.append(line.removeprefix(_EXTRAS))
        elif line.startswith(_PLACE):
            of_place += line.removeprefix(_PLACE)
        elif f"{line} ".startswith(_FIELDS):
            fields = line.split()[2:]
        elif joined := _SCENES.fullmatch(line):
            scenes = int(joined[1])
            limits.check("parts", scenes, name, "scenes")
        elif not line.startswith(_BATCH):
            texts.append(_unescaped(line))
    if pieces:
        document = f'{{"extras":{"".join(pieces)}}}'.encode()
        try:
            extras = parse_remarks(parse_json(document, name), name, limits).extras
        except FormatError:  # another program has cut the lines, or merged two files' comments
            texts += [_EXTRAS + piece for piece in pieces]
    try:
        recorded = (
            Place.recorded_in(parse_json(of_place.encode(), name), name) if of_place else None
        )
        place = stated_place(texts, recorded)
    except FormatError:  # two files' places disagree, and so state nothing
        place = NOWHERE
    return Comments(model, tuple(texts), extras, place, fields, scenes)


def _escaped(text: str) -> str:
    def escape(found: re.Match[str]) -> str:
        code = ord(found[0])
        return f"\\x{code:02x}" if code < 128 else ascii(found[0])[1:-1]

    return _UNSAFE.sub(escape, text)


def _unescaped(line: str) -> str:
    """A line that sogstream would not have written so, such as a Windows path, stays as it is."""
    text = re.sub(_ESCAPE, lambda found: chr(min(int(found[0][2:], 16), sys.maxunicode)), line)
    return text if _escaped(text) == line else line
