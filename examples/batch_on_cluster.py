"""A nightly job that cleans a mixed archive: each scene becomes a SOG bundle and a thumbnail.

python examples/batch_on_cluster.py [s3://scans s3://derived]    A rerun converts only what is new.
"""

import sys
from pathlib import Path

import fsspec
from dask.distributed import Client

import sogstream

ARCHIVE = str(Path(__file__).resolve().parents[1] / "assets/archive")
FORMATS = ["sog", "ply", "spz", "splat"]
CLEANING = "v1"  # change this when `clean` changes, so that every scene is done again


def clean(scene: sogstream.Scene) -> sogstream.Scene:
    visible = scene[scene.opacities > 0.02]
    return visible[~visible.floaters()]


def quality(scene: sogstream.Scene) -> dict[str, float]:
    return {"solid": float((scene.opacities > 0.5).mean())}


def main(root: str = ARCHIVE, out: str = "nightly") -> bool:
    batch = {"recursive": True, "overwrite": True}
    # For a cluster that is running already, use Client("tcp://scheduler:8786").
    with Client(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        outcomes = sogstream.convert_many(
            root,
            out,
            to="sog",
            formats=FORMATS,
            apply=clean,
            tag=CLEANING,
            drop_invalid=True,
            **batch,
        )
        outcomes += sogstream.convert_many(out, out, to="png", view="orbit", **batch)
        table = sogstream.catalog(out, quality, recursive=True)
    with fsspec.open(f"{out}/quality.csv", "w") as file:
        table.to_csv(file, index=False)
    for outcome in outcomes:
        print(outcome.status, outcome.destination, outcome.error or f"{outcome.count:,} splats")
    return any(outcome.error for outcome in outcomes)


if __name__ == "__main__":  # the workers import this file too
    sys.exit(main(*sys.argv[1:]))
