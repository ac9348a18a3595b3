"""Writing SOG, beside splat-transform with `-g cpu`. Times are of whole processes.

python -m tests.benchmarks.publishing FOLDER [filter|crop|harmonics|streamed ...] [--scene SOG]

FOLDER keeps the generated scenes. `--scene` replaces the one that `filter` or `harmonics` takes.
Set SPLAT_TRANSFORM as for real_scenes.py.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import Run, measure

PEER = os.environ.get("SPLAT_TRANSFORM") or "npx --yes @playcanvas/splat-transform@3.13.1"
PATIENCE = 120  # seconds
WHERE = ["--where", "opacity>0.1"], ["--filter-value", "opacity,gt,0.1"]
# It holds 900,000 splats and cuts nine parts. The peer's x and y are negated.
CROP = ["--crop", "16.4,-1,16.4,31.3,11,31.3"], ["--filter-box=-31.3,-11,16.4,-16.4,1,31.3"]
JOBS = {
    "filter": ("bundle(folder, 500_000, bands=0)", "out.sog", *WHERE),
    "crop": ("streamed(folder, 12_000_000)", "out.sog", *CROP),
    "harmonics": ("bundle(folder, 77_000)", "out.sog", *WHERE),
    "streamed": ("streamed(folder, 12_000_000)", "out/lod-meta.json", WHERE[0], None),
}


def generated(folder, call):
    """In a process of its own, so that this one stays small."""
    program = (
        "import sys, pathlib; from tests.benchmarks import scenes; "
        f"folder = pathlib.Path(sys.argv[1]); print(scenes.{call})"
    )
    path = Path(subprocess.check_output([sys.executable, "-c", program, folder], text=True).strip())
    return path / "lod-meta.json" if path.is_dir() else path


def compare(name, source, scratch):
    _, output, ours, theirs = JOBS[name]
    command = [sys.executable, "-m", "sogstream", "convert", source, f"{scratch}/{output}"]
    best = min(measure(Run([*command, *ours, "--overwrite"])) for _ in range(3))
    line = f"{name:<10} sogstream {best.seconds:6.2f} s {best.megabytes:5.0f} MB"
    if theirs:
        command = [*shlex.split(PEER), "-q", "-g", "cpu", source, *theirs, f"{scratch}/peer.sog"]
        try:
            peer = measure(Run(["timeout", str(PATIENCE), *command]))
            line += f"   peer {peer.seconds:6.2f} s {peer.megabytes:5.0f} MB"
            line += f"   {peer.seconds / best.seconds:.1f} times"
        except RuntimeError as error:
            if str(error).partition("\n")[2].strip():  # `timeout` says nothing
                raise
            line += f"   peer over {PATIENCE} s   over {PATIENCE / best.seconds:.0f} times"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--scene")
    arguments = parser.parse_args()
    for name in arguments.jobs or JOBS:
        source = arguments.scene or generated(arguments.folder, JOBS[name][0])
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, str(source), scratch)


if __name__ == "__main__":
    main()
