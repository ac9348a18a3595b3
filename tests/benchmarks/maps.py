"""Maps: their accuracy, their time beside `render` and against area, and a large GeoTIFF's memory.

    python -m tests.benchmarks.maps [FOLDER]

The GeoTIFF is of one PLY file, whose parts have no bounds, so no tile starts before all is read.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import sogstream
from tests.benchmarks.calls import two_workers
from tests.support.surfaces import hills, paved

# The peak in /proc is the program's own, whereas getrusage would report its parent's too.
WRITE = """
import sys, sogstream
sogstream.open(sys.argv[1]).save(sys.argv[2], resolution=0.1)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def site(side, spacing=0.224, height=hills, seed=0):
    return sogstream.from_arrays(paved(height, side, spacing, seed=seed)).with_info(up="z")


def piled(x, y):
    return hills(x, y) + np.maximum(3 - np.hypot(x - 15, y - 15) / 2, 0)


def accuracy():
    for spacing in 0.05, 0.2, 0.5:
        before = site(30, spacing).to_map(0.1, (1, 1, 29, 29)).height.compute()
        after = site(30, spacing, piled, 1).to_map(0.1, (1, 1, 29, 29)).height
        error = before - hills(before.x, before.y)
        volume = float((after - before).sum()) * 0.01
        print(
            f"splats {spacing:.2f} m apart: {100 * float((error**2).mean()) ** 0.5:.2f} cm RMS, "
            f"{float(error.isnull().mean()):.2%} holes, the pile {volume / (36 * np.pi) - 1:+.2%}"
        )


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def speed(where, path, side):
    scene, middle = sogstream.open(path), (side / 2, side / 2)
    mapped = seconds(lambda: scene.to_map(0.1, (0, 0, side, side)).compute())
    camera = {"up": "y", "height": side, "size": (10 * side, 10 * side)}
    drawn = seconds(scene.render, (*middle, 99), (*middle, 0), **camera)
    millions = (10 * side) ** 2 / 1e6
    if where:
        print(
            f"{where}, {millions:.1f}M pixels: to_map {mapped:.2f} s, {mapped / millions:.2f} s a "
            f"million, {mapped / drawn:.2f} times render"
        )


def geotiff(folder):
    block = site(96.8)
    moves = np.indices((8, 8, 1)).reshape(3, -1).T * 96.8
    city = sogstream.open_many([block.transform(translation=move) for move in moves])
    city.save(folder / "city.ply")
    command, start = [sys.executable, "-c", WRITE], time.perf_counter()
    peak = int(subprocess.check_output([*command, folder / "city.ply", folder / "city.tif"]))
    print(
        f"a GeoTIFF of 60M pixels from {len(city):,} splats: "
        f"{time.perf_counter() - start:.0f} s, {peak * 1024 / 1e6:.0f} MB"
    )


def main(folder=None):
    accuracy()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        paths = {side: Path(scratch, f"{side}.ply") for side in (50, 100, 200)}
        for side, path in paths.items():
            site(side).save(path)
        for where, scheduler in ("threads", nullcontext), ("two workers", two_workers):
            with scheduler():
                speed(None, paths[100], 100)  # imports, on every worker
                for side, path in paths.items():
                    speed(where, path, side)
        geotiff(Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:2])
