"""Running a batch: small local scenes in processes, and the rest on threads."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Unpack

from sogstream.batch.naming import paired
from sogstream.chunks.monitor import Monitor, Progress
from sogstream.chunks.view import View
from sogstream.conversion import (
    Options,
    Outcome,
    checked_format,
    cropped_view,
    selected_view,
    write_view,
)
from sogstream.errors import SogError
from sogstream.limits import Limits
from sogstream.redaction import without_secrets
from sogstream.sources.files import Place
from sogstream.sources.local import LocalPlace
from sogstream.sources.locate import Source, locate_many
from sogstream.threads import CORES, abandonable, on_one_core, result_of, run_now

if TYPE_CHECKING:
    from sogstream.destinations.folders import Destination

_SMALL_SCENE = 2**19
_SCENES_PER_PROCESS = 32


def convert_many(
    sources: Source | Iterable[Source],
    folder: Destination,
    *,
    to: str = "zarr",
    processes: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> list[Outcome]:
    """Convert each scene of a list or a glob to `folder/<name>.<to>`, several at a time.

    A scene that fails does not stop the others: its outcome holds the error. Run it again and
    only what is left is done. With `processes`, many small local scenes are converted in a
    process for each core, whatever dask's scheduler is; the calling script then needs an
    `if __name__ == "__main__"` guard. The other options are those of `convert`.
    """
    kind = checked_format(to, options)
    if not isinstance(fields := options.get("fields"), str | None):  # every scene needs them
        options["fields"] = tuple(fields)
    limits = options.get("limits") or Limits()
    places = locate_many(sources, options.get("storage_options"), limits, lenient=True)
    places, targets = paired(places, os.fspath(folder), kind)
    jobs = [_Job(*pair, kind, options) for pair in zip(places, targets, strict=True)]
    outcomes: dict[_Job, Outcome] = {}
    with Monitor(progress) as monitor:
        if processes:
            outcomes.update(_run_in_processes(jobs, monitor))
        left = [job for job in jobs if job not in outcomes]
        outcomes.update(_run_on_threads(left, monitor.within(len(left) / len(jobs))))
    return [outcomes[job] for job in jobs]


@dataclass(frozen=True, eq=False)
class _Job:
    place: Place
    target: str
    kind: str
    options: Options

    @property
    def waits(self) -> bool:
        return self.place.remote or "://" in self.target

    def open(self) -> View:
        return selected_view(self.place, self.options)

    def write(self, view: View, monitor: Monitor, started: float) -> Outcome:
        how = self.target, self.kind, self.options
        return write_view(
            cropped_view(view, self.options), *how, monitor, started, skip_finished=True
        )

    def failed(self, error: SogError) -> Outcome:
        # Without its traceback, which would keep the scene's images alive.
        failure = type(error)(str(error))
        return Outcome(self.place.name, without_secrets(self.target), "failed", error=failure)

    def run_if_small(self) -> Outcome | None:
        started = time.perf_counter()
        try:
            with on_one_core():
                view = self.open()
                return self.write(view, Monitor(), started) if _is_small(view) else None
        except SogError as error:
            return self.failed(error)


def _is_small(view: View) -> bool:
    return len(view) <= _SMALL_SCENE


def _run_in_processes(jobs: list[_Job], monitor: Monitor) -> dict[_Job, Outcome]:
    """Those that are local and small, if there are enough to pay for starting the processes."""
    local = [job for job in jobs if isinstance(job.place, LocalPlace) and not job.waits]
    if CORES == 1 or len(local) < _SCENES_PER_PROCESS * CORES:
        return {}
    from sogstream.batch.processes import map_in_processes

    outcomes = {}
    with closing(map_in_processes(_Job.run_if_small, local)) as results:
        for job, outcome in zip(local, results, strict=False):
            if outcome is not None:
                outcomes[job] = outcome
                monitor.advance(1 / len(jobs))
    return outcomes


def _run_on_threads(jobs: list[_Job], monitor: Monitor) -> dict[_Job, Outcome]:
    waits = any(job.waits for job in jobs)
    threads = max(CORES, 8 if waits or "distributed" in sys.modules else 2)

    def run(job: _Job) -> Outcome:
        started, share = time.perf_counter(), monitor.within(1 / len(jobs))
        try:
            opening: Callable[..., Future[View]] = openers.submit if job.place.remote else run_now
            view = result_of(opening(abandonable, ended, job.open))
            alone = _is_small(view) and len(jobs) >= 2 * threads and not waits
            with on_one_core() if alone else nullcontext():
                return job.write(view, share, started)
        except SogError as error:
            return job.failed(error)
        finally:
            share.finish()

    # Ctrl-C waits for the writers to clean up, but not for a stalled server to answer an `open`.
    ended = threading.Event()
    openers = ThreadPoolExecutor(threads, "sogstream-open")
    writers = ThreadPoolExecutor(threads, "sogstream-batch")
    try:
        return dict(zip(jobs, writers.map(partial(abandonable, ended, run), jobs), strict=True))
    finally:
        ended.set()
        writers.shutdown(cancel_futures=True)
        openers.shutdown(wait=False)
