"""Run the benchmark matrix and print it as a Markdown table."""

import argparse
import multiprocessing
import re
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.benchmarks.floors import floor
from tests.benchmarks.jobs import GROUPS, LATENCY, SCENES, Jobs
from tests.benchmarks.measure import measure
from tests.support.server import Server

COLUMNS = ["Seconds", "MB", "Floor", "Over floor", "Peer's seconds", "Peer's MB", "Ratio", "Target"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--group", choices=GROUPS, action="append", help="default: all but growth")
    choice.add_argument("--real", type=Path, metavar="FOLDER", help="run on these scenes")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the jobs' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"), help="for the scenes")
    return parser.parse_args()


def generated_rows(groups, folder):
    """Each row's method, its scene's name, a function that gives the scene, and its target."""
    for group in groups:
        for method, labels in GROUPS[group].items():
            for label in labels:
                target = labels[label] if isinstance(labels, dict) else None
                yield method, label, partial(SCENES[label], folder), target


def real_rows(folder):
    for method in ("read", "compute", "to_zarr", "to_ply", "stats"):
        for path in sorted(folder.absolute().iterdir()):
            named = [path / "lod-meta.json", path / "meta.json", *[path] * (path.suffix == ".sog")]
            if source := next(filter(Path.is_file, named), None):
                for_gsply = method in ("read", "compute", "to_zarr") and source != path
                opened = source.parent if for_gsply else source
                yield method, path.name, partial(Path, opened), None


def vertex_counts(folder):
    counts = set()
    for path in folder.glob("*.ply"):
        with path.open("rb") as file:
            counts.add(int(re.search(rb"element vertex (\d+)", file.read(4096))[1]))
    return counts


def sample(job, rounds, output, launcher):
    """Ours and the peer take turns at going first, each with nothing in the output folder."""
    samples, vertices, least = {"ours": [], "peer": []}, set(), 0
    sides = [("ours", job.ours), *([("peer", job.peer)] if job.peer else [])]
    for _ in range(rounds):
        for side, run in sides:
            output.mkdir()
            samples[side].append(launcher.submit(measure, run).result())
            vertices |= vertex_counts(output)
            if side == "ours" and len(samples[side]) == rounds and (job.decodes or job.chunks):
                least = floor(job, output) + job.round_trips * LATENCY
            shutil.rmtree(output)
        sides.reverse()
    if len(vertices) > 1:
        raise RuntimeError(f"the two sides wrote different numbers of splats: {vertices}")
    ours, peer = ([*map(statistics.median, zip(*one, strict=True))] for one in samples.values())
    return ours, peer, least


def cells(job, target, rounds, output, launcher):
    (seconds, megabytes), peer, least = sample(job, rounds, output, launcher)
    return [
        f"{seconds:.3g}",
        f"{megabytes:.0f}" if job.one_process else "",
        *([f"{least:.2g}", f"{seconds / least:.1f}"] if least else [""] * 2),
        *([f"{peer[0]:.3g}", f"{peer[1]:.0f}", f"{peer[0] / seconds:.2f}"] if peer else [""] * 3),
        f"{target:.2g}" if target else "",
    ]


def main():
    arguments = parse_arguments()
    folder, groups = arguments.folder.absolute(), arguments.group or [*GROUPS][:-1]
    folder.mkdir(parents=True, exist_ok=True)
    rows = real_rows(arguments.real) if arguments.real else generated_rows(groups, folder)
    print(f"| Job | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    with (
        # A child's peak memory starts at its parent's, so jobs are started from a small process.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as launcher,
        Server(folder, latency=LATENCY) as server,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
    ):
        output = Path(scratch) / "output"
        jobs = Jobs(folder, output, server.url)
        for method, label, source, target in rows:
            name = f"{method.removesuffix('_alone')}, {label}"
            if re.search(arguments.only, name):
                row = cells(
                    getattr(jobs, method)(source()), target, arguments.rounds, output, launcher
                )
                print(f"| {' | '.join([name, *row])} |", flush=True)


if __name__ == "__main__":
    main()
