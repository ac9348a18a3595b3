"""Many conversions side by side, each with its own outcome."""

from __future__ import annotations

import os
import posixpath
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Unpack

from sogstream.chunks.finding import DOCUMENT_NAMES
from sogstream.chunks.monitor import Monitor, Progress
from sogstream.chunks.view import View
from sogstream.conversion import Options, Outcome, checked_format, selected_view, write_view
from sogstream.errors import OptionError, SogError
from sogstream.limits import Limits
from sogstream.redaction import without_secrets
from sogstream.sources.files import Place
from sogstream.sources.locate import FailedPlace, Source, local_path, locate_many
from sogstream.threads import CORES, abandonable, on_one_core, result_of, run_now

if TYPE_CHECKING:
    from sogstream.destinations.folders import Destination

_SOURCE_SUFFIXES = (".sog", ".ssog", ".zip", ".zarr")
_SMALL_SCENE = 2**19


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
    kind = checked_format(to, options)
    if isinstance(fields := options.get("fields"), Iterator):  # every scene needs them
        options["fields"] = tuple(fields)
    limits = options.get("limits") or Limits()
    places = locate_many(sources, options.get("storage_options"), limits, lenient=True)
    places, targets = _paired(places, os.fspath(folder), kind)

    waits = any(place.remote for place in places) or "://" in targets[0]
    threads = max(CORES, 8 if waits or "distributed" in sys.modules else 2)

    def attempt(place: Place, target: str) -> Outcome:
        started, share = time.perf_counter(), monitor.within(1 / len(places))
        try:
            opening: Callable[..., Future[View]] = openers.submit if place.remote else run_now
            view = result_of(opening(abandonable, ended, selected_view, place, options))
            small = len(view) <= _SMALL_SCENE and len(places) >= 2 * threads and not waits
            with on_one_core() if small else nullcontext():
                return write_view(view, target, kind, options, share, started, skip_finished=True)
        except SogError as error:
            # Without its traceback, which would keep the scene's images alive.
            failure = type(error)(str(error))
            return Outcome(place.name, without_secrets(target), "failed", error=failure)
        finally:
            share.finish()

    # Ctrl-C waits for the writers to clean up, but not for a stalled server to answer an `open`.
    ended = threading.Event()
    openers = ThreadPoolExecutor(threads, "sogstream-open")
    writers = ThreadPoolExecutor(threads, "sogstream-batch")
    try:
        with Monitor(progress) as monitor:
            return list(writers.map(partial(abandonable, ended, attempt), places, targets))
    finally:
        ended.set()
        writers.shutdown(cancel_futures=True)
        openers.shutdown(wait=False)


def _paired(places: Sequence[Place], folder: str, kind: str) -> tuple[list[Place], list[str]]:
    """The scenes to convert, and where each goes."""
    local = local_path(folder)
    if local and any(os.path.isfile(os.path.join(local, name)) for name in DOCUMENT_NAMES):
        raise OptionError(f"{folder} is a scene or a store; a batch needs a folder of its own")
    # On a rerun, a glob over the destination also matches the results of its other matches.
    home = os.path.realpath(local) if local is not None else without_secrets(folder).rstrip("/")
    results = {
        result
        for place in places
        if (result := f"{home}/{_scene_name(place)}.{kind}") != place.address
    }
    scenes = [place for place in places if place.address not in results]
    return scenes, [posixpath.join(folder, f"{name}.{kind}") for name in _names(scenes)]


def _names(places: Sequence[Place]) -> list[str]:
    names = list(map(_scene_name, places))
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


def _scene_name(place: Place) -> str:
    path = posixpath.normpath(place.plain_name.replace("\\", "/"))
    if path.lower().endswith(".json"):
        path = posixpath.dirname(path)
    stem, suffix = posixpath.splitext(posixpath.basename(path))
    return stem if suffix.lower() in _SOURCE_SUFFIXES else stem + suffix
