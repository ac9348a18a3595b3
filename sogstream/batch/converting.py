"""Converting many scenes: a small one is one task, and a large one is a job of its own."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Unpack

from sogstream.api.conversion import Conversion, Options, Outcome
from sogstream.batch.naming import paired
from sogstream.engine.progress import Progress, reporting
from sogstream.errors import ClusterError, LimitError, NotFoundError, SogError
from sogstream.formats.listing import expand
from sogstream.io.background import in_background, result_of
from sogstream.io.locating import Source, locate_destination
from sogstream.io.location import Location
from sogstream.io.publishing import remove_stale_lock
from sogstream.redaction import without_secrets

SMALL_SCENE = 2**19  # splats
_SCENES_PER_PROCESS = 32  # that pay for starting it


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
    is_in_place: bool  # its result is beside it, among the user's own files

    @property
    def in_process(self) -> bool:
        return self.source.in_process or self.target.in_process

    @property
    def waits(self) -> bool:
        return self.source.remote or self.target.remote

    def convert(self, *, only_if_small: bool = False) -> Outcome | None:
        started, conversion = time.perf_counter(), self.conversion
        status: Literal["written", "skipped"] = "skipped"
        try:
            opening = partial(conversion.open, self.source, self.name)
            # Ctrl-C waits for writers to clean up, but not for a stalled server to answer this.
            view = result_of(in_background(opening)) if self.source.remote else opening()
            view = replace(view, in_batch=True)  # before its fingerprint is made, and kept
            job, only_own = conversion.job(view), self.is_in_place
            count = conversion.output.finished_count(self.target, job, only_own=only_own)
            if count is not None:
                remove_stale_lock(self.target)
            elif only_if_small and len(view) > SMALL_SCENE:
                return None
            else:
                status = "written"
                count = conversion.write(view, self.target, lambda _: None)
        except SogError as error:
            return self.failed(error)
        except MemoryError:
            return self.failed(LimitError(f"{self.name}: out of memory"))
        seconds = time.perf_counter() - started
        return Outcome(self.name, self.destination, status, count, view.level, seconds)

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
    return [
        Item(
            scene.entry,
            scene.location.name,
            home.child(path),
            posixpath.join(shown, path),
            conversion,
            is_in_place,
        )
        for scene, path, is_in_place in paired(scenes, home, to)
    ]


def run(items: list[Item], on_done: Callable[[int], None], *, processes: bool) -> list[Outcome]:
    """`on_done` is told how many scenes are done."""
    from sogstream.batch import scheduling
    from sogstream.engine import running

    scheduler, threads = running.chosen_scheduler(), running.thread_count()
    outcomes: dict[Item, Outcome] = {}

    def convert(runner: Callable[..., None], chosen: list[Item], *, only_if_small: bool) -> None:
        def record(place: int, result: Outcome | SogError | None) -> None:
            if result is not None:  # else it was too large
                item = left[place]
                outcomes[item] = item.failed(result) if isinstance(result, SogError) else result
                on_done(len(outcomes))

        if left := [item for item in chosen if item not in outcomes]:
            calls = [partial(item.convert, only_if_small=only_if_small) for item in left]
            runner("convert", calls, record)

    one_task_each = partial(convert, only_if_small=True)
    local = [item for item in items if not item.waits]
    remote = [item for item in items if item.waits]
    if processes and threads > 1 and len(local) >= _SCENES_PER_PROCESS * threads:
        one_task_each(scheduling.in_processes, [item for item in local if item.source.is_local])
    if scheduler is None and len(local) >= 2 * threads:
        one_task_each(partial(scheduling.on_threads, waits=False), local)
    if scheduler is None and len(remote) > 1:
        one_task_each(scheduling.on_waiting_threads, remote)
    with scheduling.keeping_local_workers(scheduler):
        if scheduler is not None:
            portable = [item for item in items if not item.in_process]
            one_task_each(partial(scheduling.on_scheduler, scheduler), portable)
        # The rest are large, or too few to keep all threads busy. Each is a job of its own.
        jobs = [item for item in items if item not in outcomes]
        convert(partial(scheduling.on_threads, waits=True), jobs, only_if_small=False)
        # A cluster also blames the jobs that ran beside a deadly one, so each goes again alone.
        for item in jobs if len(jobs) > 1 else ():
            if isinstance(outcomes[item].error, ClusterError):
                outcomes[item] = item.convert() or outcomes[item]
    return [outcomes[item] for item in items]
