"""Render what sogstream writes beside its source, in PlayCanvas, Spark, three and Cesium.

    python -m tests.viewer NODE_MODULES [--keep FOLDER] [--scenes FOLDER]

`Scene.render` is compared with PlayCanvas too: on the fixtures, and on any `--scenes`.
NODE_MODULES holds the packages that noxfile.py names. Set SPLAT_TRANSFORM as for real_scenes.py.
The exit status is 1 if any two pictures differ by more than they may.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import sogstream
from tests.real_scenes import DEFAULT_TOOL, run
from tests.support.assets import DEMO, SINGLE, STREAMED
from tests.viewer import drawing, formats, levels, manual
from tests.viewer.browser import View, render

ISLAND = View("demo.sog", eye=(0, -3, -5.5), target=(0, -0.6, 0))
CLOUD = View("v2.sog", eye=(0, -3, -9), target=(0.5, 0.5, 2))
SITE = View("streamed/lod-meta.json", eye=(-14, -9, -26), target=(-19, 1, -11))
CROWN = (-2, -9, -2), (0.5, -0.5, 2)
CORNER = (-21, -9, -30), (0, 9, -10)

# The mean difference of two pictures that may be left, in 8-bit levels.
SAME, NEAR = 0.02, 0.25


@dataclass(frozen=True)
class Check:
    name: str
    ours: View
    other: View
    most: float
    unlike: View | None = None  # a picture that the comparison must tell from ours


def splat_transform(*arguments):
    run(
        *shlex.split(os.environ.get("SPLAT_TRANSFORM") or DEFAULT_TOOL),
        "-qw",
        "-g",
        "cpu",
        *arguments,
    )


def as_filter(box):
    """splat-transform's boxes have x and y negated."""
    (x0, y0, z0), (x1, y1, z1) = box
    return f"--filter-box={-x1},{-y1},{z0},{-x0},{-y0},{z1}"


def prepare(folder):
    """Write the scenes into the folder, and say which pictures to compare."""
    shutil.copy(DEMO, folder / ISLAND.path)
    shutil.copy(SINGLE["v2-sh3"], folder / CLOUD.path)
    shutil.copytree(STREAMED, folder / "streamed", dirs_exist_ok=True)

    def ours(view, name, **options):
        sogstream.convert(folder / view.path, folder / name, overwrite=True, **options)
        return replace(view, path=name)

    def theirs(view, name, box, *more):
        level = ["-L", 0] if view is SITE else []
        splat_transform(*level, folder / view.path, as_filter(box), *more, folder / name)
        return replace(view, path=name)

    yield Check("version 3, whole", ours(ISLAND, "whole-3.sog"), ISLAND, SAME)
    yield Check("version 2, whole", ours(CLOUD, "whole-2.sog"), CLOUD, SAME)
    yield Check("a folder", ours(ISLAND, "folder/meta.json"), ISLAND, SAME)
    yield Check("version 3 as 2", ours(ISLAND, "as-2.sog", sog_version=2), ISLAND, NEAR)
    yield Check("version 2 as 3", ours(CLOUD, "as-3.sog", sog_version=3), CLOUD, NEAR)
    crown = theirs(ISLAND, "crown.ply", CROWN)
    for version in (2, 3):
        cropped = ours(ISLAND, f"crown-{version}.sog", crop=CROWN, sog_version=version)
        yield Check(f"version {version}, a crop", cropped, crown, NEAR, unlike=ISLAND)

    whole = ours(SITE, "whole/lod-meta.json")
    for level in range(3):
        views = (replace(view, level=level) for view in (whole, SITE))
        yield Check(f"streamed, whole, level {level}", *views, SAME)
    joined = ours(SITE, "joined.sog", crop=CORNER)
    yield Check("parts joined, a crop", joined, theirs(SITE, "corner.ply", CORNER), NEAR)
    with_sky = theirs(SITE, "corner-sky.ply", CORNER, folder / "streamed/env/meta.json")
    corner = ours(SITE, "corner/lod-meta.json", crop=CORNER)
    yield Check("streamed, a crop", corner, with_sky, NEAR, unlike=SITE)


def passes(check, pictures):
    ours = pictures[check.ours]
    difference = abs(ours - pictures[check.other]).mean()
    # A blank picture would agree with another blank one.
    contrast = abs(ours - (pictures[check.unlike] if check.unlike else 0)).mean()
    passed = difference <= check.most and contrast > max(1, 5 * difference)
    verdict = "same   " if passed else "DIFFERS"
    print(f"{verdict} {check.name}: difference {difference:.3f}, contrast {contrast:.1f}")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("node_modules", type=lambda text: Path(text).resolve())
    parser.add_argument("--keep", type=Path, help="a folder for the scenes and the pictures")
    parser.add_argument("--scenes", type=Path, help="a folder of more scenes for `render`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        checks = [*prepare(folder), *(Check(*one) for one in levels.checks(folder))]
        views = [view for one in checks for view in (one.ours, one.other, one.unlike) if view]
        drawn = list(drawing.prepare(folder, arguments.scenes))
        published = [*formats.checks(folder), *manual.checks(folder)]
        views += [*drawn, *(check.view for check in published)]
        pictures = render(folder, views, arguments.node_modules)
        passed = [passes(check, pictures) for check in checks]
        passed += [drawing.passes(folder, view, pictures[view]) for view in drawn]
        passed += [check.passes(pictures[check.view]) for check in published]
    print(f"{sum(passed)} of {len(passed)} pictures agree")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
