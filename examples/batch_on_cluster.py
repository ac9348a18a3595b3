"""Convert many scenes to Zarr stores on a dask cluster. A rerun does only what is left.

python examples/batch_on_cluster.py ["GLOB" [FOLDER]]
"""

import sys
from pathlib import Path

from dask.distributed import Client

import sogstream

FIXTURES = Path(__file__).resolve().parents[1] / "assets/fixtures"


def main(sources: str = f"{FIXTURES}/v3-*.sog", folder: str = "stores") -> int:
    # For a cluster that is running already, use Client("tcp://scheduler:8786").
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        outcomes = sogstream.convert_many(sources, folder)
    for outcome in outcomes:
        print(outcome.status, outcome.destination, outcome.error or f"{outcome.count:,} splats")
    return any(outcome.error for outcome in outcomes)


if __name__ == "__main__":  # the workers import this file too
    sys.exit(main(*sys.argv[1:]))
