"""Reading and converting PLY, compressed PLY and SPZ, beside gsply and splat-transform.

python -m tests.benchmarks.other_formats FOLDER [read|convert|rotate|memory ...] [--runs N]

FOLDER keeps the generated files, 6 GB of them, and needs as much again while `memory` runs.
Set SPLAT_TRANSFORM as for real_scenes.py. A ratio above 1 means that sogstream is quicker.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import Run, measure
from tests.benchmarks.publishing import PEER

COUNTS = {"2M": 2_000_000, "50k": 50_000}
MAKERS = {"ply": "trainer_file", "spz": "spz_file", "compressed.ply": "compressed_file"}
# Each job's least acceptable ratio, and its aim.
READ_GOALS = {"ply": (2, 4), "spz": (1, 2), "compressed.ply": (0.7, 1.2)}
CONVERT_GOALS, ROTATE_GOALS, MOST_MEGABYTES = (1.5, 2.5), (2, 3), 200
# The peer's x and y are negated.
ROTATE = ["--rotate", "30,40,50", "--scale", "2"], ["--rotate=-30,-40,50", "--scale", "2"]
CONVERT = [sys.executable, "-m", "sogstream", "convert", "--quiet", "--overwrite"]

# The first call imports, and lets numba compile.
WARM = """
import sys, timeit, {module}
print(min(timeit.repeat(lambda: {call}, number=1, repeat=5)[1:]))
"""


def generated(folder, count, kind):
    """In a process of its own, so that this one stays small."""
    path = folder / f"splats-{count}.{kind}"
    if not path.exists():
        program = (
            f"import sys, pathlib; from tests.support.splat_files import {MAKERS[kind]} as make; "
            f"pathlib.Path(sys.argv[1]).write_bytes(make({count}, 3)[0])"
        )
        subprocess.run([sys.executable, "-c", program, folder / "unfinished"], check=True)
        (folder / "unfinished").replace(path)
    return str(path)


def tenfold(folder, count):
    """A PLY file with the rows of another, ten times over."""
    path = folder / f"splats-{10 * count}.ply"
    if not path.exists():
        with open(generated(folder, count, "ply"), "rb") as source:
            header = b"".join(iter(source.readline, b"end_header\n")) + b"end_header\n"
            with open(folder / "unfinished", "wb") as target:
                target.write(header.replace(b"vertex %d" % count, b"vertex %d" % (10 * count)))
                for _ in range(10):
                    source.seek(len(header))
                    target.writelines(iter(lambda: source.read(2**20), b""))
        (folder / "unfinished").replace(path)
    return str(path)


def compare(label, goals, ours, theirs, runs):
    samples = [(measure(ours), measure(theirs)) for _ in range(runs)]
    own, peer = map(min, zip(*samples, strict=True))
    ratio = peer.seconds / own.seconds
    verdict = ("MISSES", "must", "aim")[sum(ratio >= goal for goal in goals)]
    print(
        f"{label:<32} {own.seconds:8.4f} {own.megabytes:6.0f} {peer.seconds:8.4f} "
        f"{peer.megabytes:6.0f} {ratio:6.2f} {goals[0]:5} {goals[1]:4}  {verdict}",
        flush=True,
    )


def read(folder, scratch, runs):
    def warm(module, call, path):
        return Run([sys.executable, "-c", WARM.format(module=module, call=call), path], True)

    for size, count in COUNTS.items():
        for kind, goals in READ_GOALS.items():
            path, reader = (
                generated(folder, count, kind),
                "read_spz" if kind == "spz" else "plyread",
            )
            ours = warm("sogstream", "sogstream.open(sys.argv[1]).read()", path)
            theirs = warm("gsply", f"gsply.{reader}(sys.argv[1])", path)
            compare(f"read {kind}, {size}", goals, ours, theirs, 1)


def to_ply(source, scratch, own_options=(), peer_options=()):
    peer = [*shlex.split(PEER), "-q", "-w", "-g", "cpu", source, *peer_options]
    return Run([*CONVERT, source, f"{scratch}/a.ply", *own_options]), Run(
        [*peer, f"{scratch}/b.ply"]
    )


def convert(folder, scratch, runs):
    for size, count in COUNTS.items():
        for kind in MAKERS:
            both = to_ply(generated(folder, count, kind), scratch)
            compare(f"{kind} to PLY, {size}", CONVERT_GOALS, *both, runs)


def rotate(folder, scratch, runs):
    for size, count in COUNTS.items():
        both = to_ply(generated(folder, count, "ply"), scratch, *ROTATE)
        compare(f"rotate and scale, {size}", ROTATE_GOALS, *both, runs)


def memory(folder, scratch, runs):
    count = COUNTS["2M"]
    for size, path in ("2M", generated(folder, count, "ply")), ("20M", tenfold(folder, count)):
        own = measure(Run([*CONVERT, path, f"{scratch}/{size}.zarr"]))
        verdict = "must" if own.megabytes <= MOST_MEGABYTES else "MISSES"
        goal = f"at most {MOST_MEGABYTES} MB"
        label = f"PLY to Zarr, {size}"
        print(
            f"{label:<32} {own.seconds:8.4f} {own.megabytes:6.0f} {goal:>33}  {verdict}", flush=True
        )


def main():
    jobs = {job.__name__: job for job in (read, convert, rotate, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--runs", type=int, default=2, help="of each whole process")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"{'':<32} {'seconds':>8} {'MB':>6} {'peer':>8} {'MB':>6} {'ratio':>6}  must  aim  meets")
    for name in arguments.jobs or jobs:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            jobs[name](arguments.folder, scratch, arguments.runs)


if __name__ == "__main__":
    main()
