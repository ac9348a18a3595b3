"""Guessing up and finding the floor, on made-up places."""

import numpy as np
import pytest

import sogstream
from tests.support import places
from tests.support.places import AXES, degrees_between, floor_of, splats, turn, turn_between
from tests.support.surfaces import with_sky

X, Y, Z = np.eye(3)
guess_up = sogstream.Scene.guess_up


def scene_of(shape, count=8000, **options):
    return sogstream.from_arrays(splats(shape, count, **options))


@pytest.mark.parametrize("up", AXES)
@pytest.mark.parametrize("shape", [places.room, places.town])
def test_up_is_guessed_from_the_shape_of_a_place(shape, up):
    rotation = turn_between(Z, AXES[up]) @ turn(X, 8) @ turn(Z, 25)
    assert guess_up(scene_of(shape).transform(rotation)) == up


@pytest.mark.parametrize("up", ["x", "-y"])
def test_the_coarse_side_of_an_object_is_its_underside(up):
    arrays = splats(places.ball, 8000)
    arrays["log_scales"][arrays["means"] @ AXES[up] < -0.5] += 1
    assert guess_up(sogstream.from_arrays(arrays)) == up


@pytest.mark.parametrize("shape", [places.ball, places.cloud, places.snowman, places.dome])
def test_a_shape_that_stands_on_nothing_has_no_answer(shape):
    scene = scene_of(shape)
    assert guess_up(scene) is None and floor_of(scene, "z") is None


def test_a_sky_that_darkens_upwards_is_not_turned_over():
    arrays = splats(places.dome, 8000)
    arrays["sh0"][:] = 1 - np.sqrt(abs(arrays["means"][:, 2:]) / 10)
    assert guess_up(sogstream.from_arrays(arrays)) is None


@pytest.mark.parametrize("count", [0, 1, 100])
def test_a_few_splats_have_no_answer(count):
    scene = scene_of(places.yard)[:count]
    assert guess_up(scene) is None and floor_of(scene, "z") is None


@pytest.mark.parametrize(
    ("shape", "up", "tilt", "scale"),
    [(places.room, "z", 15, 1), (places.yard, "-y", 7, 1000), (places.town, "x", 15, 0.01)],
)
def test_the_floor_is_found_from_a_tilt_in_any_unit(shape, up, tilt, scale):
    rotation = turn_between(Z, AXES[up]) @ turn(X + 2 * Y, tilt)
    shift = scale * np.array([300, -200, 100])
    scene = scene_of(shape, flat=False).transform(rotation, scale, shift)
    normal, height = floor_of(scene, up)
    assert degrees_between(normal, rotation @ Z) < 0.05
    assert height == pytest.approx(normal @ shift, abs=0.02 * scale)


def test_a_steeper_tilt_has_no_floor():
    assert floor_of(scene_of(places.yard).transform(turn(X, 22)), "z") is None


def test_a_sky_floaters_and_invalid_splats_mislead_neither():
    arrays = with_sky(splats(places.room, 10_000), 3000)  # this sky is towards -y
    room = arrays["means"][:10_000]
    room[:] = room @ turn_between(Z, -Y).T
    room[::20] = np.random.default_rng(0).uniform(-12, 12, (500, 3))
    room[1::50] = np.nan
    scene = sogstream.from_arrays(arrays)
    normal, height = floor_of(scene, "-y")
    assert guess_up(scene) == "-y"
    assert degrees_between(normal, -Y) < 0.05 and abs(height) < 0.02


def test_centres_alone_are_enough():
    scene = sogstream.from_arrays({"means": splats(places.yard, 4000)["means"]})
    assert guess_up(scene) == "z" and degrees_between(floor_of(scene, "z")[0], Z) < 0.05


@pytest.mark.parametrize(("shape", "options"), [(places.street, {}), (places.town, {"hills": 2})])
def test_walls_show_up_where_the_ground_slopes(shape, options):
    rotation = turn(X + Y, 10)
    normal, _ = floor_of(scene_of(shape, 20_000, **options).transform(rotation), "z")
    assert degrees_between(normal, rotation @ Z) < 0.2


def test_a_lane_whose_walls_cannot_show_its_slope_has_no_floor():
    assert floor_of(scene_of(places.street, 20_000, slope=3, houses=False), "z") is None
