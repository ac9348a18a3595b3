"""Neighbours, spatial writes and small queries over HTTP.

python -m tests.benchmarks.queries FOLDER neighbours|writes|boxes [SCENE ...]

FOLDER keeps the generated scenes. If any SCENE is named, those are measured instead.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.measure import Run, measure

FIELDS = ["means", "opacities", "sh0"]
BOXES = 100
LATENCY = 0.1  # seconds: so long that requests which do not wait for one another overlap

KNN = "sogstream.open({source!r}).knn_distances(8).compute()"
SCIPY = """
from scipy.spatial import KDTree
means = sogstream.open({source!r}).read(["means"])["means"]
KDTree(means).query(means, 9, workers=-1)[0][:, 1:].mean(axis=1)
"""


def generate(folder):
    """Clusters with stray outliers: a streamed scene of 12M, and an unordered version 1 of 1.2M."""
    from sogstream.ops.ordering import kd_order
    from tests.support.centres import clustered, scene_at
    from tests.support.synthetic import write_streamed

    rng = np.random.default_rng(0)
    centres = clustered(12_000_000, rng) * np.float32([4, 1, 4])
    # As in published scenes, the parts are disjoint cells, and their rows are in a spatial order.
    parts = np.split(centres[kd_order(centres.T.copy(), 0, 500_000)], 24)
    parts = [scene_at(part[kd_order(part.T.copy(), 0, 256)]) for part in parts]
    write_streamed(folder / "clustered-streamed", [parts])
    scene_at(clustered(1_200_000, rng), version=1).write_bundle(folder / "clustered-v1.sog")


def report(name, program, **values):
    code = "import sogstream\n" + program.format(**values)
    sample = min(measure(Run([sys.executable, "-c", code])) for _ in range(2))
    print(f"{name:<60}{sample.seconds:6.1f} s{sample.megabytes:7.0f} MB", flush=True)


def neighbours(sources):
    for source in sources:
        report(f"{source.name}: knn_distances", KNN, source=str(source))
        report(f"{source.name}: SciPy, whole, on all cores", SCIPY, source=str(source))


def writes(sources):
    program = "sogstream.open({source!r}).to_zarr({store!r}, overwrite=True, {options})"
    for source in sources:
        for options in "", "spatial=True", "packed=True", "packed=True, spatial=True":
            with tempfile.TemporaryDirectory() as scratch:
                values = {"source": str(source), "store": f"{scratch}/a.zarr", "options": options}
                report(f"{source.name}: to_zarr({options})", program, **values)


def boxes(source, splats):
    import sogstream
    from tests.support.centres import boxes_of
    from tests.support.server import Server

    scene = sogstream.open(source).select(FIELDS)
    chosen = boxes_of(scene.read(["means"])["means"], splats, BOXES, np.random.default_rng(1))
    for names in "", "spatial", "spatial compress", "spatial packed":
        options = dict.fromkeys(names.split(), True)
        with tempfile.TemporaryDirectory() as scratch, Server(scratch) as server:
            scene.to_zarr(f"{scratch}/a.zarr", **options)
            arrivals = []
            server.switches.before = lambda _, arrivals=arrivals: arrivals.append(time.monotonic())
            server.switches.latency = LATENCY if options else 0
            store, returned, trips = sogstream.open(server.url("a.zarr")), 0, []
            for box in chosen:
                arrivals.clear()
                returned += sum(values.nbytes for values in store.crop(*box).read().values())
                trips.append(round_trips(arrivals))
            print(
                f"{source.name}, boxes of {splats}, {names or 'plain'}: "
                f"{server.bytes_sent / 1e6:.1f} MB for {returned / 1e6:.1f} MB, "
                f"{server.bytes_sent / returned:.1f} times, {len(server.requests)} requests"
                + (f", boxes by round trips {np.bincount(trips)}" if options else ""),
                flush=True,
            )


def round_trips(arrivals):
    """The longest chain of requests in which each came after the answer to the one before."""
    count, answered = 0, -np.inf
    for arrival in sorted(arrivals):
        if arrival >= answered:
            count, answered = count + 1, arrival + LATENCY
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("job", choices=["generate", "neighbours", "writes", "boxes"])
    parser.add_argument("scenes", type=Path, nargs="*", help="measure these instead")
    arguments = parser.parse_args()
    streamed, unordered = (arguments.folder / f"clustered-{n}" for n in ("streamed", "v1.sog"))
    if arguments.job == "generate":
        return generate(arguments.folder)
    if not arguments.scenes and not unordered.exists():
        # In a process of its own, or those that are measured would inherit its peak memory.
        measure(Run([sys.executable, "-m", __spec__.name, str(arguments.folder), "generate"]))
    if arguments.job == "boxes":
        named = [(scene, 1000) for scene in arguments.scenes]
        for source, splats in named or [(streamed, 5000), (unordered, 1000)]:
            boxes(source, splats)
    else:
        job = neighbours if arguments.job == "neighbours" else writes
        job(arguments.scenes or [streamed, unordered])


if __name__ == "__main__":
    main()
