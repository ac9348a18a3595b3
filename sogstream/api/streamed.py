"""A streamed source on its way to a streamed result, which needs more of it than one level."""

from __future__ import annotations

from dataclasses import replace

from sogstream.api.outputs import Output
from sogstream.api.steps import Steps
from sogstream.formats.containers import is_lcc2
from sogstream.formats.findings import Findings
from sogstream.formats.sog.index import ENVIRONMENT, parse_index
from sogstream.formats.sog.opening import streamed_view
from sogstream.formats.sog.writing import levels
from sogstream.formats.sog.writing.streamed import write_streamed
from sogstream.formats.sog.writing.versions import version_to_write
from sogstream.formats.table import Request, SceneFile
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.ops.placing import declared


class StreamedSource:
    """Its levels and codes are kept, unless an option needs new ones. Its sky always goes along."""

    def __init__(
        self,
        file: SceneFile,
        name: str,
        lod: int | str,
        limits: Limits,
        steps: Steps,
        output: Output,
    ) -> None:
        self._file, self._steps, self._output = file, steps, output
        self._index = index = parse_index(file.content, file.location.name, limits, Findings())
        finest = index.level(lod)
        # The levels of an LCC2 scene do not share their leaves, as those of a lod-meta.json must.
        self._keeps_levels = (
            finest == 0
            and steps.only_filter
            and not is_lcc2(file.content)
            and not any(map(output.options.get, ("levels", "palette", "reorder")))
        )
        self.levels: dict[int | str, View] = {}
        for level in index.readable_levels:
            if self._keeps_levels or level in (finest, ENVIRONMENT):
                view = replace(streamed_view(file, level, limits), name=name)
                self.levels[level] = steps.select(view) if level == finest else self._select(view)
        self.view = self.levels[finest]

    def identity(self) -> object:
        return self._file.snapshot.fingerprint, [view.fingerprint for view in self.levels.values()]

    def write(self, target: Location, request: Request) -> tuple[int, int]:
        """Return the splats in the finest level written, and the highest SOG version."""
        steps, options = self._steps, self._output.options
        version, quality = options.get("sog_version"), options.get("quality")
        if not self._keeps_levels:
            sky = self.levels.get(ENVIRONMENT)
            view, sky, rest = steps.run(
                self.view, request.progress, None if sky is self.view else sky
            )
            request = replace(request, progress=rest)
            levels.write(view, target, request, sky=sky, **options)
            return len(view), max(
                version_to_write(scene, version, quality) for scene in (view, sky) if scene
            )
        count = write_streamed(
            self._file,
            self._index,
            {level: declared(view, steps.declared) for level, view in self.levels.items()},
            lambda level: steps.run(level).view,
            levels.index_at(target).parent,
            request.progress,
            sh_bands=steps.sh_bands,
            version=version,
            quality=quality,
            overwrite=request.overwrite,
            fingerprint=request.fingerprint if request.in_batch else None,
        )
        return count, max(version_to_write(view, version, quality) for view in self.levels.values())

    def _select(self, view: View) -> View:
        """Another level, especially the sky, may lack a custom field that was chosen."""
        fields = self._steps.fields
        if isinstance(fields, tuple):
            fields = tuple(name for name in fields if name in view.schema.offered)
        return view.select(fields, self._steps.sh_bands)
