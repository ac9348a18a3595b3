"""A real dask cluster that listens only on loopback."""

import logging
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_client(workers=2, threads=1, *, set_as_default=True, **options):
    """The client of a new LocalCluster, which gets the other options."""
    options |= {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **options) as cluster,
        Client(cluster, set_as_default=set_as_default) as client,
    ):
        yield client
