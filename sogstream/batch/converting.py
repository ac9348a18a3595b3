"""Converting many scenes: a small scene is one task, and a large scene starts whole jobs.

Skipping a finished bundle on S3 takes four requests, and one more each if its `meta.json` is not
its last member or omits `shN.count` or `shN.bands`. A streamed result also takes a listing and a
request for each part, and one that has lost a file is written again with `overwrite`.
"""

from __future__ import annotations

import logging
import os
import posixpath
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from sogstream.api.conversion import Conversion, Opened, Outcome
from sogstream.api.opening import Sources, as_sources
from sogstream.api.outputs import Output
from sogstream.batch.naming import paired
from sogstream.engine.progress import Progress, Reporting, unreported
from sogstream.errors import ClusterError, ExistsError, LimitError, NotFoundError, SogError
from sogstream.formats.listing import Found, Search, expand
from sogstream.formats.table import format_for, with_formats
from sogstream.io.background import in_background, result_of
from sogstream.io.locating import check_options_are_used, locate_destination
from sogstream.io.location import Location
from sogstream.io.origins import SourceGuard
from sogstream.io.publishing import remove_stale_lock
from sogstream.notes import taking_notes
from sogstream.redaction import describe, without_secrets
from sogstream.text import printable

SMALL_SCENE = 2**19  # splats

# Code in these folders is not the user's own.
_LIBRARIES = (
    str(Path(__file__).parents[1]) + os.sep,
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    "<frozen",
)

_log = logging.getLogger("sogstream")


@with_formats
def convert_many(
    sources: Sources,
    folder: str | os.PathLike[str],
    *,
    to: str = "zarr",
    recursive: bool = False,
    formats: str | Iterable[str] | None = None,
    processes: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> list[Outcome]:
    """Convert many scenes, several at a time, each to a result of its own.

    A scene that fails does not stop the others: its outcome holds the error. Run the batch again,
    and only what is left is done. A finished result of the same source and options is skipped,
    even with `overwrite`; one whose source or options have changed needs `overwrite`. A batch never
    replaces one of its sources, nor a file that no batch wrote. It runs on the dask cluster, if a
    `Client` is active.

    Args:
        sources: A list of Scenes and of what `open` takes, or a glob.
        folder: A path or an fsspec URL. `scan.sog` becomes `folder/scan.zarr`, and so on.
        to: One of {written}. `sog` is a bundle.
        recursive: The sources are folders. Convert every scene under them, and keep its path.
        formats: What `recursive` looks for, as in `find`; by default `sog` and `zarr`.
        processes: Convert many small local scenes in a process for each core. The calling script
            then needs an `if __name__ == "__main__":` guard.
        progress: A function that is told the fraction of scenes done.
        **options: Every keyword option of `convert`, applied to each scene.

    Returns:
        An `Outcome` for each scene, in order.

    Raises:
        NotFoundError: There is no scene to convert.
        OptionError: An option cannot be used, or two scenes would have one result.
        ClusterError: A worker does not see the client's local sources or folder.

    Example:
        >>> for run in range(2):
        ...     outcomes = sogstream.convert_many("assets/fixtures/v2-*.sog", "out", to="ply")
        ...     print(outcomes[0].status, outcomes[0].destination)
        written out/v2-sh0.ply
        skipped out/v2-sh0.ply
    """
    search = Search.of(recursive, formats)
    items = plan(sources, folder, to, search, options)
    if search and search.advice():
        _log.info(search.advice())
    with Reporting(progress) as report:
        return run(items, lambda done: report(done / len(items)), processes=processes)


@dataclass(frozen=True, eq=False)
class Item:
    """One scene of a batch."""

    source: Found
    folder: Location  # of the whole batch
    target: Location
    destination: str  # as the user would write it
    conversion: Conversion
    is_in_place: bool  # the result is beside the source, among the user's own files
    refusal: ExistsError | None  # if writing the result would replace a source of the batch

    @property
    def in_process(self) -> bool:
        others = self.conversion.steps.others
        return self.source.in_process or self.target.in_process or any(o.in_process for o in others)

    @property
    def waits(self) -> bool:
        return self.source.remote or self.target.remote

    def run(self, *, only_if_small: bool) -> Outcome | None:
        started = time.perf_counter()
        conversion = self.conversion
        status: Literal["written", "skipped"] = "skipped"
        name = self.source.location.name
        version, notes = None, list[str]()
        try:
            opening = partial(conversion.open, self.source)
            # Opening in the background lets Ctrl-C end the wait for a stalled server.
            opened = result_of(in_background(opening)) if self.source.remote else opening()
            count = conversion.output.finished_count(
                self.target, opened.fingerprint, only_own=self.is_in_place
            )
            if count is not None:
                remove_stale_lock(self.target)
            elif self.refusal:
                return self.failed(self.refusal)
            elif only_if_small and len(opened.view) > SMALL_SCENE:
                return None
            else:
                status = "written"
                with taking_notes() as notes:
                    count, version = self._write(opened)
        except ClusterError:
            raise  # the runner tries the scene again, alone
        except SogError as error:
            return self.failed(error)
        except MemoryError:
            return self.failed(LimitError(f"{name}: out of memory"))
        seconds = time.perf_counter() - started
        return Outcome(
            name, self.destination, status, count, opened.lod, seconds, None, version, (*notes,)
        )

    def failed(self, error: SogError) -> Outcome:
        # The error is copied without its traceback, which would keep the scene's buffers alive.
        bare = type(error)(error.message).spelt_for_convert()
        return Outcome(self.source.location.name, self.destination, "failed", error=bare)

    def _write(self, opened: Opened) -> tuple[int, int | None]:
        from sogstream.batch.scheduling import running_users_code

        write = partial(self.conversion.write, opened, self.target, unreported, in_batch=True)
        if self.conversion.steps.apply is None:
            return write()
        try:
            with running_users_code():
                return write()
        except (ClusterError, MemoryError, CancelledError):
            raise
        except Exception as error:  # the function's lazy arrays fail only as they are written
            # Only the places are told: a traceback's messages and source lines may hold secrets.
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            own = [place for place in places if not place.startswith(_LIBRARIES)]
            if isinstance(error, SogError):
                raise type(error)(error.message + f" (at {own[-1]})") if own else error from None
            _log.info(
                "apply failed on %s, at:\n  %s", printable(opened.view.name), "\n  ".join(places)
            )
            cause = f"{type(error).__name__}: {describe(error, {})} (at {(own or places)[-1]})"
            raise SogError(f"{opened.view.name}: apply failed with {cause}") from None


def plan(
    sources: Sources,
    folder: str | os.PathLike[str],
    to: str,
    search: Search | None,
    options: Mapping[str, Any],
) -> list[Item]:
    conversion = Conversion(partial(Output, format_for("", to)), options)
    storage = options.get("storage_options")
    listed = as_sources(sources)
    read = [*listed, options.get("align")]
    check_options_are_used(read, storage, folder, options.get("dest_storage_options"))
    conversion.steps.open_other(storage, conversion.limits)
    scenes = expand(listed, storage, conversion.limits, search=search, lenient=True)
    if not scenes:
        raise NotFoundError(
            "no scene was found: "
            + ((search and search.advice()) or "expected .sog bundles, scene folders or stores")
        )
    home = locate_destination(folder, options.get("dest_storage_options"))
    shown = without_secrets(os.fspath(folder))
    pairs, protected = paired(scenes, home, conversion.output.format.writes[0])
    sources_read = [*protected, *map(Found.of, conversion.steps.others)]
    guard = SourceGuard(origin for scene in sources_read for origin in scene.origins)
    return [
        Item(
            scene,
            home,
            home.child(path),
            posixpath.join(shown, path),
            conversion,
            is_in_place,
            _refusal(guard, home.child(path)),
        )
        for scene, path, is_in_place in pairs
    ]


def _refusal(guard: SourceGuard, target: Location) -> ExistsError | None:
    try:
        guard.refuse_replacing(target)
    except ExistsError:
        return ExistsError(f"{target.name} is, or holds, a source of this batch; write elsewhere")
    return None


def run(items: list[Item], on_done: Callable[[int], None], *, processes: bool) -> list[Outcome]:
    """Convert the items. `on_done` is called with the number of scenes that are done."""
    from sogstream.batch.scheduling import run_each

    outcomes: dict[int, Outcome] = {}

    def record(place: int, result: Outcome | ClusterError) -> None:
        outcome = items[place].failed(result) if isinstance(result, ClusterError) else result
        if outcome.status == "skipped":
            _log.info("skipped %s: its result is finished", printable(outcome.source))
        outcomes[place] = outcome
        on_done(len(outcomes))

    run_each("convert", items, record, processes=processes, destination=items[0].folder)
    return [outcomes[place] for place in range(len(items))]
