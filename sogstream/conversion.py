"""One conversion as the command line runs it: open, crop, select, write."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from sogstream.chunks.cropping import cropped
from sogstream.chunks.monitor import Monitor, Progress
from sogstream.chunks.view import View
from sogstream.destinations.files import OutputFile
from sogstream.destinations.locate import locate_folder
from sogstream.errors import ExistsError, OptionError, SogError, SourceError
from sogstream.extras import require
from sogstream.limits import Limits
from sogstream.opening import CHUNKS, open_view
from sogstream.redaction import without_secrets
from sogstream.scene import Fields
from sogstream.sources.files import Place
from sogstream.sources.locate import Source, StorageOptions, locate

if TYPE_CHECKING:
    from sogstream.destinations.folders import Destination

FORMATS = ("zarr", "ply", "parquet")


class Options(TypedDict, total=False):
    """What `convert` and `convert_many` pass on to `open`, `crop`, `select` and the writer."""

    lod: int | str
    chunks: int
    storage_options: StorageOptions
    limits: Limits | None
    crop: tuple[Sequence[float], Sequence[float]] | None
    fields: Fields
    sh_bands: int | None
    packed: bool
    compress: bool
    overwrite: bool
    dest_storage_options: StorageOptions


@dataclass(frozen=True)
class Outcome:
    """What became of one scene."""

    source: str
    destination: str
    status: Literal["written", "skipped", "failed"]
    """`skipped` if a finished result of the same source and options was there."""
    count: int = 0
    """The splats in the result."""
    lod: int | str | None = None
    """The level that was written, if the scene is streamed."""
    seconds: float = 0.0
    error: SogError | None = None


def convert(
    source: Source,
    destination: Destination,
    *,
    to: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Outcome:
    """Open, crop, select and write a scene, in the format of `to` or the destination's suffix."""
    started, target = time.perf_counter(), os.fspath(destination)
    suffix = format_of(target)
    if not (to or suffix) or (to and suffix and to != suffix):
        wanted = f".{to}" if to else ".zarr, .ply or .parquet"
        raise OptionError(f"{without_secrets(target)}: expected a name that ends in {wanted}")
    kind = checked_format(to or suffix or "", options)
    place = locate(source, options.get("storage_options"), options.get("limits") or Limits())
    with Monitor(progress) as monitor:
        view = cropped_view(selected_view(place, options), options)
        return write_view(view, target, kind, options, monitor, started, skip_finished=False)


def format_of(destination: str) -> str | None:
    """The format that a destination's suffix asks for."""
    suffix = posixpath.splitext(destination.rstrip("/\\"))[1][1:].lower()
    return suffix if suffix in FORMATS else None


def checked_format(kind: str, options: Options) -> str:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if kind not in FORMATS:
        raise OptionError(f"the format to write is {kind!r}; expected {', '.join(FORMATS)}")
    if kind != "zarr" and (options.get("packed") or options.get("compress")):
        raise OptionError(f"packed and compress are for Zarr stores, not for {kind}")
    if kind == "parquet":
        require("parquet")
    return kind


def selected_view(place: Place, options: Options) -> View:
    limits = options.get("limits") or Limits()
    view = open_view(place, options.get("lod", 0), options.get("chunks", CHUNKS), limits)
    return view.select(options.get("fields"), options.get("sh_bands"))


def cropped_view(view: View, options: Options) -> View:
    box = options.get("crop")
    return view if box is None else cropped(view, *box)


def write_view(
    view: View,
    target: str,
    kind: str,
    options: Options,
    monitor: Monitor,
    started: float,
    *,
    skip_finished: bool,
) -> Outcome:
    if kind == "zarr":
        written = _write_store(view, target, options, monitor, skip_finished)
    else:
        written = _write_file(view, target, kind, options, monitor, skip_finished)
    status: Literal["written", "skipped"] = "written" if written else "skipped"
    seconds = time.perf_counter() - started
    return Outcome(view.name, without_secrets(target), status, len(view), view.level, seconds)


def _write_store(
    view: View, target: str, options: Options, monitor: Monitor, skip_finished: bool
) -> bool:
    from sogstream.store.writing import write_store

    return write_store(
        view,
        locate_folder(target, options.get("dest_storage_options")),
        monitor,
        packed=options.get("packed", False),
        compress=options.get("compress", False),
        overwrite=options.get("overwrite", False),
        skip_finished=skip_finished,
    )


def _write_file(
    view: View, target: str, kind: str, options: Options, monitor: Monitor, skip_finished: bool
) -> bool:
    write: Callable[..., None]
    if kind == "ply":
        from sogstream.export.ply import stamped_job
        from sogstream.export.ply import write_ply as write
    else:
        from sogstream.export.parquet import stamped_job
        from sogstream.export.parquet import write_parquet as write

    output = OutputFile(target, options.get("dest_storage_options"))
    job = view.job(kind) if skip_finished else None
    with suppress(SourceError):  # nothing is there
        if job is not None:
            if (found := stamped_job(output.place)) == job:
                return False
            if found is None:  # such as a trainer's own PLY: the user never named this file
                raise ExistsError(
                    f"{output.place.name} exists, and no batch wrote it, so none will replace it; "
                    "move it, or convert that scene on its own with overwrite"
                )
    write(view, output, monitor, overwrite=options.get("overwrite", False), job=job)
    return True
