"""Writing a streamed scene: each part of each level is filtered and written by one task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sogstream.engine.cache import HeldBuffers, holding
from sogstream.engine.progress import Progress
from sogstream.engine.reading import read
from sogstream.engine.running import run_calls, thread_count
from sogstream.errors import OptionError
from sogstream.formats.containers import inside
from sogstream.formats.sog.index import ENVIRONMENT, Index
from sogstream.formats.sog.parts import SogPart
from sogstream.formats.sog.writing import meta, tree
from sogstream.formats.sog.writing.encoding import check_fields, encode
from sogstream.formats.sog.writing.folders import INDEX, SKY, Drafts, replacing
from sogstream.formats.sog.writing.tree import Kept
from sogstream.formats.table import SceneFile
from sogstream.io.location import Location
from sogstream.model.rows import as_array, unpacked
from sogstream.model.view import View

Filter = Callable[[View], View]


class _Written(NamedTuple):
    runs: dict[int, Kept]  # what the filter left of each leaf's run
    paths: list[str]
    json: bytes  # the part's meta.json


@dataclass(frozen=True)
class _Part:
    """The work of one task."""

    view: View  # of its level, with this part's rows only
    folder: str
    offsets: Sequence[int] | None  # at which its leaves' runs start; None for the sky
    sh_bands: int

    def write(self, keep: Filter, version: int | None, drafts: Drafts) -> _Written:
        with holding(HeldBuffers()):
            return self._write(keep, version, drafts)

    def _write(self, keep: Filter, version: int | None, drafts: Drafts) -> _Written:
        view, runs = self.view, {}
        if self.offsets is not None:
            if not (view := keep(view)):
                return _Written({}, [], b"")
            rows = as_array(unpacked(view.pieces[0].rows))
            values = read(view, ["means", "log_scales"], hold=True)
            runs = tree.kept_runs(self.offsets, rows, **values)
        encoded = encode(self._as_scene(view), version)
        files = {f"{self.folder}/{name}": data for name, data in encoded.items()}
        drafts.write(files)
        return _Written(runs, list(files), encoded[meta.NAME])

    def _as_scene(self, view: View) -> View:
        """Leave out the fields and metadata that come from other parts or from the index."""
        part = view.pieces[0].part.original
        assert isinstance(part, SogPart)
        remarks = part.meta.remarks
        info = replace(
            view.info,
            version=part.tables.version,
            sh_bands=self.sh_bands,
            extras=remarks.extras,
            comments=remarks.comments or (),
        )
        fields = (
            name
            for name in view.fields
            if name not in view.schema.custom or name in part.meta.blind
        )
        return replace(
            view,
            info=info,
            schema=replace(view.schema, selected=tuple(fields)).with_bands(self.sh_bands),
        )


def write_streamed(
    source: SceneFile,
    index: Index,
    levels: Mapping[int | str, View],
    keep: Filter,
    folder: Location,
    progress: Progress,
    *,
    sh_bands: int | None,
    version: int | None,
    overwrite: bool,
) -> int:
    """`keep` filters every level but the sky. Return the count of the finest level written."""
    for view in levels.values():
        check_fields(view, version)
    offsets = tree.run_offsets(source.content, index.name)
    files = {inside(path, index.name): n for n, path in enumerate(source.content["filenames"])}
    parts: dict[int | str, _Part] = {}  # by file, and the sky by its name
    for level, view in levels.items():
        for number, ((path, _), piece) in enumerate(
            zip(index.parts_of(level), view.pieces, strict=True)
        ):
            alone, bands = view.with_pieces([piece]), piece.bands if sh_bands is None else sh_bands
            if level == ENVIRONMENT:
                parts[level] = _Part(alone, SKY, None, bands)
            else:
                file = files[path]
                parts.setdefault(file, _Part(alone, f"{level}_{number}", offsets[file], bands))

    origins = levels[0].origins
    with replacing(folder, INDEX, overwrite=overwrite, origins=origins) as (drafts, paths):
        results = dict(
            zip(parts, _run([*parts.values()], keep, version, drafts, progress), strict=True)
        )
        kept = {
            key: part.runs for key, part in results.items() if isinstance(key, int) and part.runs
        }
        if not kept:
            raise OptionError(
                f"{index.name}: no splats are left, and a SOG scene needs at least one"
            )
        source.snapshot.confirm()
        names = {file: f"{parts[file].folder}/{meta.NAME}" for file in kept}
        filtered = tree.filtered_index(source.content, names, kept)
        remarks = {key: getattr(index.remarks, key) for key in ("model", "extras", "comments")}
        document = {
            "version": 1,
            "asset": meta.asset(part.json for part in results.values()),
            **{key: value for key, value in remarks.items() if value is not None},
            **({"environment": f"{SKY}/{meta.NAME}"} if ENVIRONMENT in parts else {}),
            **filtered,
        }
        drafts.write({INDEX: meta.as_bytes(document)})
        paths += [*(path for part in results.values() for path in part.paths), INDEX]
    return int(filtered["counts"][0])


def _run(
    parts: list[_Part], keep: Filter, version: int | None, drafts: Drafts, progress: Progress
) -> list[_Written]:
    total, done = sum(len(part.view) for part in parts), 0

    def advance(place: int, _: object) -> None:
        nonlocal done
        done += len(parts[place].view)
        progress(done / total)

    calls = [partial(part.write, keep, version, drafts) for part in parts]
    here = drafts.folder.in_process or parts[0].view.in_process
    return run_calls("write-part", calls, advance, here=here, waiting_threads=thread_count())
