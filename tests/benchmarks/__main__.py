"""Run the benchmarks and print them as a Markdown table."""

import argparse
import io
import multiprocessing
import re
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.benchmarks.jobs import GROUPS, LATENCY, SCENES, Jobs
from tests.benchmarks.measure import measure
from tests.support.server import Server

COLUMNS = ["Seconds", "MB", "Peer's seconds", "Peer's MB", "Ratio"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--group", choices=GROUPS, action="append", help="default: targets")
    choice.add_argument("--real", type=Path, metavar="FOLDER", help="run on these scenes")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the jobs' names")
    parser.add_argument("--against", metavar="COMMIT", help="also time this version of sogstream")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"), help="for the scenes")
    return parser.parse_args()


def generated_rows(groups, folder):
    """Each row's method, its scene's name, and a function that gives the scene."""
    for group in groups:
        for method, labels in GROUPS[group].items():
            yield from ((method, label, partial(SCENES[label], folder)) for label in labels)


def real_rows(folder):
    for method in ("read", "compute", "to_zarr", "to_ply", "stats"):
        for path in sorted(folder.absolute().iterdir()):
            named = [path / "lod-meta.json", path / "meta.json", *[path] * (path.suffix == ".sog")]
            if source := next(filter(Path.is_file, named), None):
                for_gsply = method in ("read", "compute", "to_zarr") and source != path
                yield method, path.name, partial(Path, source.parent if for_gsply else source)


def checked_out(commit, folder):
    archive = subprocess.run(
        ["git", "archive", commit, "sogstream"], capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder


def vertex_counts(folder):
    counts = set()
    for path in folder.glob("*.ply"):
        with path.open("rb") as file:
            counts.add(int(re.search(rb"element vertex (\d+)", file.read(4096))[1]))
    return counts


def medians(runs, rounds, output, launcher):
    """The sides take turns at going first, each with nothing in the output folder."""
    samples, vertices, order = {side: [] for side in runs}, set(), list(runs)
    for _ in range(rounds):
        for side in order:
            output.mkdir()
            samples[side].append(launcher.submit(measure, runs[side]).result())
            vertices |= vertex_counts(output)
            shutil.rmtree(output)
        order.reverse()
    if len(vertices) > 1:
        raise RuntimeError(f"the sides wrote different numbers of splats: {vertices}")
    return {
        side: [*map(statistics.median, zip(*one, strict=True))] for side, one in samples.items()
    }


def cells(found, sides):
    seconds, megabytes = found["ours"]
    row = [f"{seconds:.3g}", f"{megabytes:.0f}"]
    for other in map(found.get, sides):
        row += (
            [f"{other[0]:.3g}", f"{other[1]:.0f}", f"{other[0] / seconds:.2f}"]
            if other
            else [""] * 3
        )
    return row


def main():
    arguments = parse_arguments()
    folder, against = arguments.folder.absolute(), arguments.against
    folder.mkdir(parents=True, exist_ok=True)
    groups = arguments.group or ["targets"]
    rows = real_rows(arguments.real) if arguments.real else generated_rows(groups, folder)
    columns = [*COLUMNS, *([f"Seconds at {against}", "MB", "Ratio"] if against else [])]
    print(f"| Job | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    with (
        # A child's peak memory starts at its parent's, so jobs are started from a small process.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as launcher,
        Server(folder, latency=LATENCY) as server,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
    ):
        output = Path(scratch) / "output"
        ours = Jobs(folder, output, server.url)
        earlier = against and Jobs(
            folder, output, server.url, checked_out(against, Path(scratch, "earlier"))
        )
        for method, label, source in rows:
            if re.search(arguments.only, name := f"{method.removesuffix('_alone')}, {label}"):
                job = getattr(ours, method)(source())
                runs = {
                    "ours": job.ours,
                    "peer": not arguments.no_peers and job.peer,
                    "earlier": earlier and getattr(earlier, method)(source()).ours,
                }
                runs = {side: run for side, run in runs.items() if run}
                found = medians(runs, arguments.rounds, output, launcher)
                row = cells(found, ["peer", *["earlier"] * bool(against)])
                print(f"| {' | '.join([name, *row])} |", flush=True)


if __name__ == "__main__":
    main()
