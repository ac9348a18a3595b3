"""How often `guess_up` is right on real scenes, and how well the floor repeats.

    python -m tests.benchmarks.standing FOLDER statue.sog=-y garden.sog=z

Each label is a scene in the folder, and its up. Guesses are made with the scene turned to all six
axes, each at a random heading. Floors are found from tilts of up to 15 degrees, with the rows in a
new order each time, so that the sample differs too. Times are CPU seconds, of a scene in memory.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import sogstream
from tests.support.places import AXES, degrees_between, floor_of, turn, turn_between

FIELDS = ["means", "quats", "log_scales", "opacities", "sh0"]
TILTS = (0, 5, 10, 15, 15)


def guesses(scene, up, rng):
    for name, axis in AXES.items():
        rotation = turn_between(up, axis) @ turn(up, rng.uniform(0, 360))
        guess = scene.transform(rotation).guess_up()
        yield "right" if guess == name else "wrong" if guess else "none"


def floors(arrays, name, rng):
    """Each floor that is found: its normal, and its height under the scene's middle."""
    up, middle = AXES[name], np.median(arrays["means"], axis=0)
    for tilt in TILTS:
        order = rng.permutation(len(arrays["means"]))
        scene = sogstream.from_arrays({name: values[order] for name, values in arrays.items()})
        rotation = turn(np.cross(up, rng.normal(size=3)), tilt)
        if floor := floor_of(scene.transform(rotation), name):
            normal = floor[0] @ rotation
            yield normal, floor[1] - normal @ middle


def main(folder, *labels):
    total = Counter()
    print("| Scene | Right, none, wrong | Seconds | Floors | Tilt | Degrees, units off | Seconds |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, up in (label.rsplit("=", 1) for label in labels):
        arrays, rng = sogstream.open(Path(folder, name)).read(FIELDS), np.random.default_rng(0)
        start = time.process_time()
        counts = Counter(guesses(sogstream.from_arrays(arrays), AXES[up], rng))
        guessed = time.process_time()
        found = list(floors(arrays, up, rng))
        tilt = apart = ""
        if found:
            normals, heights = zip(*found, strict=True)
            angle = max(degrees_between(first, second) for first in normals for second in normals)
            tilt = f"{degrees_between(normals[0], AXES[up]):.2f}"
            apart = f"{angle:.3f}, {np.ptp(heights):.4f}"
        print(
            f"| {name} | {counts['right']}, {counts['none']}, {counts['wrong']} "
            f"| {(guessed - start) / len(AXES):.1f} | {len(found)} of {len(TILTS)} | {tilt} "
            f"| {apart} | {(time.process_time() - guessed) / len(TILTS):.1f} |"
        )
        total += counts
    print(", ".join(f"{kind}: {count / total.total():.0%}" for kind, count in total.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
