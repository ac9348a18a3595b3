"""Standing a scene up, and putting it on a map, keeps every splat's place."""

import json

import numpy as np
import pyproj
import pytest

import sogstream
from tests.support import places
from tests.support.assets import ASSETS, SINGLE, STREAMED
from tests.support.command import run
from tests.support.places import AXES, places_of, splats
from tests.support.surfaces import ground

ORIGIN, CRS = (352_000.5, 2_770_000.25, 20.0), "EPSG:32651"


def placed(up="z", origin=ORIGIN, crs=CRS):
    return sogstream.from_arrays(ground(300)).with_info(up=up, origin=origin, crs=crs)


@pytest.mark.parametrize("up", AXES)
def test_upright_and_recentre_keep_the_place(up):
    scene = placed(up).transform(translation=(30, 20, 10))
    upright, centred = scene.upright(), scene.recentre()
    elsewhere = scene.recentre((352_100, 2_770_000, 0))
    assert (upright.info.up, elsewhere.info.origin) == ("-y", (352_100, 2_770_000, 0))
    np.testing.assert_allclose(np.median(centred.read()["means"], axis=0), 0, atol=1e-5)
    for moved in upright, centred, elsewhere:
        np.testing.assert_allclose(places_of(moved), places_of(scene), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "motion, up",
    [({"rotation": (80, 0, 5)}, "-y"), ({"rotation": (0, 30, 99)}, "z"), ({"mirror": "z"}, "-z")],
)
def test_a_transform_turns_up_and_leaves_the_origin(motion, up):
    info = placed().transform(**motion).info
    assert (info.up, info.origin, info.crs) == (up, ORIGIN, CRS)
    assert sogstream.from_arrays(ground(9)).transform(**motion).info.up is None


def test_straighten_levels_the_floor_and_the_origin_takes_up_its_height():
    room = sogstream.from_arrays(splats(places.room, 8000))
    level = (
        room.transform(translation=(0, 0, 3)).transform((7, -5, 0)).with_info(up="z", origin=ORIGIN)
    )
    level = level.straighten()
    np.testing.assert_allclose(level.means[:, 2], room.means[:, 2], atol=0.02)
    np.testing.assert_allclose(level.info.origin, np.add(ORIGIN, (0, 0, 3)), rtol=0, atol=0.01)


@pytest.mark.parametrize("up", ["z", "-y", "x"])
@pytest.mark.parametrize("point", [(17.9, 60), (-71.9, -33), (180, 1)])
def test_a_georeferenced_scene_has_true_bearings_and_lengths(point, up):
    east_north_height = np.array([[0, 0, 0], [0, 500, 0], [500, 0, 0], [0, 0, 10]], float)
    scene = sogstream.from_arrays({"means": east_north_height}).with_info(up="z").upright()
    scene = scene.transform(places.UPRIGHTING[up].T).georeference(*point, 7)
    found = places_of(scene)
    assert scene.info.up == up
    longitudes, latitudes, _ = pyproj.Geod(ellps="WGS84").fwd(
        [point[0]] * 3, [point[1]] * 3, [0, 0, 90], [0, 500, 500]
    )
    expected = np.transpose(pyproj.Proj(scene.info.crs)(longitudes, latitudes))
    np.testing.assert_allclose(found[:3, :2], expected, rtol=0, atol=0.005)
    np.testing.assert_allclose(found[:, 2], (7, 7, 7, 17), atol=0.02)


@pytest.mark.parametrize(
    "step, cause",
    [
        (lambda: placed(crs="EPSG:4326"), "not projected.*georeference"),
        (lambda: placed(crs="EPSG:3857", origin=(0, 0, 0)), "Web Mercator"),
        (lambda: placed(crs="EPSG:2263"), "not in metres"),
        (lambda: placed(crs="EPSG:2053"), "other axes"),
        (lambda: placed(crs="nowhere"), "unknown"),
        (lambda: placed(origin=(2e6, 2e6, 0)), "scale of 1.0"),
        (lambda: placed(origin=(1e12, 0, 0)), "scale of"),
        (lambda: placed(origin=(1, 2, np.nan)), "east, north and height"),
        (lambda: placed(origin=None), "an origin in that system"),
        (lambda: placed(up=None), "origin needs up"),
        (lambda: placed(up="north"), "expected -y, z"),
        (lambda: placed().georeference(1, 2), "on a map already"),
        (lambda: placed(None, None, None).georeference(1, 2), "which way is up"),
        (lambda: placed(crs=None).georeference(48, 120), "longitude comes first"),
        (lambda: placed("z", None, None).recentre(ORIGIN), "has no place"),
        (lambda: placed().recentre((0, 0, 0)), "too far for float32"),
        (lambda: sogstream.from_arrays(splats(places.ball, 3000)).upright(), "say or show"),
        (lambda: sogstream.from_arrays(splats(places.ball, 3000)).straighten(), "no floor"),
    ],
)
def test_refusals(step, cause):
    with pytest.raises(sogstream.OptionError, match=cause):
        step()


@pytest.mark.parametrize("up", ["z", "-y"])
def test_joined_scenes_keep_their_places(up):
    scenes = [placed(up), placed(up, np.add(ORIGIN, (100, -40, 3)))]
    both = sogstream.open_many(scenes)
    assert (both.info.up, both.info.origin, both.info.crs) == (up, ORIGIN, CRS)
    np.testing.assert_allclose(
        places_of(both), np.vstack([*map(places_of, scenes)]), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize(
    "other, cause",
    [
        ({"crs": "EPSG:32650"}, "EPSG:32650"),
        ({"crs": None}, "no system"),
        ({"up": "-y"}, "-y up"),
        ({"origin": None, "crs": None}, "no place"),
        ({"origin": (600_000, 2_770_000, 0)}, "too far"),
    ],
)
def test_places_that_cannot_be_reconciled_are_refused_by_name(other, cause, tmp_path):
    placed().save(tmp_path / "a.ply")
    placed(**other).save(tmp_path / "b.ply")
    with pytest.raises(sogstream.FormatError, match=rf"b\.ply.*{cause}.*a\.ply"):
        sogstream.open_many(f"{tmp_path}/*.ply")


def test_without_places_a_join_has_the_common_up():
    z, y = placed("z", None, None), placed("y", None, None)
    assert [sogstream.open_many(scenes).info.up for scenes in ([z, z], [z, y])] == ["z", None]


def test_each_scene_of_a_batch_gets_its_own_answer_and_its_place_is_in_the_fingerprint(tmp_path):
    room = sogstream.from_arrays(splats(places.room, 8000))
    room.save(tmp_path / "a.ply")
    room.transform((0, 90, 0)).save(tmp_path / "b.ply")
    batch = "convert", "*.ply", "out/", "--to", "sog", "--upright", "--straighten"
    lines = run(*batch, cwd=tmp_path).stdout.splitlines()
    assert "a.ply: guessed that z is up; turned z to -y; took out a tilt of 0.0" in lines[0]
    assert "b.ply: guessed that x is up" in lines[1]
    for name in "ab":
        low, high = sogstream.open(tmp_path / f"out/{name}.sog").info.bounds
        assert high[1] == pytest.approx(0, abs=0.05) and low[1] < -2
    assert "2 skipped" in run(*batch, cwd=tmp_path).stdout
    assert "2 failed" in run(*batch, "--up", "z", cwd=tmp_path).stdout


def test_a_sogs_palette_is_turned_and_not_clustered(tmp_path):
    scene = sogstream.open(SINGLE["v2-sh3"]).with_info(up="z").upright()
    scene.save(tmp_path / "a.sog")
    np.testing.assert_allclose(sogstream.open(tmp_path / "a.sog").shN, scene.shN, atol=0.02)


def test_declaring_keeps_a_streamed_scenes_levels_and_moving_takes_the_sky_along(tmp_path):
    declaration = {"up": "z", "origin": ORIGIN, "crs": CRS}
    sogstream.convert(STREAMED, tmp_path / "a/lod-meta.json", **declaration)
    for lod in 0, 2, "environment":
        found, source = (sogstream.open(path, lod=lod) for path in (tmp_path / "a", STREAMED))
        assert (found.info.up, found.info.origin, found.info.crs) == ("z", ORIGIN, CRS)
        np.testing.assert_array_equal(found.means, source.means)
    sogstream.convert(tmp_path / "a", tmp_path / "b/lod-meta.json", upright=True, recentre=True)
    before, after = (sogstream.open(tmp_path / name, lod="environment") for name in "ab")
    assert after.info.up == "-y" and after.info.origin != ORIGIN
    np.testing.assert_allclose(places_of(after), places_of(before), rtol=0, atol=0.05)


def test_the_command_shows_a_place_and_previews_read_up(tmp_path):
    garden = ASSETS / "archive/park/garden.ply"
    done = run("convert", garden, tmp_path / "a.ply", "--georeference", "15,45")
    assert done.stdout.startswith("Placed it in EPSG:32633\n")
    assert "(500000.0" in run("info", tmp_path / "a.ply").stdout
    assert json.loads(run("info", tmp_path / "a.ply", "--json").stdout)["up"] == "z"
    [row] = sogstream.catalog(tmp_path / "a.ply").itertuples()
    assert (row.up, round(row.origin[0]), row.crs) == ("z", 500_000, "EPSG:32633")
    scene = sogstream.open(garden)
    assert (
        scene.preview("left", 64)
        == scene.preview("left", 64, "z")
        != scene.preview("left", 64, "-y")
    )
