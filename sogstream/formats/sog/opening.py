"""From a scene's JSON to its parts: one for a bundle or a folder, many for a streamed level."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sogstream.errors import FormatError
from sogstream.formats.containers import is_lcc2
from sogstream.formats.findings import Findings
from sogstream.formats.scene_files import find_scene_file
from sogstream.formats.sog.index import Index, parse_index
from sogstream.formats.sog.meta import parse_meta
from sogstream.formats.sog.parts import ImageFile, SogPart, fetch_header
from sogstream.formats.table import SceneFile, reader_of
from sogstream.io.background import gather
from sogstream.io.changes import for_single_file, stamps_in
from sogstream.io.origins import origin_of
from sogstream.io.zip_files import ZipFiles
from sogstream.limits import Limits
from sogstream.model.fields import STORED, Schema, custom_field
from sogstream.model.info import Info
from sogstream.model.joining import concatenate
from sogstream.model.parts import Piece
from sogstream.model.places import Place
from sogstream.model.view import View


def open_part(document: SceneFile, limits: Limits, findings: Findings) -> SogPart:
    location, snapshot, content, *_ = document
    folder, in_zip = location.parent, isinstance(location.filesystem, ZipFiles)
    over_http = location.name.lower().startswith(("http:", "https:")) and not in_zip
    meta = parse_meta(
        content, location.name, limits, findings, location.name if over_http else None
    )
    stamps = stamps_in(folder, meta.files.values())
    if stamps and not in_zip:
        snapshot.confirm()  # proves that these stamps are those of this JSON's images
    files: dict[str, ImageFile] = {}
    for role, path in meta.files.items():
        with findings.check():
            stamp = stamps.get(path)
            file = for_single_file(folder.child(path), snapshot)
            files[role] = ImageFile(file, stamp, None if stamp else snapshot)
    if meta.needs_centroid_size and "centroids" in files:
        with findings.check():
            header, _ = fetch_header(files["centroids"].location)
            meta = meta.with_centroid_size(header.width, header.height)
    return SogPart(snapshot, meta, files, limits)


def open_listed_part(
    index: Index,
    document: SceneFile,
    listed: tuple[str, int | None],
    limits: Limits,
    findings: Findings,
) -> tuple[SceneFile, View]:
    """Open a part of a streamed scene, given its path and the count that the tree gives it."""
    path, count = listed
    file = find_scene_file(document.location.parent.child(path), limits)
    if file.is_document:
        view = part_view(open_part(file, limits, findings), index)
    else:  # LCC2 has parts of other formats too
        view = reader_of(file).open_view(file, 0, limits)
    with findings.check():
        if (len(view) or not file.is_document) and count not in (None, len(view)):
            raise FormatError(
                f"{view.name} has a count of {len(view)}, but the tree of {index.name} "
                f"gives it {count} splats"
            )
    return file, view


def single_view(document: SceneFile, limits: Limits) -> View:
    part = open_part(document, limits, Findings())
    origin = origin_of(document.location, part.meta.files.values())
    return replace(part_view(part), origins=(origin,))


def streamed_view(document: SceneFile, lod: int | str, limits: Limits) -> View:
    index = parse_index(document.content, document.location.name, limits, Findings())
    level = index.level(lod)
    index.check_level(level)

    def open_one(listed: tuple[str, int | None]) -> tuple[str, View]:
        return listed[0], open_listed_part(index, document, listed, limits, Findings())[1]

    def count_of(other: int) -> int:
        if (count := len(view) if other == level else index.count(other)) is not None:
            return count
        found = gather(open_one, index.parts_of(other), at=document.location)
        return sum(len(part) for _, part in found)

    opened = dict(gather(open_one, index.parts_of(level), at=document.location))
    parts = list(opened.values())
    view, remarks = concatenate(parts, index.name), index.remarks
    index.check_parts(level, len(view))
    if remarks.place.up:
        view = view.with_place(remarks.place)
    elif is_lcc2(document.content) and not view.info.up:
        view = view.with_place(Place("z"))
    info = replace(
        view.info,
        lod_counts=tuple(map(count_of, range(len(index.levels)))),
        generator=remarks.generator or view.info.generator,
        extras=parts[0].info.extras if remarks.extras is None else remarks.extras,
        comments=view.info.comments if remarks.comments is None else remarks.comments,
    )
    origins = (origin_of(document.location, _files_of_all_levels(index, opened)),)
    return replace(
        view,
        info=info,
        level=level,
        has_sky=bool(index.environment),
        origins=origins,
        sources=(index.name,),
    )


def _files_of_all_levels(index: Index, opened: Mapping[str, View]) -> Iterator[str]:
    """The bundle or the folder of each part, relative to the index."""
    for level in index.readable_levels:
        for path, _ in index.parts_of(level):
            is_json = path.lower().endswith(".json")
            yield posixpath.dirname(path) if is_json and "/" in path else path
            if is_json and "/" not in path and path in opened:  # its images are beside the index
                for part in sog_parts(opened[path]):
                    yield from part.meta.files.values()


def sog_parts(view: View) -> list[SogPart]:
    return [piece.part for piece in view.pieces if isinstance(piece.part, SogPart)]


def part_view(part: SogPart, index: Index | None = None) -> View:
    """One part as a scene. The index's model, if there is one, wins over the part's."""
    remarks = part.meta.remarks
    blind = [custom_field(name, field.dtype) for name, field in part.meta.blind.items()]
    info = Info(
        count=part.count,
        version=part.tables.version,
        model=(index.remarks.model if index else None) or remarks.model or "default",
        sh_bands=part.sh_bands,
        bounds=part.bounds,
        generator=remarks.generator,
        format="sog",
        extras=remarks.extras,
        comments=remarks.comments or (),
        **remarks.place._asdict(),
    )
    return View(
        name=part.name,
        pieces=(Piece.of(part, range(part.count)),),
        info=info,
        schema=Schema.of(STORED, part.sh_bands, blind),
        sources=(part.name,),
        opacity_above_one=part.meta.opacity_above_one,
    )
