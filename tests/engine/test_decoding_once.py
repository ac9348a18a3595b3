"""What is fetched and decoded, and what the cache keeps."""

import os
import threading

import dask
import pytest

import sogstream
from tests.support import oracle
from tests.support.reference import assert_matches_reference
from tests.support.synthetic import make_scene

IMAGES = {
    "means": ["means_l", "means_u"],
    "quats": ["quats"],
    "scales": ["scales"],
    "opacities": ["sh0"],
    "colors": ["sh0"],
    "shN": ["shN_centroids", "shN_labels"],
    "covariances": ["quats", "scales"],
    "label": ["blind_0"],
    "confidence": ["blind_0"],
}
ROUTES = {
    "dask": lambda scene, names: dask.compute(*(scene[name] for name in names)),
    "read": lambda scene, names: scene.read(names),
    "iter_chunks": lambda scene, names: list(scene.iter_chunks(names)),
    "xarray": lambda scene, names: scene.select(names).to_xarray().compute(),
    "dataframe": lambda scene, names: scene.select(names).to_dataframe().compute(),
    "stats": lambda scene, names: scene.select(names).stats(),
}


def test_opening_and_building_graphs_touch_no_image(site, decodes):
    scene = sogstream.open(site.url("lod-meta.json"))
    assert scene[10:400].select(sh_bands=3).shN.mean().shape == ()
    scene.to_xarray(), scene.to_dataframe(), scene.iter_chunks()
    assert not site.images() and not decodes


@pytest.mark.parametrize("route", ["dask", "read", "iter_chunks"])
def test_a_field_costs_only_its_images(site, decodes, no_cache, route):
    scene = sogstream.open(site.url("0_0/meta.json"), chunks=50)
    for name, images in IMAGES.items():
        decodes.clear()
        ROUTES[route](scene, [name])
        assert sorted(decodes) == images
        assert site.images() == {f"0_0/{image}": 1 for image in images}


@pytest.mark.parametrize("chunks", [50, 65_536])
@pytest.mark.parametrize("route", ROUTES)
def test_fields_and_blocks_share_each_image(site, decodes, no_cache, route, chunks):
    ROUTES[route](sogstream.open(site.url("0_0/meta.json"), chunks=chunks), list(IMAGES))
    images = sorted({image for images in IMAGES.values() for image in images})
    assert sorted(decodes) == images
    assert site.images() == {f"0_0/{image}": 1 for image in images}


def test_dropping_the_bands_drops_their_images(site):
    sogstream.open(site.url("lod-meta.json")).select(sh_bands=0).read()
    assert not any("shN" in image for image in site.images())


@pytest.mark.parametrize(("size", "expected"), [("512 MB", 1), (0, 3), (100, 3)])
def test_the_cache_serves_repeats_that_fit_in_it(tmp_path, decodes, size, expected):
    path = make_scene(500).write_bundle(tmp_path / "scene.sog")
    scene = sogstream.open(path)
    with dask.config.set({"sogstream.cache-size": size}):
        scene.opacities[:10].compute()
        scene[100:].colors.compute()
        sogstream.open(path).sh0.compute()
    assert decodes == ["sh0"] * expected


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, decodes):
    scene = sogstream.open(make_scene(1024).write_bundle(tmp_path / "scene.sog"))
    with dask.config.set({"sogstream.cache-size": 2 * 4 * 1024}):
        for name in ("sh0", "quats", "sh0", "scales", "sh0", "quats"):
            scene[name].compute()
    assert decodes == ["sh0", "quats", "scales", "quats"]


def test_computations_side_by_side_wait_for_one_decode(site):
    scene = sogstream.open(site.url("0_0/meta.json"))
    site.switches.latency = 0.05
    options = {"scheduler": "synchronous"}
    threads = [threading.Thread(target=scene.sh0.compute, kwargs=options) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert site.images() == {"0_0/sh0": 1}


@pytest.mark.parametrize("form", ["write_bundle", "write_folder"])
@pytest.mark.parametrize("where", ["local", "server", "server without validators"])
def test_the_cache_never_serves_a_replaced_file(site, tmp_path, form, where):
    site.folder = tmp_path
    site.switches.etag = site.switches.last_modified = where == "server"
    source = tmp_path / "scene" if where == "local" else site.url("scene")
    synthetic = make_scene(64)
    for time in (1e9, 2e9):
        synthetic.texels("sh0.webp")[:] ^= 0xFF  # the JSON stays as it is
        getattr(synthetic, form)(tmp_path / "scene")
        for path in tmp_path.rglob("*"):
            os.utime(path, (time, time))
        found = {"sh0": sogstream.open(source).sh0.compute()}
        assert_matches_reference(found, {"sh0": oracle.decode(synthetic)["sh0"]})


def test_different_scenes_and_selections_have_different_keys(cases):
    scene = cases["bundle"].scene
    scenes = [case.scene for case in cases.values()]
    scenes += [scene[1:], scene[:-1], scene[::-1], scene.select(sh_bands=3)]
    scenes += [scene.select(sh_bands=1).select(sh_bands=2)]
    assert len({one.shN.name for one in scenes}) == len(scenes)
