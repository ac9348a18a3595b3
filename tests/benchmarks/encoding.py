"""Making SOG from a trainer's PLY, beside splat-transform with `-g cpu`, as whole processes.

python -m tests.benchmarks.encoding FOLDER [small|medium|plain|quality|memory|growth ...]

FOLDER keeps the generated scenes, which take 1.4 GB, and 7 GB more for `growth`, which runs only
when it is named. `--scene` replaces them with a real one. Set SPLAT_TRANSFORM as for
real_scenes.py. The peer would take hours for `medium`, so it is stopped after `--patience` seconds;
about 300 show a ratio of 100.
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.children import output_of, psnr_of
from tests.benchmarks.measure import Run, measure
from tests.benchmarks.publishing import PEER

QUALITY_PALETTE = 512
# Each job's splats and bands.
JOBS = {
    "small": [(10_000, 3)],
    "medium": [(150_000, 3)],
    "plain": [(500_000, 0)],
    "quality": [(20_000, 3)],
    "memory": [(5_000_000, 3)],
    "growth": [(2_000_000, 3), (6_000_000, 3), (20_000_000, 3)],
}


def trainer_ply(folder, count, bands):
    path = Path(folder, f"trained-{count}-sh{bands}.ply")
    if not path.exists():
        output_of(write_trained, path, count, bands)
    return str(path)


def write_trained(path, count, bands):
    """Splats on bumpy shells, in no order, whose harmonics all differ."""
    import dask.array as da
    import numpy as np

    import sogstream

    count, bands = int(count), int(bands)
    rng = da.random.default_rng(0)

    def noise(*shape):
        return rng.standard_normal((count, *shape), chunks=(2**16, *shape), dtype=np.float32)

    ways = noise(3)
    ways /= da.sqrt((ways**2).sum(axis=1, keepdims=True))
    means = ways * (1 + 0.2 * da.sin(5 * ways[:, ::-1]) + 0.01 * noise(1))
    arrays = {
        "means": means,
        "quats": noise(4),
        "log_scales": float(np.log(2 / count**0.5)) + 0.5 * noise(1) + 0.6 * noise(3),
        "opacities": 1 / (1 + da.exp(-1 - 2 * noise())),
        "sh0": da.sin(4 * means) + 0.4 * noise(1) + 0.1 * noise(3),
    }
    if bands:  # as in captures: mostly grey, and far stronger in some splats than in others
        width = bands * (bands + 2)
        arrays["shN"] = 0.04 * da.exp(0.6 * noise(1, 1)) * (noise(width, 1) + 0.3 * noise(width, 3))
    sogstream.from_arrays(arrays).to_ply(path)


def run_peer(arguments, patience):
    """None if the time ran out."""
    command = [*shlex.split(PEER), "-q", "-g", "cpu", "--sog-version", "2", *arguments]
    try:
        return measure(Run(["timeout", str(patience), *command]))
    except RuntimeError as error:
        if str(error).partition("\n")[2].strip():  # `timeout` says nothing
            raise
        return None


def compare(name, source, scratch, patience):
    ours, theirs = scratch / "ours.sog", scratch / "theirs.sog"
    palette = [str(QUALITY_PALETTE)] if name == "quality" else []
    command = [sys.executable, "-m", "sogstream", "convert", source, str(ours), "--overwrite"]
    command += ["--sog-version", "2", *(["--palette", *palette] if palette else [])]
    is_large = name in ("memory", "growth")
    best = min(measure(Run(command)) for _ in range(1 if is_large else 3))
    line = f"{name:<8} {Path(source).name:<26}"
    line += f" sogstream {best.seconds:6.2f} s {best.megabytes:5.0f} MB"
    if is_large:
        return line
    seconds = patience if name == "medium" else 3600
    options = ["--sh-palette-size", *palette] if palette else []
    if (peer := run_peer([*options, source, str(theirs)], seconds)) is None:
        return f"{line}   peer over {seconds} s   over {seconds / best.seconds:.0f} times"
    line += f"   peer {peer.seconds:6.2f} s   {peer.seconds / best.seconds:5.1f} times"
    line += f"   size {ours.stat().st_size / theirs.stat().st_size:.3f} of the peer's"
    if palette:
        found = psnr_of(source, ours, theirs)
        line += f"   {found[0]:.2f} dB, peer {found[1]:.2f} dB"
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--scene")
    parser.add_argument("--patience", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.jobs or [name for name in JOBS if name != "growth"]:
        for size in JOBS[name]:
            source = arguments.scene or trainer_ply(arguments.folder, *size)
            with tempfile.TemporaryDirectory() as scratch:
                print(compare(name, source, Path(scratch), arguments.patience), flush=True)


if __name__ == "__main__":
    main()
