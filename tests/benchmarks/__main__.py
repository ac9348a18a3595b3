"""Run the benchmark matrix and print it as a Markdown table."""

import argparse
import multiprocessing
import re
import shutil
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.jobs import LATENCY, Matrix
from tests.benchmarks.measure import measure
from tests.support.server import Server

GROUPS = ("peers", "alone", "growth")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=GROUPS, action="append", help="default: peers, alone")
    parser.add_argument("--real", metavar="FOLDER", help="run on these scenes instead")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the jobs' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"), help="for the scenes")
    return parser.parse_args()


def row(job, rounds, output, launcher):
    """Ours and the peer take turns, each starting with nothing in the output folder."""
    samples = {"ours": [], "peer": []}
    for _ in range(rounds):
        for side, run in (("ours", job.ours), ("peer", job.peer)):
            if run is not None:
                shutil.rmtree(output)
                output.mkdir()
                samples[side].append(launcher.submit(measure, run).result())
    (seconds, megabytes), peer = (
        [statistics.median(values) for values in zip(*taken, strict=True)]
        for taken in samples.values()
    )
    cells = [
        job.name,
        f"{seconds:.3g}",
        f"{megabytes:.0f}",
        f"{job.floor:.2g}" if job.floor else "",
        f"{peer[0]:.3g}" if peer else "",
        f"{peer[1]:.0f}" if peer else "",
        f"{peer[0] / seconds:.2f}" if peer else "",
        f"{job.target:.2g}" if job.target else "",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    arguments = parse_arguments()
    folder = arguments.folder.absolute()
    output = folder / "output"
    output.mkdir(parents=True, exist_ok=True)
    print("| Job | Seconds | Peak MB | Floor | Peer's seconds | Peer's MB | Ratio | Target |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    # A child's peak memory starts at its parent's, so jobs are started from a small process.
    launcher = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with launcher, Server(folder, latency=LATENCY) as server:
        matrix = Matrix(folder, output, server.url)
        groups = [getattr(matrix, name)() for name in arguments.group or GROUPS[:2]]
        for jobs in [matrix.real(arguments.real)] if arguments.real else groups:
            for job in jobs:
                if re.search(arguments.only, job.name):
                    print(row(job, arguments.rounds, output, launcher), flush=True)
    shutil.rmtree(output)


if __name__ == "__main__":
    main()
