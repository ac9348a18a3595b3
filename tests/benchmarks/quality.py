"""Each `quality` of SOG: its size, its pictures and its time, beside `simplify` to the same size.

    python -m tests.benchmarks.quality SCENE ... [--rooms SCENE ...]

A scene is encoded from floats in memory, and seen from near and far. A room is seen from inside.
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np

import sogstream
from tests.support.quality import cameras, psnr


def encoded(scene, quality):
    file, start = io.BytesIO(), time.perf_counter()
    scene.save(file, "sog", quality=quality, reorder=True, sog_version=2)
    return file.getvalue(), time.perf_counter() - start


def rows(source, is_room):
    opened = sogstream.open(source).drop_invalid()
    scene = sogstream.from_arrays(opened.read(), model=opened.info.model)
    views = [{"eye": eye, "target": target} for eye, target in cameras(scene, each=1)]
    if is_room:
        view = opened.camera() | {"size": (384, 384)}
        views = [view, view | {"eye": view["target"], "target": view["eye"]}]

    def pictures(scene):
        pixels = np.float32([scene.render(**{"size": (384, 384)} | view) for view in views]) / 255
        return np.concatenate([pixels[..., :3] * pixels[..., 3:], pixels[..., 3:]], axis=-1)

    reference, (high, usual) = pictures(scene), encoded(scene, "high")
    for quality in "medium", "low":
        data, seconds = encoded(scene, quality)
        share = len(data) / len(high)
        fewer, _ = encoded(scene.simplify(share), "high")
        ours, theirs = (psnr(reference, pictures(sogstream.open(file))) for file in (data, fewer))
        yield (
            f"| {Path(source).name} | {quality} | {share:.2f} | {ours:.1f} | {seconds / usual:.2f} "
            f"| {len(fewer) / len(high):.2f} | {theirs:.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*")
    parser.add_argument("--rooms", nargs="*", default=[])
    options = parser.parse_args()
    print("| Scene | Quality | Size, of high | dB | Time, of high | Simplified: size | dB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for source in *options.scenes, *options.rooms:
        print(*rows(source, source in options.rooms), sep="\n", flush=True)


if __name__ == "__main__":
    main()
