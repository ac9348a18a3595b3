"""Compare `Scene.render` with the PlayCanvas engine."""

import shutil
from dataclasses import replace

import numpy as np

import sogstream
from tests.support.assets import DEMO, SINGLE
from tests.support.quality import cameras, psnr
from tests.viewer.browser import View

LEAST_PSNR = 35
KINDS = "v2-sh3", "v3-sh4", "antialiased", "2dgs", "flat-axis", "opacity-above-one"


def scenes_in(folder):
    """The bundles and the unbundled scenes in a folder. Of a streamed scene, the first part."""
    patterns = "*.sog", "*/meta.json", "*/0_0/meta.json"
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def prepare(folder, real_scenes):
    """Copy the scenes into the served folder, and say from where to look at them."""
    (folder / "drawn").mkdir(exist_ok=True)
    fixtures = [SINGLE[kind] for kind in KINDS]
    for source in DEMO, *fixtures, *(scenes_in(real_scenes) if real_scenes else ()):
        if source.name == "meta.json":
            name = "-".join(source.parent.relative_to(real_scenes).parts)
            copy = folder / "drawn" / name / source.name
            copy.parent.mkdir(exist_ok=True)
            for file in filter(lambda path: path.is_file(), source.parent.iterdir()):
                shutil.copyfile(file, copy.with_name(file.name))
        else:
            copy = shutil.copyfile(source, folder / "drawn" / source.name)
        # From further away the engine leaves out the smallest splats, which `render` keeps.
        [(eye, target)] = cameras(sogstream.open(source), distances=[1.3], each=1)
        view = View(copy.relative_to(folder).as_posix(), eye, target, size=(640, 360))
        yield view
        if source == DEMO:
            yield replace(view, height=3)


def drawn_by_sogstream(source, view):
    options = {"fov": view.fov, "height": view.height, "size": view.size, "background": "black"}
    return sogstream.open(source).render(view.eye, view.target, **options)


def passes(folder, view, picture):
    ours = np.asarray(drawn_by_sogstream(folder / view.path, view), float)
    figure = psnr([picture / 255], [ours / 255])  # NaN if both are blank
    passed = figure >= LEAST_PSNR
    name = view.path.removeprefix("drawn/") + (", orthographic" if view.height else "")
    print(f"{'same   ' if passed else 'DIFFERS'} render of {name}: {figure:.1f} dB")
    return passed
