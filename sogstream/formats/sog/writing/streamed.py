"""Writing a streamed scene's parts and index, and filtering one streamed scene into another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from sogstream.engine.cache import HeldBuffers, holding
from sogstream.engine.progress import Progress
from sogstream.engine.reading import read
from sogstream.engine.running import run_weighted
from sogstream.engine.sharing import requiring
from sogstream.formats.containers import inside
from sogstream.formats.records import BatchRecord
from sogstream.formats.sog.index import ENVIRONMENT, Index
from sogstream.formats.sog.parts import SogPart
from sogstream.formats.sog.writing import meta, tree
from sogstream.formats.sog.writing.encoding import check_fields, encode, nothing_left
from sogstream.formats.sog.writing.folders import INDEX, SKY, replacing
from sogstream.formats.sog.writing.tree import Kept
from sogstream.formats.table import SceneFile
from sogstream.io.location import Location
from sogstream.io.publishing import Drafts
from sogstream.model.rows import as_array, unpacked
from sogstream.model.view import View

Filter = Callable[[View], View]

_SKY_JSON = f"{SKY}/{meta.NAME}"


class Written(NamedTuple):
    """A part that is among the drafts."""

    paths: list[str]
    json: bytes  # its meta.json


def write_part(
    view: View, folder: str, drafts: Drafts, version: int | None, **options: Any
) -> Written:
    """The rows keep their order, because the tree names runs of them.

    No part is refused as smeared: its codes are copied, or its splats were chosen to be sharp.
    """
    encoded = encode(view, version, reorder=False, allow_smear=True, **options)
    files = {f"{folder}/{name}": data for name, data in encoded.items()}
    drafts.write(files)
    return Written(list(files), encoded[meta.NAME])


def write_index(
    index: Mapping[str, Any],
    remarks: Mapping[str, Any],
    parts: Sequence[Written],
    drafts: Drafts,
    fingerprint: str | None,
) -> list[str]:
    """Return the paths of the whole scene. A batch's `fingerprint` is recorded at the very end."""
    paths = [path for part in parts for path in part.paths]
    record = str(BatchRecord(fingerprint, index["counts"][0])) if fingerprint else None
    document = {
        "version": 1,
        **{key: value for key, value in remarks.items() if value is not None},
        **({"environment": _SKY_JSON} if _SKY_JSON in paths else {}),
        **index,
        "asset": meta.asset((part.json for part in parts), record),
    }
    drafts.write({INDEX: meta.as_bytes(document)})
    return [*paths, INDEX]


@dataclass(frozen=True)
class _Part:
    """The work of one task."""

    view: View  # of its level, with this part's rows only
    folder: str
    offsets: Sequence[int] | None  # at which its leaves' runs start; None for the sky
    sh_bands: int

    def write(
        self, keep: Filter, version: int | None, quality: str | None, drafts: Drafts
    ) -> tuple[Written, dict[int, Kept]]:
        """Write the rows that pass the filter, and tell what is left of each leaf's run."""
        view, runs = self.view, {}
        with holding(HeldBuffers()):
            if self.offsets is not None:
                if not (view := keep(view)):
                    return Written([], b""), {}
                rows = as_array(unpacked(view.pieces[0].rows))
                values = read(view, ["means", "log_scales"], hold=True)
                runs = tree.kept_runs(self.offsets, rows, **values)
            return write_part(
                self._as_scene(view), self.folder, drafts, version, quality=quality
            ), runs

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
    quality: str | None,
    overwrite: bool,
    fingerprint: str | None = None,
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
        calls = [
            (partial(part.write, keep, version, quality, drafts), len(part.view))
            for part in parts.values()
        ]
        here = drafts.folder.in_process or levels[0].in_process
        with requiring(origins, drafts.folder):
            results = run_weighted("write-part", calls, progress, here=here)
        written, runs = zip(*results, strict=True)
        kept = {
            key: left
            for key, left in zip(parts, runs, strict=True)
            if isinstance(key, int) and left
        }
        if not kept:
            raise nothing_left(index.name)
        source.snapshot.confirm()
        names = {file: f"{parts[file].folder}/{meta.NAME}" for file in kept}
        filtered = tree.filtered_index(source.content, names, kept)
        own = replace(
            levels[0].info, extras=index.remarks.extras, comments=index.remarks.comments or ()
        )
        remarks = meta.remarks_of(replace(levels[0], info=own)) | {"model": index.remarks.model}
        paths += write_index(filtered, remarks, written, drafts, fingerprint)
    return int(filtered["counts"][0])
