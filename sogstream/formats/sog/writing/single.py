"""Writing one SOG scene: a bundle, or a folder."""

from __future__ import annotations

import io
import zipfile
from typing import BinaryIO

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.formats.records import BatchRecord
from sogstream.formats.sog.writing import meta
from sogstream.formats.sog.writing.encoding import check_writable, encode
from sogstream.formats.sog.writing.folders import INDEX, replacing
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.model.view import View


def write_sog(
    view: View,
    target: Location,
    progress: Progress,
    *,
    version: int | None,
    overwrite: bool,
    record: BatchRecord | None = None,
) -> None:
    """A bundle if the name ends in `.sog`; else a folder, named by itself or by its `meta.json`."""
    name = target.base_name
    if name == INDEX:
        raise OptionError(
            f"{target.name}: a Scene is one level, and a streamed scene needs all of them; "
            "use sogstream.convert on the streamed source"
        )
    check_writable(view, version)
    if name.lower().endswith(".sog"):

        def fill(file: BinaryIO) -> None:
            _zip(encode(view, version, progress, note=str(record) if record else None), file)

        return write_file(target, fill, overwrite=overwrite, origins=view.origins)
    folder = target.parent if name == meta.NAME else target
    with replacing(folder, meta.NAME, overwrite=overwrite, origins=view.origins) as (drafts, paths):
        drafts.write(files := encode(view, version, progress))
        paths += files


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
