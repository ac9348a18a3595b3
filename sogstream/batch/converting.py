"""Converting many scenes: a small scene is one task, and a large scene runs jobs of its own."""

from __future__ import annotations

import logging
import os
import posixpath
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Unpack

from sogstream.api.conversion import Conversion, Options, Outcome
from sogstream.batch.naming import paired
from sogstream.engine.progress import Progress, reporting
from sogstream.errors import ClusterError, ExistsError, LimitError, NotFoundError, SogError
from sogstream.formats.listing import expand
from sogstream.io.background import in_background, result_of
from sogstream.io.locating import Source, locate_destination
from sogstream.io.location import Location
from sogstream.io.origins import SourceGuard, origin_of
from sogstream.io.publishing import remove_stale_lock
from sogstream.redaction import without_secrets
from sogstream.text import printable

SMALL_SCENE = 2**19  # splats

_log = logging.getLogger("sogstream")


def convert_many(
    sources: Source | Iterable[Source],
    folder: str | os.PathLike[str],
    *,
    to: str = "zarr",
    recursive: bool = False,
    processes: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> list[Outcome]:
    """Convert each scene of a list or a glob to `folder/<name>.<to>`, several at a time.

    With `recursive`, the sources are folders, and every scene under them keeps its path. A scene
    that fails does not stop the others: its outcome holds the error. Run it again and only what is
    left is done. With `processes`, many small local scenes are converted in a process for each
    core; the calling script then needs an `if __name__ == "__main__"` guard. The other options
    are those of `convert`.
    """
    items = plan(sources, folder, to, recursive, options)
    with reporting(progress) as report:
        return run(items, lambda done: report(done / len(items)), processes=processes)


@dataclass(frozen=True, eq=False)
class Item:
    """One scene of a batch."""

    source: Location
    name: str
    target: Location
    destination: str  # as the user would write it
    conversion: Conversion
    is_in_place: bool  # the result is beside the source, among the user's own files
    refusal: ExistsError | None  # if writing the result would replace a source of the batch

    @property
    def in_process(self) -> bool:
        return self.source.in_process or self.target.in_process

    @property
    def waits(self) -> bool:
        return self.source.remote or self.target.remote

    def run(self, *, only_if_small: bool) -> Outcome | None:
        started, conversion = time.perf_counter(), self.conversion
        status: Literal["written", "skipped"] = "skipped"
        version = None
        try:
            opening = partial(conversion.open, self.source, self.name)
            # Ctrl-C waits for writers to clean up, but not for a stalled server to answer this.
            view = result_of(in_background(opening)) if self.source.remote else opening()
            fingerprint, only_own = conversion.fingerprint(view), self.is_in_place
            count = conversion.output.finished_count(self.target, fingerprint, only_own=only_own)
            if count is not None:
                remove_stale_lock(self.target)
            elif self.refusal:
                return self.failed(self.refusal)
            elif only_if_small and len(view) > SMALL_SCENE:
                return None
            else:
                status = "written"
                count, version = conversion.write(view, self.target, lambda _: None, in_batch=True)
        except ClusterError:
            raise  # the runner tries the scene again, alone
        except SogError as error:
            return self.failed(error)
        except MemoryError:
            return self.failed(LimitError(f"{self.name}: out of memory"))
        seconds = time.perf_counter() - started
        return Outcome(
            self.name, self.destination, status, count, view.level, seconds, version=version
        )

    def failed(self, error: SogError) -> Outcome:
        # Without its traceback, which would keep the scene's images alive.
        return Outcome(self.name, self.destination, "failed", error=type(error)(str(error)))


def plan(
    sources: Source | Iterable[Source],
    folder: str | os.PathLike[str],
    to: str,
    recursive: bool,
    options: Options,
) -> list[Item]:
    conversion, storage = Conversion(to, options), options.get("storage_options")
    scenes = expand(sources, storage, conversion.limits, recursive=recursive, lenient=True)
    if not scenes:
        raise NotFoundError(
            "no scene was found: expected .sog bundles, or folders with a meta.json or an index"
        )
    home = locate_destination(folder, options.get("dest_storage_options"))
    shown = without_secrets(os.fspath(folder))
    pairs, protected = paired(scenes, home, to)
    guard = SourceGuard(origin_of(scene.entry) for scene in protected)
    return [
        Item(
            scene.entry,
            scene.location.name,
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
    """`on_done` is told how many scenes are done."""
    from sogstream.batch.scheduling import run_each

    outcomes: dict[int, Outcome] = {}

    def record(place: int, result: Outcome | ClusterError) -> None:
        outcome = items[place].failed(result) if isinstance(result, ClusterError) else result
        if outcome.status == "skipped":
            _log.info("skipped %s: its result is finished", printable(outcome.source))
        outcomes[place] = outcome
        on_done(len(outcomes))

    run_each("convert", items, record, processes=processes)
    return [outcomes[place] for place in range(len(items))]
