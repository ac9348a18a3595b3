"""Depths and maps of surfaces that are known."""

import dask
import numpy as np
import odc.geo.xr  # noqa: F401
import pytest
import rioxarray

import sogstream
from sogstream.ops.mapping import tiles
from tests.support.cluster import local_client
from tests.support.command import run
from tests.support.places import AXES
from tests.support.surfaces import hills, paved, with_sky
from tests.support.synthetic import make_scene, write_streamed

ORIGIN = (500_000.03, 5_400_000.07, 2_000.5)
HILLS = paved(hills, 12, 0.15)


def placed(arrays=HILLS, origin=ORIGIN):
    return sogstream.from_arrays(arrays).with_info(up="z", origin=origin, crs="EPSG:32633")


def errors(scene):
    height = scene.to_map(0.1).height[2:-2, 2:-2]
    return (height - ORIGIN[2] - hills(height.x - ORIGIN[0], height.y - ORIGIN[1])).values


def one_splat(**fields):
    plain = {"means": [0, 0, 0], "quats": [1, 0, 0, 0], "opacities": 1, "sh0": [0, 0, 0]}
    return {name: np.float32([value]) for name, value in (plain | fields).items()}


def together(*several):
    return {name: np.concatenate([arrays[name] for arrays in several]) for name in several[0]}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_SIDES", (32,))


@pytest.mark.parametrize("up", AXES)
def test_heights_are_places_whichever_axis_is_up(up):
    turn = placed().with_info(up=up).info.place.turn
    scene = placed().transform(turn.T)
    assert scene.info.up == up
    assert np.sqrt(np.mean(errors(scene) ** 2)) < 0.005  # a hole would make this NaN


def test_haze_and_invalid_splats_are_no_surface():
    haze = one_splat(means=[6, 6, 9], log_scales=[1, 1, 1], opacities=0.3)
    invalid = one_splat(means=[np.nan, 6, 9], log_scales=[1, 1, 1])
    assert abs(errors(placed(together(HILLS, haze, invalid)))).max() < 0.02


@pytest.mark.parametrize("resolution", [0.25, 1])
def test_a_haze_of_specks_is_no_surface_however_coarse_the_pixels(resolution):
    floor = sogstream.from_arrays(paved(lambda x, y: 0 * x, 10, 0.2))
    haze = floor.assign(
        means=np.random.default_rng(0).uniform((0, 0, 1), 10, (len(floor), 3)),
        log_scales=np.full((len(floor), 3), -4.5),
    )
    scene = sogstream.open_many([floor, haze]).with_info(up="z")
    assert abs(scene.to_map(resolution, (1, 1, 9, 9)).height.values).max() < 0.01
    camera = {"up": "y", "height": 8, "size": (int(8 / resolution),) * 2}
    np.testing.assert_allclose(scene.depth((5, 5, 30), (5, 5, 0), **camera), 30, atol=0.01)


@pytest.mark.parametrize("camera", [{"height": 2}, {"fov": 20}])
def test_depth_is_where_the_ray_meets_a_large_tilted_splat(camera):
    half = np.radians(30) / 2
    splat = one_splat(quats=[np.cos(half), 0, np.sin(half), 0], log_scales=[0.5, 0.5, -9])
    del splat["sh0"]
    depth = sogstream.from_arrays(splat).depth((0, 0, -9), (0, 0, 0), size=(400, 100), **camera)
    right, slope = (np.arange(150, 250) - 199.5) / 50, np.tan(2 * half)
    along_rays = 9 / (1 + slope * right * np.tan(np.radians(10)))
    expected = 9 - slope * right if "height" in camera else along_rays
    assert depth.dtype == np.float32 and depth.shape == (100, 400)
    np.testing.assert_allclose(depth[50, 160:240], expected[10:-10], atol=2e-3)
    assert np.isnan(depth[:, 0]).all()


def test_depth_has_a_surface_where_render_is_half_opaque():
    scene, camera = sogstream.from_arrays(HILLS), {"eye": (6, -5, 9), "target": (6, 6, 0)}
    camera |= {"up": "z", "size": (160, 90)}
    alpha = np.asarray(scene.render(**camera))[..., 3]
    assert np.array_equal(np.isfinite(scene.depth(**camera)), alpha >= 128)


@pytest.mark.parametrize("held", [2**22, 0], ids=["in memory", "in scratch files"])
def test_tiles_join_as_one_picture_even_under_large_splats(small_tiles, monkeypatch, held):
    monkeypatch.setattr(tiles, "_HELD_SPLATS", held)
    large = one_splat(means=[-1, 5, 4], quats=[0.9, 0.1, 0.2, 0.4], log_scales=[1.5, 0, -3])
    scene = sogstream.from_arrays(together(HILLS, large)).with_info(up="z")
    lazy = scene.to_map(0.1, (0, 0, 12, 10))
    assert lazy.color.chunks == ((4,), (32, 32, 32, 4), (32, 32, 32, 24))
    camera = {"eye": (6, 5, 20), "target": (6, 5, 0), "up": "y", "height": 10, "size": (120, 100)}
    picture = np.asarray(scene.render(**camera), int).transpose(2, 0, 1)
    assert abs(lazy.color.values - picture).max() <= 1
    np.testing.assert_allclose(lazy.height, 20 - scene.depth(**camera), atol=1e-4)


def test_maps_of_other_origins_subtract_and_give_a_volume():
    def piled(x, y):  # a cone of radius 3 and height 2, in coordinates that are moved
        x, y = x - 0.317, y - 0.554
        return hills(x, y) + np.maximum(2 - np.hypot(x - 6, y - 6) / 1.5, 0) + 7

    moved = tuple(np.subtract(ORIGIN, (0.317, 0.554, 7)))
    before, after = placed().to_map(0.1), placed(paved(piled, 12, 0.1, seed=1), moved).to_map(0.1)
    grown = after.height - before.height
    assert grown.shape == (116, 118)  # all that the two have in common
    assert float(grown.sum()) * 0.01 == pytest.approx(6 * np.pi, rel=0.02)
    assert grown.rio.crs == "EPSG:32633"


def test_gis_libraries_find_the_crs_and_the_transform():
    bounds = (500_000.3, 5_400_001, 500_004.21, 5_400_003)
    whole = placed().to_map(0.1, bounds)
    for layer in whole.height, whole.color:
        assert layer.rio.crs == "EPSG:32633" and layer.odc.crs.epsg == 32633
        for transform in layer[..., 5:, 10:].rio.transform(), layer[..., 5:, 10:].odc.transform:
            expected = (0.1, 0, 500_001.3, 0, -0.1, 5_400_002.5)
            np.testing.assert_allclose(transform[:6], expected, rtol=0, atol=1e-6)
    assert whole.height.shape == (20, 40) and np.isnan(whole.height.rio.nodata)


def test_default_bounds_leave_out_far_strays():
    bounds = sogstream.from_arrays(with_sky(HILLS, 60)).with_info(up="z").to_map(0.5).rio.bounds()
    assert bounds == (0, 0, 12, 12)


def test_a_geotiff_tells_what_it_leaves_out_or_takes_bounds(tmp_path):
    sogstream.from_arrays(with_sky(HILLS, 120)).with_info(up="z").save(source := tmp_path / "a.ply")
    assert "off the map" in run("convert", source, tmp_path / "a.tif", "--resolution=1").stdout
    run("convert", source, tmp_path / "b.tif", "--resolution=1", "--bounds=-20,0,30,40")
    assert rioxarray.open_rasterio(tmp_path / "b.tif").rio.bounds() == (-20, 0, 30, 40)


def test_nothing_to_map_is_empty_or_refused():
    for scene in placed(), placed()[:0]:
        empty = scene.to_map(1, (0, 0, 3, 2)).compute()
        assert empty.height.shape == (2, 3) and empty.height.isnull().all()
        assert not empty.color.any()
    with pytest.raises(sogstream.OptionError, match="no valid splat"):
        placed()[:0].to_map(1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "resolution is 0"),
        (("fine",), "resolution is 'fine'"),
        ((1, (3, 0, 1, 2)), "west, south, east, north"),
        ((1, (0, 0, np.inf, 2)), "west, south, east, north"),
        ((1e-3, (0, 0, 1000, 1000)), "1,000,000,000,000 pixels"),
    ],
)
def test_what_cannot_be_mapped_is_refused(arguments, message):
    with pytest.raises(sogstream.OptionError, match=message):
        placed().to_map(*arguments)


def test_one_file_is_decoded_once_for_all_tiles(tmp_path, small_tiles, decodes, no_cache):
    placed().save(tmp_path / "hills.sog")
    decodes.clear()
    lazy = sogstream.open(tmp_path / "hills.sog").to_map(0.1, (5e5, 5.4e6, 500_012, 5_400_012))
    assert not decodes and lazy.height.data.npartitions == 16
    lazy.compute()
    assert sorted(decodes) == ["means_l", "means_u", "quats", "scales", "sh0"]


def test_a_slice_fetches_only_the_parts_under_it(site, tmp_path, small_tiles, no_cache):
    parts = [make_scene(50, seed=n, centre=(200 * n, 0, 0), radius=5) for n in range(4)]
    site.folder = write_streamed(tmp_path / "row", [parts]).parent
    lazy = sogstream.open(site.url("lod-meta.json")).to_map(1)
    assert not site.images()
    assert lazy.color.sel(x=slice(395, 405)).values.any()
    assert {name.split("/")[0] for name in site.images()} == {"0_2"}


def test_a_cluster_makes_the_same_map_and_file(tmp_path, small_tiles):
    placed().save(tmp_path / "hills.ply")
    scene = sogstream.open(tmp_path / "hills.ply")
    lazy = scene.to_map(0.1)
    with local_client(processes=False, protocol="tcp"):
        there = lazy.compute()
        scene.save(tmp_path / "there.tif", resolution=0.1)
    with dask.config.set(scheduler="threads"):
        assert there.identical(lazy.compute())
        scene.save(tmp_path / "here.tif", resolution=0.1)
    assert (tmp_path / "here.tif").read_bytes() == (tmp_path / "there.tif").read_bytes()
