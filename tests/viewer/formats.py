"""Each format in each viewer that takes it, beside `Scene.render` of its source."""

from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pyproj

import sogstream
from sogstream.ops.simplifying import spilling
from tests.support.quality import psnr
from tests.support.surfaces import ground, with_sky
from tests.viewer.browser import View

NEAR = View("", eye=(3, -5, -7), target=(0, 0.5, -1))
FAR = replace(NEAR, eye=(18, -30, -42))
# The least PSNR of each format in each viewer. SPZ's coarse harmonics cost the most.
LEAST_PSNR = {
    "playcanvas": {"spz": 34, "compressed.ply": 42, "glb": 45},
    "spark": {"spz": 31, "compressed.ply": 33, "splat": 34},
    "three": {"spz": 31, "glb": 33},
}
LEAST_GAIN = 6  # in dB, over the picture that is wrong about harmonics
# Far from the zone's meridian, where the grid's north is 3 degrees from true north.
CRS, ORIGIN = "EPSG:32633", (690_000, 6_650_000, 310)
LEAF = r"(main_\d+_1_\d+\.glb)"


@dataclass(frozen=True)
class Check:
    name: str
    view: View  # in the frame of the written file
    source: sogstream.Scene
    camera: View  # in the frame of the source
    least: float

    def passes(self, picture):
        # Cesium hardly widens small splats, and `render` does so less in a larger picture.
        zoom = 4 if self.view.tiles else 1
        eye, target, size = self.camera.eye, self.camera.target, np.multiply(zoom, self.camera.size)
        options = {"fov": self.camera.fov, "size": size, "background": "black"}
        full, plain = (
            np.asarray(scene.render(eye, target, **options).reduce(zoom), float)
            for scene in (self.source, self.source.select(sh_bands=0))
        )
        expected, wrong = (plain, full) if self.view.path.endswith(".splat") else (full, plain)
        figure, other = (psnr([picture / 255], [ours / 255]) for ours in (expected, wrong))
        passed = figure >= max(self.least, other + LEAST_GAIN)
        verdict = "same   " if passed else "DIFFERS"
        print(f"{verdict} {self.name}: {figure:.1f} dB, and {other:.1f} with the wrong harmonics")
        return passed


def shiny_ground():
    """The splats share most of their harmonics, which would else average out in a picture."""
    arrays, rng = ground(6000, bands=3), np.random.default_rng(1)
    arrays["shN"] += rng.normal(0, 0.15, arrays["shN"].shape[1:])
    arrays["sh0"] = 0.4 * arrays["sh0"] + rng.normal(0, 0.3, arrays["sh0"].shape).astype("f4")
    arrays["log_scales"] += 0.4
    return arrays


def in_gltf(x, y, z):
    return -x, -y, z


def east_north_up(x, y, z):
    return x, z, -y


def earth_centred(*point):
    transformer = pyproj.Transformer.from_crs(pyproj.CRS(CRS).to_3d(), 4978, always_xy=True)
    return transformer.transform(*np.add(ORIGIN, east_north_up(*point)))


def moved(view, frame):
    """The same camera, in the frame to which a function takes points."""
    eye, above = frame(*view.eye), frame(*np.add(view.eye, view.up))
    up = tuple(np.subtract(above, eye).tolist())
    return replace(view, eye=eye, target=frame(*view.target), up=up)


def checks(folder):
    return [*single_files(folder), *tilesets(folder)]


def single_files(folder):
    source = sogstream.from_arrays(shiny_ground())
    for viewer, by_suffix in LEAST_PSNR.items():
        for suffix, least in by_suffix.items():
            view = replace(NEAR, path=f"shiny.{suffix}", page=f"{viewer}.html")
            source.save(folder / view.path, overwrite=True)
            view = moved(view, in_gltf) if suffix == "glb" else view
            yield Check(f"{suffix} in {viewer}", view, source, NEAR, least)


def tilesets(folder):
    def check(name, source, tiles, *, cell_rows=500, camera=NEAR, least=32):
        path = f"tiles/{name.replace(' ', '-')}/tileset.json"
        with mock.patch.object(spilling, "CELL_ROWS", cell_rows):
            source.save(folder / path, overwrite=True)
        view = replace(camera, path=path, page="cesium.html", tiles=f"^{tiles}$")
        view = moved(view, earth_centred if source.info.crs else east_north_up)
        return Check(f"tiles in cesium, {name}", view, source, camera, least)

    local = sogstream.from_arrays(shiny_ground())
    placed = local.with_info(up="-y", origin=ORIGIN, crs=CRS)
    arrays = with_sky(shiny_ground(), 200, distance=100)
    # Cesium leaves out a large splat whose centre is well outside the picture.
    arrays["log_scales"][-200:] = 1
    with_strays = sogstream.from_arrays(arrays)
    level = replace(NEAR, eye=(3, -2, -7), target=(0, -1, 0))
    yield check("one local tile", local, LEAF, cell_rows=len(local))
    yield check("one tile with a CRS", placed, LEAF, cell_rows=len(local))
    yield check("leaves", placed, LEAF + "{8,}")
    yield check("a parent", placed, "main_0_4_0.glb", cell_rows=1500, camera=FAR, least=25)
    yield check("strays under an empty root", with_strays, f"{LEAF}+strays.*", camera=level)
