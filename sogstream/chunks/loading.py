"""From a scene's JSON to its parts: one for a bundle or a folder, many for a streamed level."""

from dataclasses import replace

from sogstream.chunks.finding import Document, find_document
from sogstream.chunks.headers import fetch_header
from sogstream.chunks.merging import concatenate
from sogstream.chunks.parts import SogPart
from sogstream.chunks.view import Piece, View
from sogstream.errors import FormatError
from sogstream.limits import Limits
from sogstream.sog.fields import STORED
from sogstream.sog.findings import Findings
from sogstream.sog.info import Info
from sogstream.sog.meta import parse_meta
from sogstream.sog.streamed import Index, parse_index
from sogstream.sources.archive import ZipPlace
from sogstream.sources.files import File
from sogstream.threads import gather


def load_part(document: Document, limits: Limits, findings: Findings) -> SogPart:
    place, opened, content = document
    over_http = place.name.lower().startswith(("http:", "https:")) and not isinstance(
        place, ZipPlace
    )
    meta = parse_meta(content, place.name, limits, findings, place.name if over_http else None)
    files: dict[str, File] = {}
    neighbour = place.neighbours(opened, list(meta.files.values()))
    for role, name in meta.files.items():
        with findings.check():
            files[role] = neighbour(name)
    if meta.needs_centroid_size and "centroids" in files:
        with findings.check():
            header, _ = fetch_header(files["centroids"])
            meta = meta.with_centroid_size(header.width, header.height)
    return SogPart(place.name, opened, meta, files, limits)


def load_listed_part(
    index: Document, path: str, count: int | None, limits: Limits, findings: Findings
) -> SogPart:
    """A part of a streamed scene, whose tree gives it `count` splats."""
    part = load_part(find_document(index.place.parent.child(path), limits), limits, findings)
    with findings.check():
        if part.count and count not in (None, part.count):
            raise FormatError(
                f"{part.name} has a count of {part.count}, but the tree of {index.place.name} "
                f"gives it {count} splats"
            )
    return part


def single_view(document: Document, limits: Limits, chunks: int) -> View:
    view = _part_view(load_part(document, limits, Findings()), chunks)
    return replace(view, origins=(document.place.address,))


def streamed_view(document: Document, lod: int | str, limits: Limits, chunks: int) -> View:
    index = parse_index(document.content, document.place.name, limits, Findings())
    level = index.level(lod)
    index.check_level(level)

    def load(listed: tuple[str, int | None]) -> View:
        return listed_view(load_listed_part(document, *listed, limits, Findings()), index, chunks)

    parts = gather(load, index.parts_of(level), remote=document.place.remote)
    view, remarks = concatenate(parts, index.name), index.remarks
    info = replace(
        view.info,
        lod_counts=index.counts,
        generator=remarks.generator or view.info.generator,
        extras=parts[0].info.extras if remarks.extras is None else remarks.extras,
        comments=view.info.comments if remarks.comments is None else remarks.comments,
    )
    return replace(view, info=info, level=level, origins=(document.place.address,))


def listed_view(part: SogPart, index: Index, chunks: int) -> View:
    view = _part_view(part, chunks)
    return replace(view, info=replace(view.info, model=index.remarks.model or view.info.model))


def _part_view(part: SogPart, chunks: int) -> View:
    remarks = part.meta.remarks
    held = [name for name in STORED if name != "shN" or part.sh_bands]
    info = Info(
        count=part.count,
        version=part.tables.version,
        model=remarks.model or "default",
        sh_bands=part.sh_bands,
        bounds=part.bounds,
        generator=remarks.generator,
        lod_counts=None,
        extras=remarks.extras,
        comments=remarks.comments or (),
    )
    return View(
        name=part.name,
        origins=(),
        pieces=(Piece(part, range(part.count)),),
        info=info,
        fields=(*held, *part.meta.blind),
        held=frozenset(held),
        scalars={name: field.dtype for name, field in part.meta.blind.items()},
        chunks=chunks,
        opacity_above_one=part.meta.opacity_above_one,
    )
