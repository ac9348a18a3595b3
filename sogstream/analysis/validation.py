"""Everything that is wrong with a scene, at once."""

from collections import deque
from functools import partial
from typing import SupportsInt

import numpy as np

from sogstream.chunks.finding import Document
from sogstream.chunks.headers import fetch_header
from sogstream.chunks.loading import listed_view, load_listed_part, load_part
from sogstream.chunks.merging import concatenate
from sogstream.chunks.parts import SogPart
from sogstream.chunks.units import by_row
from sogstream.chunks.view import View
from sogstream.errors import FormatError
from sogstream.limits import Limits
from sogstream.sog import images, palette
from sogstream.sog.findings import Findings
from sogstream.sog.rotations import FIRST_TAG
from sogstream.sog.streamed import parse_index
from sogstream.sog.tables import Array
from sogstream.sources.members import Member
from sogstream.threads import compute_pool, gather, with_room


def check_single(document: Document, limits: Limits, findings: Findings, *, deep: bool) -> None:
    _check_part(load_part(document, limits, findings), findings, deep=deep)


def check_streamed(document: Document, limits: Limits, findings: Findings, *, deep: bool) -> None:
    """Every level, and the environment."""
    index = parse_index(document.content, document.place.name, limits, findings)

    def check(listed: tuple[str, int | None]) -> tuple[Findings, list[View]]:
        own, views = Findings(go_on=True), []
        with own.check():
            part = load_listed_part(document, *listed, limits, own)
            views.append(listed_view(part, index, chunks=1))
            _check_part(part, own, deep=deep)
        return own, views

    for level in index.readable_levels:
        with findings.check():
            index.check_level(level)
        checked = gather(check, index.parts_of(level), remote=document.place.remote and not deep)
        findings.found += [finding for own, _ in checked for finding in own.found]
        with findings.check():
            if views := [view for _, found in checked for view in found]:
                concatenate(views, index.name)  # refuses parts that cannot be one scene


def check_chunks(view: View, findings: Findings) -> None:
    """Load every chunk of a store, which verifies its checksum."""
    units = by_row(view, view.fields, len(view))
    for one in {key: one for unit in units for key, one in unit.inputs.items()}.values():
        with findings.check():
            one.load()
    with findings.check():
        deque((piece.part.bounds for piece in view.pieces), maxlen=0)


def _check_part(part: SogPart, findings: Findings, *, deep: bool) -> None:
    check, roles = partial(_check_image, part, deep), list(part.files)
    on_all_cores = deep and not part.remote
    for own in (
        compute_pool().map(check, roles)
        if on_all_cores
        else gather(check, roles, remote=part.remote and not deep)
    ):
        findings.found += own.found


def _check_image(part: SogPart, deep: bool, role: str) -> Findings:
    findings, image = Findings(go_on=True), part.image(role)
    with findings.check():
        header, size = fetch_header(image.file)
        if header.size is not None and header.size > size:
            raise FormatError(
                f"{image.file.name} is truncated: it has {size} of {header.size} bytes"
            )
        if part.sh_bands if role == "centroids" else part.count:  # else the JSON has its own error
            image.check(header)
            for note in images.oddities(header, image.file.name, role, part.tables):
                findings.note(note)
            if not deep and not isinstance(image.file, Member):
                images.check_finished(
                    header,
                    lambda n: image.file.read_range(max(0, size - n), size).data,
                    image.file.name,
                )
            if deep:
                _count_oddities(part, role, with_room(image.nbytes, image.load), findings)
    return findings


def _count_oddities(part: SogPart, role: str, decoded: Array, findings: Findings) -> None:
    tables = part.tables

    def note(count: SupportsInt, what: str) -> None:
        if int(count):
            findings.note(f"{part.files[role].name}: {count} {what}")

    if role == "quats" and tables.version < 3:
        note(np.count_nonzero(decoded[:, 3] < FIRST_TAG), "bad rotation tags, read as no rotation")
    if role == "labels" and tables.palette_count:
        past = np.count_nonzero(palette.labels(decoded, tables) >= tables.palette_count)
        note(past, f"labels past the palette of {tables.palette_count}, read as zeros")
