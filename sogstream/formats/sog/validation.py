"""Validating a SOG scene: finding all of its faults in one run."""

from collections.abc import Sequence
from functools import partial
from typing import SupportsInt

import numpy as np

from sogstream.engine.loading import load
from sogstream.errors import ClusterError, FormatError
from sogstream.formats.findings import Finding, Findings
from sogstream.formats.sog import images, palette
from sogstream.formats.sog.decoders import FIRST_TAG
from sogstream.formats.sog.index import parse_index
from sogstream.formats.sog.opening import open_listed_part, open_part, sog_parts
from sogstream.formats.sog.parts import SogImage, SogPart, fetch_header
from sogstream.formats.sog.tables import Tables
from sogstream.formats.table import SceneFile, reader_of
from sogstream.io.background import gather
from sogstream.io.origins import origin_of
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.joining import concatenate
from sogstream.model.view import View


def check_single(document: SceneFile, limits: Limits, findings: Findings, *, deep: bool) -> None:
    _check_images([open_part(document, limits, findings)], findings, deep=deep)


def check_streamed(document: SceneFile, limits: Limits, findings: Findings, *, deep: bool) -> None:
    """Check every level of a streamed scene, and its environment."""
    index = parse_index(document.content, document.location.name, limits, findings)

    def opened(listed: tuple[str, int | None]) -> tuple[Findings, View | None]:
        of_file = Findings(go_on=True)
        with of_file.check():
            file, view = open_listed_part(index, document, listed, limits, of_file)
            if not file.is_document:
                reader_of(file).validate(file, limits, of_file, deep)
            return of_file, view
        return of_file, None

    for level in index.readable_levels:
        with findings.check():
            index.check_level(level)
        found = gather(opened, index.parts_of(level), at=document.location)
        findings.found += [finding for of_file, _ in found for finding in of_file.found]
        views = [view for _, view in found if view is not None]
        if parts := [part for view in views for part in sog_parts(view)]:
            _check_images(parts, findings, deep=deep)
        if views:
            with findings.check():  # refuses parts that cannot be one scene
                concatenate(views, index.name)
        if len(views) == len(found):
            with findings.check():
                index.check_parts(level, sum(map(len, views)))


def _check_images(parts: Sequence[SogPart], findings: Findings, *, deep: bool) -> None:
    checks = [
        # A count or bands of 0 means that the JSON has an error, which is reported already.
        partial(_check_image, part.image(role), part.tables, deep, has_size=bool(size))
        for part in parts
        for role in part.files
        for size in [part.sh_bands if role == "centroids" else part.count]
    ]
    if deep:
        from sogstream.engine.running import run_calls
        from sogstream.engine.sharing import requiring

        try:
            with requiring([origin_of(parts[0].location)]):
                found = run_calls("validate", checks, here=parts[0].location.in_process)
        except ClusterError as error:
            raise ClusterError(f"{parts[0].name}: {error}") from None
    else:
        found = gather(lambda check: check(), checks, at=parts[0].location)
    findings.found += [finding for of_file in found for finding in of_file]


def _check_image(image: SogImage, tables: Tables, deep: bool, *, has_size: bool) -> list[Finding]:
    findings, file = Findings(go_on=True), image.file.location
    with findings.check():
        header, size = fetch_header(file)
        if header.size is not None and header.size > size:
            raise FormatError(f"{file.name} is truncated: it has {size} of {header.size} bytes")
        if has_size:
            image.check(header)
            for note in images.oddities(header, file.name, image.role, tables):
                findings.note(note)
            if deep:
                _count_oddities(image, tables, load(image), findings)
            elif not image.file.has_crc:
                images.check_finished(
                    header, lambda length: file.read_range(max(0, size - length), size), file.name
                )
    return findings.found


def _count_oddities(image: SogImage, tables: Tables, decoded: Array, findings: Findings) -> None:
    def note(count: SupportsInt, what: str) -> None:
        if int(count):
            findings.note(f"{image.name}: {count} {what}")

    if image.role == "quats" and tables.version < 3:
        note(np.count_nonzero(decoded[:, 3] < FIRST_TAG), "bad rotation tags, read as no rotation")
    if image.role == "labels" and tables.palette_count:
        past = np.count_nonzero(palette.labels(decoded, tables) >= tables.palette_count)
        note(past, f"labels past the palette of {tables.palette_count}, read as zeros")
