"""Running a conversion's tasks on the dask scheduler that the user has chosen."""

from __future__ import annotations

import sys
from concurrent.futures import CancelledError
from typing import Any

from sogstream.chunks.monitor import Monitor
from sogstream.errors import DestinationError
from sogstream.store.work import Work
from sogstream.threads import CORES, abandonment, on_worker


def write_chunks(work: Work, monitor: Monitor) -> None:
    get = None if work.writer.folder.in_process else _chosen_scheduler()
    if get is None:  # one task would do it all, and it fills every core by itself
        work.writer.write_units(work.units(range(len(work.layout.view.pieces))), monitor)
        for writer, units in work.palettes():
            writer.write_units(units)
        return
    import dask.local
    import dask.threaded

    from sogstream.store.tasks import plan

    if hasattr(client := getattr(get, "__self__", None), "nthreads"):
        _run_on_cluster(client, work, monitor)
    elif get in (dask.threaded.get, dask.local.get_sync):
        dask.local.get_sync(*plan(work, 1, monitor))
    else:  # its tasks may run in other processes, out of the monitor's reach
        get(*plan(work, CORES))


def _chosen_scheduler() -> Any:
    """None unless the program has chosen one, or watches dask's tasks; and within such a task."""
    if "dask" not in sys.modules or on_worker():  # importing it takes as long as a small scene
        return None
    import dask.config
    import dask.local
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    # With nothing chosen, asking would import distributed, which is slow.
    may_have_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    chosen = get_scheduler() if may_have_chosen else None
    return chosen or (dask.local.get_sync if Callback.active else None)


def _run_on_cluster(client: Any, work: Work, monitor: Monitor) -> None:
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    from sogstream.store.tasks import plan

    tasks = plan(work, max(1, sum(client.nthreads().values())))
    futures = client.get(*tasks, sync=False) if tasks.outputs else []
    try:
        for future in as_completed(futures):
            if abandonment().is_set():
                raise CancelledError
            future.result()
            monitor.advance(1 / len(futures))
    except (KilledWorker, FutureCancelledError) as error:
        dying = "workers kept dying on one task, perhaps for lack of memory"
        cause = dying if isinstance(error, KilledWorker) else "the cluster dropped its tasks"
        raise DestinationError(
            f"{work.writer.folder.name} is unfinished: {cause}; run it again to finish it"
        ) from None
    finally:
        if client.status == "running":
            client.cancel(futures)
