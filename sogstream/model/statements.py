"""The comments by which other programs state a scene's up, offset or bands.

Brush turns a scene by such a comment, so one is copied only for as long as it is true.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from sogstream.model.places import Place
from sogstream.model.view import View

_UP = re.compile(r"\s*vertical axis\s*:\s*(.*?)\s*", re.IGNORECASE | re.DOTALL)
_BANDS = re.compile(r"\s*sh degree\s*:\s*(\S*)\s*", re.IGNORECASE)
# As XGRIDS's scanners write them. They also write a shift and a scale, which were always 0 and 1.
_OFFSET = re.compile(r"\s*(epsg|offset[xyz])\s*[=:\s]\s*([-+.\de]{1,40})\s*", re.IGNORECASE)
_OFFSETS = ("offsetx", "offsety", "offsetz")


def stated_place(comments: Iterable[str], recorded: Place | None = None) -> Place:
    """What a PLY's comments and sogstream's own record say; nothing if any two disagree."""
    ups, numbers = set(), set()
    for comment in comments:
        if found := _UP.fullmatch(comment):
            ups.add(found[1].lower())
        elif found := _OFFSET.fullmatch(comment):
            try:
                numbers.add((found[1].lower(), float(found[2])))
            except ValueError:
                return Place()
    values = dict(numbers)
    if len(values) < len(numbers) or not all(map(math.isfinite, values.values())):
        return Place()
    place = Place("z" if values or "z" in ups else None)
    if any(values.values()):
        east, north, height = (values.get(name, 0.0) for name in _OFFSETS)
        crs = f"EPSG:{values['epsg']:.0f}" if values.get("epsg") else None
        place = Place("z", (east, north, height), crs)
    if recorded:
        if (values and place != recorded) or place.up not in (None, recorded.up):
            return Place()
        place = recorded
    # Only z states anything: Brush writes y whatever the scene, and means -y.
    return place if all(_agrees(up, place.up) for up in ups) else Place()


def with_true_comments(view: View) -> View:
    """Leave out the comments that state anything but what a result of this scene has."""
    info = view.info
    has_its_offset = stated_place(filter(_OFFSET.fullmatch, info.comments)) == info.place

    def is_true(comment: str) -> bool:
        if found := _UP.fullmatch(comment):
            return _agrees(found[1].lower(), info.up)
        if found := _BANDS.fullmatch(comment):
            return found[1] == str(view.selected_bands)
        if comment.startswith("sogstream place "):  # another program has made text of the record
            return False
        return has_its_offset or not _OFFSET.fullmatch(comment)

    return replace(view, info=replace(info, comments=tuple(filter(is_true, info.comments))))


def after_turning(comments: Iterable[str]) -> tuple[str, ...]:
    """A comment that names another vertical than z cannot be checked later, so it goes now."""
    return tuple(
        text for text in comments if not (found := _UP.fullmatch(text)) or found[1].lower() == "z"
    )


def _agrees(stated: str, up: str | None) -> bool:
    return up == "z" if stated == "z" else up is None or (stated, up) == ("y", "-y")
