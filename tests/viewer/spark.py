"""Decode what sogstream writes as version 2 with Spark's own loader, and compare the values.

    python -m tests.viewer.spark NODE_MODULES [SCENE ...]

NODE_MODULES holds `@sparkjsdev/spark` and `three`. No browser is needed. Each SCENE is written and
checked too. The exit status is 1 if Spark reads other values than sogstream does.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import sogstream
from tests.formats.sog.writing.checks import angles, random_arrays
from tests.support.assets import DEMO, SINGLE, STREAMED

FIELDS = ["means", "scales", "quats", "opacities", "sh0", "shN"]
MOST_DEGREES = 0.5  # Spark keeps a rotation in 32 bits


def cases():
    """Each way in which the writer comes to a bundle, with the options for it."""
    for bands in range(4):
        floats = sogstream.from_arrays(random_arrays(3000, bands=bands))
        yield f"floats, {bands} bands", floats, {"reorder": True}
    yield "one entry", floats, {"palette": 1}
    yield "kept codes", sogstream.open(DEMO), {}
    yield "joined palettes", sogstream.open(STREAMED), {}
    yield "version 1", sogstream.open(SINGLE["v1-sh2"]), {}
    yield "version 3, four bands", sogstream.open(SINGLE["v3-sh4"]), {}
    flat = random_arrays(3000)
    flat["log_scales"][:, 2] = -np.inf
    yield "flat", sogstream.from_arrays(flat, model="2dgs"), {}


def differing(bundle, node_modules):
    """The fields that differ by more than Spark's own rounding, which is mostly to float16."""
    script, output = Path(__file__).with_suffix(".mjs"), bundle.with_suffix(".f32")
    subprocess.run(["node", script, node_modules.absolute(), bundle, output], check=True)
    scene = sogstream.open(bundle)
    ours = {name: one.reshape(len(scene), -1) for name, one in scene.read(FIELDS).items()}
    ours["sh0"] = 0.5 + 0.28209479 * ours["sh0"]
    stops = np.cumsum([one.shape[1] for one in ours.values()])
    rows = np.fromfile(output, "<f4").reshape(len(scene), stops[-1])
    theirs = dict(zip(FIELDS, np.split(rows, stops[:-1], axis=1), strict=True))
    tolerances = {
        "means": {"rtol": 1e-5, "atol": 1e-5},
        "scales": {"rtol": 0.02, "atol": 1e-9},
        "opacities": {"atol": 1e-3},
        "sh0": {"rtol": 1e-3, "atol": 1e-3},
        "shN": {"atol": abs(ours["shN"]).max(initial=0) / 120},  # 8 bits and a shared exponent
    }
    agree = {name: np.allclose(theirs[name], ours[name], **t) for name, t in tolerances.items()}
    agree["quats"] = angles(theirs["quats"], ours["quats"]).max() < MOST_DEGREES
    return [name for name in FIELDS if not agree[name]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("node_modules", type=Path)
    parser.add_argument("scenes", nargs="*")
    arguments = parser.parse_args()
    given = [(path, sogstream.open(path), {}) for path in arguments.scenes]
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder) / "scene.sog"
        for name, scene, options in [*cases(), *given]:
            scene.to_sog(bundle, version=2, overwrite=True, **options)
            wrong = differing(bundle, arguments.node_modules)
            print(f"{name:<24} {'differs: ' + ', '.join(wrong) if wrong else 'agrees'}", flush=True)
            failed |= bool(wrong)
    return failed


if __name__ == "__main__":
    sys.exit(main())
