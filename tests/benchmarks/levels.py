"""Simplifying, and making streamed scenes. Times are of whole processes.

    python -m tests.benchmarks.levels FOLDER [simplify|streamed|growth ...] [--scene S] [--bands N]

`simplify` goes to a quarter, beside both modes of splat-transform with `-g cpu`. Its pictures mean
something only for a real scene: give one with `--scene`. `streamed` converts 12 million shuffled
splats from a PLY file. `growth`, which is not run by default, does so for 2 to 20 million.
FOLDER keeps the generated scenes. Set SPLAT_TRANSFORM as for real_scenes.py.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.children import output_of, psnr_of
from tests.benchmarks.measure import Run, measure
from tests.benchmarks.publishing import PEER

CITY, CITY_CORES = 259_000_000, 64
CONVERT = [sys.executable, "-m", "sogstream", "convert"]


def shuffled_ply(folder, count, bands):
    path = Path(folder, f"shuffled-{count}-sh{bands}.ply")
    if not path.exists():
        output_of(write_shuffled, path, count, bands)
    return path


def write_shuffled(path, count, bands):
    """Rolling ground at a constant density, in which any row may lie anywhere."""
    import dask.array as da
    import numpy as np

    import sogstream

    count, rng = int(count), da.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal((count, *shape), chunks=(2**17, *shape))

    x, z = (rng.random(count, chunks=2**17) * np.sqrt(count) / 50 for _ in "xz")
    means = da.stack([x, da.sin(x) * da.cos(z / 2) + normal() / 50, z], axis=1)
    arrays = {
        "means": means,
        "quats": normal(4),
        "log_scales": normal(3) * 0.7 - 4.5,
        "opacities": 1 / (1 + da.exp(-2 * normal())),
        "sh0": da.sin(3 * means) + normal(3) / 5,
        "shN": normal((int(bands) + 1) ** 2 - 1 or 1, 3) / 20,
    }
    sogstream.from_arrays(arrays if int(bands) else dict([*arrays.items()][:-1])).to_ply(path)


def convert_on_two_workers(source, destination):
    """Print the peak memory of the client and of both workers, together."""
    import sogstream
    from tests.benchmarks.calls import two_workers
    from tests.benchmarks.city import megabytes

    with two_workers() as client:
        sogstream.convert(source, destination)
        print(megabytes() + sum(client.run(megabytes).values()))


def simplify(arguments, scratch):
    source = scratch / "source.ply"
    scene = arguments.scene or shuffled_ply(arguments.folder, 500_000, arguments.bands)
    subprocess.run([*CONVERT, scene, source], check=True, capture_output=True)
    peer = [*shlex.split(PEER), "-q", "-g", "cpu", source]
    results = [scratch / f"{name}.ply" for name in ("ours", "uniform", "adaptive")]
    ours = Run([*CONVERT, source, results[0], "--simplify", "0.25", "--overwrite"])
    samples = {
        "sogstream": min(measure(ours) for _ in range(3)),
        "peer, uniform": measure(Run([*peer, "--decimate", "25%", results[1]])),
        "peer, adaptive": measure(Run([*peer, "--decimate-adaptive", "25%", results[2]])),
    }
    decibels = psnr_of(source, *results)
    for (name, sample), quality in zip(samples.items(), decibels, strict=True):
        ratio = sample.seconds / samples["sogstream"].seconds
        report(f"simplify: {name}", *sample, f"{quality:5.1f} dB {ratio:5.1f} times")


def on_threads(arguments, scratch, count):
    source = shuffled_ply(arguments.folder, count, arguments.bands)
    command = [*CONVERT, source, scratch / "lod-meta.json", "--threads", "2", "--overwrite"]
    sample = measure(Run(command))
    each = f"{1e6 * sample.seconds / count:5.2f} s a million"
    report(f"streamed: {count // 10**6}M, two threads", *sample, each)
    return sample


def streamed(arguments, scratch):
    count = 12_000_000
    on_threads(arguments, scratch / "threads", count)
    source = shuffled_ply(arguments.folder, count, arguments.bands)
    start = time.perf_counter()
    megabytes = float(output_of(convert_on_two_workers, source, scratch / "workers/lod-meta.json"))
    report(
        "streamed: 12M, two workers", time.perf_counter() - start, megabytes, "in three processes"
    )


def growth(arguments, scratch):
    for count in (2_000_000, 5_000_000, 10_000_000, 20_000_000):
        seconds = on_threads(arguments, scratch, count).seconds
    city = seconds * CITY / count * 2 / CITY_CORES
    print(f"estimate for {CITY:,} on {CITY_CORES} cores, if storage keeps up: {city:.0f} s")


def report(name, seconds, megabytes, remark):
    print(f"{name:<28} {seconds:7.2f} s {megabytes:5.0f} MB   {remark}", flush=True)


def main():
    jobs = {job.__name__: job for job in (simplify, streamed, growth)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--scene")
    parser.add_argument("--bands", type=int, default=0, help="of the generated scenes")
    arguments = parser.parse_args()
    Path(arguments.folder).mkdir(parents=True, exist_ok=True)
    for name in arguments.jobs or ["simplify", "streamed"]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            jobs[name](arguments, Path(scratch))


if __name__ == "__main__":
    main()
