"""Running a conversion's tasks on the dask scheduler that the user has chosen."""

from __future__ import annotations

import sys
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler

from sogstream.chunks.monitor import Monitor
from sogstream.errors import DestinationError
from sogstream.store.chunk_writer import ChunkWriter
from sogstream.store.layout import Layout
from sogstream.store.tasks import plan, takes_whole_parts
from sogstream.threads import CORES, has_one_core, on_worker

_BYTES_IN_FLIGHT = 48 * 2**20 * CORES


def write_chunks(
    layout: Layout, writer: ChunkWriter, present: Container[str], monitor: Monitor
) -> None:
    """Write every chunk whose key is not yet present."""
    get = None if writer.folder.in_process else _chosen_scheduler()
    client = getattr(get, "__self__", None)
    if hasattr(client, "nthreads"):
        _run_on_cluster(client, layout, writer, present, monitor)
    elif get is dask.local.get_sync or (get is None and has_one_core()):
        dask.local.get_sync(*plan(layout, writer, present, 1, monitor))
    elif get is not None:  # its tasks may run in other processes, out of the monitor's reach
        get(*plan(layout, writer, present, CORES))
    else:
        _run_on_threads(layout, writer, present, monitor.within())


def _chosen_scheduler() -> Any:
    """None for dask's default, threads; and within a task of the user's own."""
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return None  # asking dask would import distributed, which is slow
    get = None if on_worker() else get_scheduler()
    return None if get is dask.threaded.get else get


def _run_on_threads(
    layout: Layout, writer: ChunkWriter, present: Container[str], monitor: Monitor
) -> None:
    """These threads only wait: the work is on sogstream's pools. Their number bounds the memory."""
    waits = writer.folder.remote or layout.view.remote
    if takes_whole_parts(layout, CORES):  # each has enough images for several cores
        threads = max(1, CORES // 2) + waits
    else:
        largest = max((piece.part.count for piece in layout.view.pieces), default=1)
        threads = max(2, min(8 if waits else CORES, _BYTES_IN_FLIGHT // (16 * largest)))
    with ThreadPoolExecutor(threads, "sogstream-dask") as pool:
        try:
            dask.threaded.get(*plan(layout, writer, present, CORES, monitor), pool=pool)
        finally:
            monitor.stop()  # after a failure, nothing may go on writing


def _run_on_cluster(
    client: Any, layout: Layout, writer: ChunkWriter, present: Container[str], monitor: Monitor
) -> None:
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    tasks = plan(layout, writer, present, max(1, sum(client.nthreads().values())))
    futures = client.get(*tasks, sync=False) if tasks.outputs else []
    try:
        for future in as_completed(futures):
            monitor.check()
            future.result()
            monitor.advance(1 / len(futures))
    except (KilledWorker, FutureCancelledError) as error:
        dying = "workers kept dying on one task, perhaps for lack of memory"
        cause = dying if isinstance(error, KilledWorker) else "the cluster dropped its tasks"
        raise DestinationError(
            f"{writer.folder.name} is unfinished: {cause}; run it again to finish it"
        ) from None
    finally:
        if client.status == "running":
            client.cancel(futures)
