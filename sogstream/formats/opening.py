"""Opening or validating whatever is at a location, by the reader that recognises it."""

from __future__ import annotations

from dataclasses import replace

from sogstream.errors import FormatError, NotFoundError, OptionError
from sogstream.formats.findings import Findings
from sogstream.formats.scene_files import find_scene_file
from sogstream.formats.table import READ, Format, SceneFile, format_of_file
from sogstream.io.location import Location
from sogstream.io.publishing import MOVING, has_marker, set_aside
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.spelling import OVERWRITE
from sogstream.text import brief


def open_location(
    location: Location,
    lod: int | str,
    limits: Limits,
    name: str | None = None,
    stated: str | None = None,
) -> View:
    """`name` is how the user named the scene, if that is not the location's own name.

    `stated` is the user's word for its format.
    """
    if stated is not None and stated not in READ:
        raise OptionError(f"the format is {brief(stated)}; expected {', '.join(READ)}")
    is_single = stated and not READ[stated].has_document
    file, format = _find(location, limits, stated if is_single else None)
    if stated and format.reader != READ[stated].reader:
        raise FormatError(f"{location.name} is {format.summary}, and not {stated}")
    view = format.load_reader().open_view(file, lod, limits)
    if view.level is None and lod not in (0, -1):
        raise OptionError(f"{file.location.name} has no level {lod}: it is not a streamed scene")
    name = name or location.name
    info = replace(view.info, format=view.info.format or format.name)
    sources = view.sources if format.keeps_sources else (name,) * len(view.sources)
    return replace(view, name=name, info=info, sources=sources)


def validate_location(location: Location, limits: Limits, findings: Findings, deep: bool) -> None:
    file, format = _find(location, limits)
    format.load_reader().validate(file, limits, findings, deep)


def _find(
    location: Location, limits: Limits, stated: str | None = None
) -> tuple[SceneFile, Format]:
    try:
        file = find_scene_file(location, limits, stated=stated)
    except NotFoundError:
        _explain_interruption(location.parent if location.path.endswith(".json") else location)
        raise
    format = format_of_file(file)
    assert format is not None, "any document is SOG's to explain, and other files were recognised"
    return file, format


def _explain_interruption(folder: Location) -> None:
    """Raise a better error than "not found" if a writer was stopped in this folder."""
    from sogstream.formats.zarr.destination import MARKER

    if old := set_aside(folder):
        raise NotFoundError(
            f"{folder.name} was being overwritten when its writer was killed, and the old result "
            f"is whole in {old.name}; rename that folder back, or run the conversion again"
        ) from None
    if has_marker(folder, MARKER):
        raise FormatError(
            f"{folder.name} is an unfinished store; run its conversion again to finish it"
        ) from None
    if has_marker(folder, MOVING):
        raise FormatError(
            f"{folder.name} is half replaced; run its conversion again with " + OVERWRITE
        ) from None
