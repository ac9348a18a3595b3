"""Time `render` beside the PlayCanvas engine, and `preview` beside an earlier version.

    python -m tests.benchmarks.pictures [--node-modules FOLDER] [--scene NAME.sog]

Every figure is of a whole process. The engine's row needs Chromium, and a folder that holds
`playcanvas` and `playwright-core`, such as the one that `nox -s viewer` makes.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import sogstream
from tests.benchmarks import scenes
from tests.benchmarks.__main__ import checked_out
from tests.benchmarks.measure import Run, Sample, measure
from tests.support.assets import DEMO
from tests.support.quality import cameras, psnr
from tests.viewer import browser

LARGE, SMALL_SCENES = 12_000_000, 20


def python(code, package=None):
    """-P keeps the working folder from hiding an earlier version of the package."""
    environment = {"PYTHONPATH": str(package or Path(sogstream.__file__).parents[1])}
    return Run([sys.executable, "-P", "-c", f"import sogstream; {code}"], environment=environment)


def rendering(source, camera, picture):
    call = f"sogstream.open({str(source)!r}).render(*{camera}, background='black')"
    return python(f"{call}.save({str(picture)!r})")


def camera_for(source, distance):
    scene = sogstream.open(source)
    return cameras(scene[:: len(scene) // 10_000 + 1], [distance], each=1)[0]


def three_islands(folder):
    """300,000 splats of usual sizes. The engine would skip most generated splats as too small."""
    islands = sogstream.open_many([DEMO] * 3)
    means = islands.read("means")["means"]
    means += np.repeat([[-2, 0, -2], [0, 0, 2], [2, 0, -2]], len(means) // 3, axis=0)
    islands.assign(means=means).to_sog(folder / "islands.sog", version=3)
    return folder / "islands.sog"


def shuffled_ply(folder):
    """As a trainer writes a scene: floats, in no spatial order."""
    path = folder / f"shuffled-{LARGE}.ply"
    if not path.exists():
        scene = sogstream.open(scenes.streamed(folder, LARGE))
        means = np.random.default_rng(0).permutation(scene.read("means")["means"])
        scene.assign(means=means).to_ply(path)
    return path


def beside_engine(timed, source, scratch, node_modules):
    served, camera = scratch / "served", camera_for(source, 1.3)
    served.mkdir()
    shutil.copyfile(source, served / "scene.sog")
    ours = timed(rendering(source, camera, scratch / "ours.png"))
    view = browser.View("scene.sog", *camera, size=(1280, 720), fov=60, frames=1)
    start = time.perf_counter()
    theirs = browser.render(served, [view], node_modules)[view]
    engine = Sample(time.perf_counter() - start, np.nan)
    figure = psnr([theirs / 255], [np.asarray(Image.open(scratch / "ours.png")) / 255])
    return f"render, {len(sogstream.open(source)):,}; the engine ({figure:.0f} dB)", ours, engine


def rows(timed, arguments, scratch):
    folder, earlier = arguments.folder.absolute(), checked_out(arguments.against, scratch / "old")
    if arguments.node_modules:
        source = arguments.scene or three_islands(scratch)
        yield beside_engine(timed, source.absolute(), scratch, arguments.node_modules.resolve())
    large = {"one bundle": scenes.bundle(folder, LARGE), "streamed": scenes.streamed(folder, LARGE)}
    for name, source in (large | {"shuffled PLY": shuffled_ply(folder)}).items():
        run = rendering(source, camera_for(source, 3), scratch / "large.png")
        yield f"render, 12M, {name}", timed(run), None
    for name, source in large.items():
        auto, named = (f"sogstream.open({str(source)!r}).preview({v!r})" for v in ("auto", "front"))
        yield f"preview, 12M, {name}; a named view", timed(python(auto)), timed(python(named))
        both = timed(python(named)), timed(python(named, earlier))
        yield f"a named view, 12M, {name}; {arguments.against}", *both
    yield "preview, 100,000", timed(python(f"sogstream.open({str(DEMO)!r}).preview()")), None
    sources = [str(shutil.copyfile(DEMO, scratch / f"{n}.sog")) for n in range(SMALL_SCENES)]
    batch = (
        f"import tempfile; out = tempfile.mkdtemp(dir={str(scratch)!r}); "
        f"sogstream.convert_many({sources}, out, to='png', view='front')"
    )
    name = f"a batch of {SMALL_SCENES} named views of 100,000; {arguments.against}"
    yield name, timed(python(batch)), timed(python(batch, earlier))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--node-modules", type=Path)
    parser.add_argument("--scene", type=Path, help="a bundle for the engine's row")
    parser.add_argument("--against", default="d27081c", metavar="COMMIT", help="default: 0.3.0")
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"), help="for the scenes")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Job; peer | Seconds | MB | Peer's seconds | Ratio |\n|---|--:|--:|--:|--:|")
    with (
        # A child's peak memory starts at its parent's, so jobs are started from a small process.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as launcher,
        tempfile.TemporaryDirectory(dir=arguments.folder.absolute()) as scratch,
    ):

        def timed(run):
            return launcher.submit(measure, run).result()

        for name, ours, peer in rows(timed, arguments, Path(scratch)):
            beside = f"{peer.seconds:.3g} | {peer.seconds / ours.seconds:.2f}" if peer else "|"
            print(f"| {name} | {ours.seconds:.3g} | {ours.megabytes:.0f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
