"""Writing one SOG scene: a bundle, or a folder."""

from __future__ import annotations

import io
import zipfile
from typing import Any, BinaryIO

from sogstream.formats.records import BatchRecord, record_of_tail
from sogstream.formats.sog.writing import meta
from sogstream.formats.sog.writing.encoding import check_palette, check_writable, encode
from sogstream.formats.sog.writing.folders import replacing
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.view import View


def check_options(sog_version: int | None = None, palette: int | None = None, **_: object) -> None:
    check_palette(palette, sog_version or 3)  # a source of version 3 allows its larger palettes


def write(
    view: View,
    target: Location,
    request: Request,
    *,
    sog_version: int | None = None,
    **options: Any,
) -> None:
    """A bundle if the name ends in `.sog`; else a folder, named by itself or by its `meta.json`."""
    name = target.base_name
    check_writable(view, sog_version, options.get("palette"))
    overwrite, origins, record = request.overwrite, view.origins, request.record(view)

    def files() -> dict[str, bytes]:
        note = str(record) if record else None
        return encode(view, sog_version, request.progress, note, **options)

    if name.lower().endswith(".sog"):
        write_file(target, lambda file: _zip(files(), file), overwrite=overwrite, origins=origins)
    else:
        folder = target.parent if name == meta.NAME else target
        with replacing(folder, meta.NAME, overwrite=overwrite, origins=origins) as (drafts, paths):
            drafts.write(encoded := files())
            paths += encoded


def read_record(target: Location) -> BatchRecord | None:
    return record_of_tail(target, rb"\APK\x05\x06")


def _zip(files: dict[str, bytes], file: BinaryIO) -> None:
    # An upload cannot seek back to a member's header, so then the archive is made in memory.
    target = file if file.seekable() else io.BytesIO()
    with zipfile.ZipFile(target, "w") as archive:
        for name in list(files):
            member = zipfile.ZipInfo(name)  # its date is fixed, so equal scenes give equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, files.pop(name))
    if isinstance(target, io.BytesIO):
        file.write(target.getbuffer())
