"""The camera that `preview` chooses, and cards of any size."""

import json

import numpy as np
import pytest
from PIL import Image

import sogstream
from tests.support import places
from tests.support.assets import ASSETS, DEMO, SINGLE
from tests.support.command import run
from tests.support.places import AXES, splats, turn_between
from tests.support.surfaces import ground, with_sky


@pytest.mark.parametrize("up", ["z", "-y", "x"])
def test_a_room_is_seen_upright_from_inside(up):
    arrays, turn = splats(places.room, 8000), turn_between(AXES["z"], AXES[up])
    camera = sogstream.from_arrays(arrays).transform(turn).camera()
    eye = turn.T @ camera["eye"]
    assert (arrays["means"].min(axis=0) + 0.3 < eye).all()
    assert (eye < arrays["means"].max(axis=0) - 0.3).all()
    np.testing.assert_allclose(camera["up"], AXES[up], atol=1e-6)


@pytest.mark.parametrize("path, up", [(DEMO, "-y"), (ASSETS / "archive/park/garden.ply", "z")])
def test_the_islands_stand_without_being_told(path, up):
    np.testing.assert_allclose(
        sogstream.open(path).with_info(up=None).camera()["up"], AXES[up], atol=0.2
    )


def test_a_hollow_object_is_seen_from_outside_and_a_declared_up_wins():
    camera = sogstream.from_arrays(splats(places.ball, 4000)).with_info(up="x").camera()
    assert np.linalg.norm(camera["eye"]) > 2 and camera["up"] == (1, 0, 0)


def test_a_sky_does_not_decide_the_frame():
    arrays = ground(5000)
    bare, skied = (
        sogstream.from_arrays(each).with_info(up="-y").camera()
        for each in (arrays, with_sky(arrays, 800))
    )
    assert np.linalg.norm(skied["eye"]) == pytest.approx(np.linalg.norm(bare["eye"]), rel=0.2)


def test_the_camera_stands_within_a_near_backdrop():
    subject = sogstream.open(DEMO)[::10].select(sh_bands=0)
    directions = np.random.default_rng(0).normal(size=(600, 3))
    dome = subject[:600].assign(
        means=6.5 * directions / np.linalg.norm(directions, axis=1, keepdims=True),
        log_scales=np.full((600, 3), -1.0),
    )
    bare, within = subject.camera(), sogstream.open_many([subject, dome]).camera(up="-y")
    assert np.linalg.norm(within["eye"]) < 6.5 < np.linalg.norm(bare["eye"])


def test_a_rooms_card_needs_no_wider_lens():
    room = sogstream.from_arrays(splats(places.room, 8000))
    assert room.camera(size=(100, 300), up="z")["fov"] == pytest.approx(room.camera(up="z")["fov"])


@pytest.mark.parametrize("size", [192, (240, 126), (150, 200)])
@pytest.mark.parametrize("view", ["auto", "front", "orbit", "top"])
def test_camera_gives_render_the_same_view(view, size):
    scene = sogstream.from_arrays(ground(400, side=3))
    preview = scene.preview(view, size, background="white")
    camera = json.loads(json.dumps(scene.camera(view, size)))
    drawn = scene.render(**camera, size=preview.size, background="white")
    assert size in (preview.size, max(preview.size))
    assert abs(np.array(preview, int) - drawn).mean() < 3 < 30 < np.array(preview).std()


@pytest.mark.parametrize("format, kind", [("png", "PNG"), ("jpg", "JPEG"), ("webp", "WEBP")])
def test_a_batch_makes_cards_once(format, kind, tmp_path):
    options = {"to": format, "size": "60x32", "background": "#ff0000", "view": "front"}
    outcomes = [
        sogstream.convert_many([SINGLE["v2-sh0"]], tmp_path, **options)[0] for _ in range(2)
    ]
    assert [outcome.status for outcome in outcomes] == ["written", "skipped"]
    [path] = tmp_path.iterdir()
    with Image.open(path) as card:
        assert (card.format, card.size) == (kind, (60, 32))
        np.testing.assert_allclose(card.getpixel((0, 0)), (255, 0, 0), atol=16)


def test_the_command_takes_a_size_and_refuses_a_wrong_one(tmp_path):
    assert not run("preview", SINGLE["v2-sh0"], tmp_path / "a.jpg", "--size", "60x32").returncode
    assert Image.open(tmp_path / "a.jpg").size == (60, 32)
    refused = run("preview", SINGLE["v2-sh0"], tmp_path / "b.jpg", "--size", "60x0")
    assert refused.returncode == 2 and "a width and a height" in refused.stderr
