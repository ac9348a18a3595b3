"""Conversions as the command line runs them: one scene, or a batch of them side by side."""

from __future__ import annotations

import os
import posixpath
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from sogstream.chunks import selection
from sogstream.chunks.monitor import Monitor, Progress
from sogstream.chunks.view import View
from sogstream.destinations.files import OutputFile
from sogstream.destinations.locate import locate_folder
from sogstream.errors import OptionError, SogError, SourceError
from sogstream.extras import require
from sogstream.limits import Limits
from sogstream.opening import CHUNKS, open_view
from sogstream.redaction import without_secrets
from sogstream.scene import Fields
from sogstream.sources.files import Place
from sogstream.sources.locate import FailedPlace, Source, StorageOptions, locate, locate_many
from sogstream.threads import CORES

if TYPE_CHECKING:
    from sogstream.destinations.folders import Destination

FORMATS = ("zarr", "ply", "parquet")
_SOURCE_SUFFIXES = (".sog", ".ssog", ".zip", ".zarr")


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
    target = os.fspath(destination)
    kind = _checked_format(to or format_of(target) or "", target, options)
    place = locate(source, options.get("storage_options"), options.get("limits") or Limits())
    with Monitor(progress) as monitor:
        opening = partial(_open, place, options)
        return _convert(place, opening, target, kind, options, monitor, skip_finished=False)


def convert_many(
    sources: Source | Iterable[Source],
    folder: Destination,
    *,
    to: str = "zarr",
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> list[Outcome]:
    """Convert each scene of a list or a glob to `folder/<name>.<to>`, several at a time.

    A scene that fails does not stop the others: its outcome holds the error. Run it again and
    only what is left is done. The options are those of `convert`.
    """
    kind = _checked_format(to, os.fspath(folder), options)
    limits = options.get("limits") or Limits()
    places = locate_many(sources, options.get("storage_options"), limits, lenient=True)
    targets = [posixpath.join(os.fspath(folder), f"{name}.{kind}") for name in _names(places)]

    def attempt(place: Place, target: str) -> Outcome:
        share = monitor.within(1 / len(places))

        def opening() -> View:
            return share.result(openers.submit(_open, place, options))

        try:
            return _convert(place, opening, target, kind, options, share, skip_finished=True)
        except SogError as error:
            # Without its traceback, which would keep the scene's images alive.
            failure = type(error)(str(error))
            return Outcome(place.name, without_secrets(target), "failed", error=failure)
        finally:
            share.finish()

    waits = (
        any(place.remote for place in places) or "://" in targets[0] or "distributed" in sys.modules
    )
    threads = max(CORES, 8 if waits else 2)
    # Ctrl-C waits for the writers to clean up, but not for a stalled server to answer an `open`.
    openers = ThreadPoolExecutor(threads, "sogstream-open")
    try:
        with ThreadPoolExecutor(threads, "sogstream-batch") as pool, Monitor(progress) as monitor:
            return list(pool.map(attempt, places, targets))
    finally:
        openers.shutdown(wait=False)


def format_of(destination: str) -> str | None:
    """The format that a destination's suffix asks for."""
    suffix = posixpath.splitext(destination.rstrip("/\\"))[1][1:].lower()
    return suffix if suffix in FORMATS else None


def _checked_format(kind: str, target: str, options: Options) -> str:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if kind not in FORMATS:
        raise OptionError(
            f"{without_secrets(target)}: cannot tell what to write; "
            "expected .zarr, .ply or .parquet, or for a batch a folder that ends in /"
        )
    if kind != "zarr" and (options.get("packed") or options.get("compress")):
        raise OptionError(f"packed and compress are for Zarr stores, not for {kind}")
    if kind == "parquet":
        require("parquet")
    return kind


def _names(places: Sequence[Place]) -> list[str]:
    names = list(map(scene_name, places))
    taken: dict[str, Place] = {}
    for name, place in zip(names, places, strict=True):
        if isinstance(place, FailedPlace):
            continue
        if name.lower() in taken:  # some disks ignore case
            raise OptionError(
                f"{taken[name.lower()].name} and {place.name} have one name, {name}, and would "
                "be written to one place; convert them to different folders"
            )
        taken[name.lower()] = place
    return names


def scene_name(place: Place) -> str:
    path = posixpath.normpath(place.plain_name.replace("\\", "/"))
    if path.lower().endswith(".json"):
        path = posixpath.dirname(path)
    stem, suffix = posixpath.splitext(posixpath.basename(path))
    return stem if suffix.lower() in _SOURCE_SUFFIXES else stem + suffix


def _open(place: Place, options: Options) -> View:
    limits = options.get("limits") or Limits()
    view = open_view(place, options.get("lod", 0), options.get("chunks", CHUNKS), limits)
    view = view.select(options.get("fields"), options.get("sh_bands"))
    box = options.get("crop")
    return view if box is None else selection.cropped(view, *box)


def _convert(
    place: Place,
    opening: Callable[[], View],
    target: str,
    kind: str,
    options: Options,
    monitor: Monitor,
    *,
    skip_finished: bool,
) -> Outcome:
    started = time.perf_counter()
    monitor.check()
    view = opening()
    write = _write_store if kind == "zarr" else _write_file
    status: Literal["written", "skipped"]
    status = "written" if write(view, target, kind, options, monitor, skip_finished) else "skipped"
    seconds = time.perf_counter() - started
    return Outcome(place.name, without_secrets(target), status, len(view), view.level, seconds)


def _write_store(
    view: View, target: str, kind: str, options: Options, monitor: Monitor, skip_finished: bool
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
        from sogstream.export.ply import has_job
        from sogstream.export.ply import write_ply as write
    else:
        from sogstream.export.parquet import has_job
        from sogstream.export.parquet import write_parquet as write

    output = OutputFile(target, options.get("dest_storage_options"))
    job = view.job(kind) if skip_finished else None
    with suppress(SourceError):  # nothing is there
        if job is not None and has_job(output.place, job):
            return False
    write(view, output, monitor, overwrite=options.get("overwrite", False), job=job)
    return True
