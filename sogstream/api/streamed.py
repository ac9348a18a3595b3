"""Converting a streamed scene into another: every level, and not only one."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.formats.containers import is_index, is_lcc2
from sogstream.formats.finding import find_scene_file
from sogstream.formats.findings import Findings
from sogstream.formats.sog.index import parse_index
from sogstream.formats.sog.opening import streamed_view
from sogstream.formats.sog.writing.streamed import write_streamed
from sogstream.formats.sog.writing.versions import version_to_write
from sogstream.io.location import Location
from sogstream.model.view import View

if TYPE_CHECKING:
    from sogstream.api.conversion import Conversion


def convert_streamed(
    conversion: Conversion, source: Location, folder: Location, progress: Progress
) -> tuple[int, int]:
    """Return the splats in the finest level written, and the highest SOG version."""
    if conversion.lod != 0:
        raise OptionError("a lod-meta.json gets every level; for one level, write a .sog bundle")
    document = find_scene_file(source, conversion.limits)
    if is_lcc2(document.content):
        raise OptionError(
            f"{source.name}: the levels of an LCC2 scene do not share their leaves, as those of a "
            "lod-meta.json must; write one level as a .sog bundle, or use splat-transform"
        )
    if not is_index(document.content):
        raise OptionError(
            f"{source.name} is not a streamed scene, and sogstream makes no levels of detail; "
            "write a .sog bundle, or use splat-transform"
        )
    index = parse_index(document.content, document.location.name, conversion.limits, Findings())

    def selected(level: int | str) -> View:
        view = replace(streamed_view(document, level, conversion.limits), name=source.name)
        fields = conversion.fields
        if level != 0 and isinstance(fields, tuple):  # the sky, above all, may lack a blind field
            fields = tuple(name for name in fields if name in view.schema.offered)
        return view.select(fields, conversion.sh_bands)

    levels = {level: selected(level) for level in index.readable_levels}
    version = conversion.output.options.get("sog_version")
    count = write_streamed(
        document,
        index,
        levels,
        conversion.filter,
        folder,
        progress,
        sh_bands=conversion.sh_bands,
        version=version,
        overwrite=conversion.overwrite,
    )
    return count, max(version_to_write(view, version) for view in levels.values())
