"""A nightly job: a store, a thumbnail and a row of a quality table for each scene of a bucket.

python examples/batch_on_cluster.py [s3://scans s3://derived]    A rerun converts only what is new.
"""

import sys
from pathlib import Path

import fsspec
from dask.distributed import Client

import sogstream

FIXTURES = str(Path(__file__).resolve().parents[1] / "assets/fixtures")


def quality(scene: sogstream.Scene) -> dict[str, float]:
    return {"solid": float((scene.opacities > 0.5).mean())}


def main(root: str = FIXTURES, out: str = "nightly") -> bool:
    # For a cluster that is running already, use Client("tcp://scheduler:8786").
    with Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        outcomes = sogstream.convert_many(root, out, recursive=True, overwrite=True)
        outcomes += sogstream.convert_many(root, out, recursive=True, overwrite=True, to="png")
        table = sogstream.catalog(root, quality, recursive=True)
    with fsspec.open(f"{out}/quality.csv", "w") as file:
        table.to_csv(file, index=False)
    for outcome in outcomes:
        print(outcome.status, outcome.destination, outcome.error or f"{outcome.count:,} splats")
    return any(outcome.error for outcome in outcomes)


if __name__ == "__main__":  # the workers import this file too
    sys.exit(main(*sys.argv[1:]))
