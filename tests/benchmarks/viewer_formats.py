"""Writing SPZ and compressed PLY, beside gsply, splat-transform and GaussForge.

python -m tests.benchmarks.viewer_formats FOLDER [2M|50k ...] [--scene PLY]

FOLDER keeps the generated files, 0.7 GB of them. Pictures and sizes are those of `--scene`.
Set SPLAT_TRANSFORM as for real_scenes.py. GaussForge is timed if `pip install gaussforge` was run.
A ratio above 1 means that sogstream is quicker.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks.measure import Run
from tests.benchmarks.other_formats import CONVERT, COUNTS, WARM, compare, generated
from tests.benchmarks.publishing import PEER

GSPLY = "import sys, gsply; gsply.write_spz(sys.argv[2], gsply.plyread(sys.argv[1]))"
GAUSSFORGE = """
import sys, gaussforge
data = gaussforge.GaussForge().convert(open(sys.argv[1], "rb").read(), "ply", "compressed.ply")
open(sys.argv[2], "wb").write(data["data"])
"""


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def splat_transform(source, target):
    version = ["--spz-version", "3"] * target.endswith(".spz")
    return [*shlex.split(PEER), "-q", "-w", "-g", "cpu", *version, source, target]


def times(folder, scratch, size):
    source, spz, ply = generated(folder, COUNTS[size], "ply"), "a.spz", "a.compressed.ply"
    spz, ply = f"{scratch}/{spz}", f"{scratch}/{ply}"
    rows = [
        ("SPZ 3, gsply", (1.5, 2.5), spz, python(GSPLY, source, spz)),
        ("SPZ 3, splat-transform", (3, 6), spz, splat_transform(source, spz)),
        ("compressed, splat-transform", (2, 6), ply, splat_transform(source, ply)),
    ]
    if find_spec("gaussforge"):
        rows.append(("compressed, GaussForge", (0, 1), ply, python(GAUSSFORGE, source, ply)))
    for label, goals, target, theirs in rows:
        compare(f"{label}, {size}", goals, Run([*CONVERT, source, target]), Run(theirs), 1)
    path = generated(folder, COUNTS[size], "compressed.ply")
    calls = {
        "sogstream": "sogstream.open(sys.argv[1]).read()",
        "gsply": "gsply.plyread(sys.argv[1])",
    }
    both = (Run(python(WARM.format(module=m, call=call), path), True) for m, call in calls.items())
    compare(f"read compressed, gsply, {size}", (1, 1.5), *both, 1)


def pictures(scene, scratch):
    """The imports are late, because a child's peak memory starts at this process's."""
    import sogstream
    from tests.support import quality

    sogstream.convert(scene, source := f"{scratch}/source.ply")
    cameras = quality.cameras(original := sogstream.open(source), each=2)
    reference = quality.pictures(original, cameras)
    for suffix in "spz", "compressed.ply":
        ours, theirs = f"{scratch}/ours.{suffix}", f"{scratch}/theirs.{suffix}"
        original.save(ours)
        subprocess.run(splat_transform(source, theirs), check=True, capture_output=True)
        for path in Path(ours), Path(theirs):
            psnr = quality.psnr(reference, quality.pictures(sogstream.open(path), cameras))
            print(f"{path.name:<32} {psnr:5.1f} dB {path.stat().st_size:12,} bytes")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help=", ".join(COUNTS))
    parser.add_argument("--scene", default="assets/demo.sog")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"{'':<32} {'seconds':>8} {'MB':>6} {'peer':>8} {'MB':>6} {'ratio':>6}  must  aim  meets")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        for size in arguments.sizes or COUNTS:
            times(arguments.folder, scratch, size)
        pictures(arguments.scene, scratch)


if __name__ == "__main__":
    main()
