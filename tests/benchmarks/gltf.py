"""GLB beside splat-transform, and 3D Tiles beside an earlier sogstream's streamed SOG.

python -m tests.benchmarks.gltf FOLDER [--splats N] [--against COMMIT] [--runs N] [--large]

Times are of whole processes. `--large` adds the memory of 3D Tiles from 12 million shuffled splats.
FOLDER keeps the generated files. Set SPLAT_TRANSFORM as for real_scenes.py.
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.__main__ import checked_out
from tests.benchmarks.levels import shuffled_ply
from tests.benchmarks.measure import Run, measure
from tests.benchmarks.other_formats import CONVERT, compare
from tests.benchmarks.publishing import PEER

RELEASE, SMALL, LARGE = "d27081c", 50_000, 12_000_000
MEGABYTES = 500, 250  # the most that is acceptable, and the aim


def glb(source, size, scratch, runs):
    peer = [*shlex.split(PEER), "-q", "-w", "-g", "cpu"]
    for label, goals, start, suffix in (
        ("PLY to GLB", (2, 3), source, "glb"),
        ("GLB to PLY", (1.5, 2.5), scratch / "b.glb", "ply"),
    ):
        ours = Run([*CONVERT, str(start), f"{scratch}/a.{suffix}"])
        theirs = Run([*peer, str(start), f"{scratch}/b.{suffix}"])
        compare(f"{label}, {size:,}", goals, ours, theirs, runs)


def tiles(label, goals, source, earlier, scratch, runs):
    ours = Run([*CONVERT, str(source), f"{scratch}/tiles/tileset.json"])
    # -P keeps the current folder's sogstream out of the path.
    command = [sys.executable, "-P", *CONVERT[1:], str(source), f"{scratch}/sog/lod-meta.json"]
    compare(label, goals, ours, Run(command, environment={"PYTHONPATH": str(earlier)}), runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splats", type=int, default=2_000_000)
    parser.add_argument("--against", metavar="COMMIT", default=RELEASE)
    parser.add_argument("--runs", type=int, default=1, help="of each whole process")
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    folder, count, runs = arguments.folder, arguments.splats, arguments.runs
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{'':<32} {'seconds':>8} {'MB':>6} {'peer':>8} {'MB':>6} {'ratio':>6}  must  aim  meets")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        earlier = checked_out(arguments.against, scratch / "earlier")
        for size in count, SMALL:
            glb(source := shuffled_ply(folder, size, 3), size, scratch, runs)
            tiles(f"PLY to tiles, {size:,}", (2, 4), source, earlier, scratch, runs)
        plain = shuffled_ply(folder, count // 4, 0)
        tiles(f"no harmonics, {count // 4:,}", (1, 2), plain, earlier, scratch, runs)
        if arguments.large:
            source, result = shuffled_ply(folder, LARGE, 3), f"{scratch}/large/tileset.json"
            own = measure(Run([*CONVERT, str(source), result, "--threads", "2"]))
            verdict = ("MISSES", "must", "aim")[sum(own.megabytes <= most for most in MEGABYTES)]
            print(f"{'PLY to tiles, 12M':<32} {own.seconds:8.4f} {own.megabytes:6.0f}  {verdict}")


if __name__ == "__main__":
    main()
