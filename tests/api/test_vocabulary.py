"""`convert` is a Scene's methods and `save`, in the same units."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sogstream
from tests.support.assets import FIXTURES, SINGLE
from tests.support.command import run
from tests.support.surfaces import ground


@pytest.fixture(scope="module")
def shiny():
    arrays = ground(800, bands=3)
    return sogstream.from_arrays({**arrays, "shN": 6 * arrays["shN"]})


def test_the_steps_of_convert_are_methods(tmp_path):
    source, box = SINGLE["v2-sh2"], ((-9, -9, 0), (9, 9, 9))
    steps = {"crop": box, "where": "opacity>0.2", "remove_floaters": True, "drop_invalid": True}
    motion = {"mirror": "y", "rotate": (10, 20, 30), "scale": 2, "translate": (1, 2, 3)}
    sogstream.convert(source, tmp_path / "a.sog", **steps, **motion, simplify=0.5, palette=9)
    scene = sogstream.open(source).crop(*box).where("opacity>0.2").remove_floaters()
    scene = scene.transform((10, 20, 30), 2, (1, 2, 3), mirror="y").drop_invalid().simplify(0.5)
    scene.save(tmp_path / "b.sog", palette=9)
    assert (tmp_path / "a.sog").read_bytes() == (tmp_path / "b.sog").read_bytes()


def test_degrees_and_a_whole_matrix_mean_what_their_parts_do(shiny):
    turn, matrix = Rotation.from_euler("xyz", (10, 20, 30), degrees=True).as_matrix(), np.eye(4)
    matrix[:3] = np.column_stack([2 * turn, (1, 2, 3)])
    expected = shiny.transform(turn, 2, (1, 2, 3)).read()
    for scene in shiny.transform((10, 20, 30), 2, (1, 2, 3)), shiny.transform(matrix):
        for name, values in scene.read().items():
            np.testing.assert_allclose(values, expected[name], atol=1e-5)


@pytest.mark.parametrize(
    "matrix, more, cause",
    [
        (np.diag([-1, 1, 1, 1]), {}, 'pass mirror="x"'),
        (np.diag([1, 2, 1, 1]), {}, "scales or shears"),
        (np.diag([0, 0, 0, 1]), {}, "the scale is 0"),
        (np.eye(4) + np.eye(4, k=-3), {}, "transposed"),
        (np.eye(4), {"scale": 2}, "alone"),
        (None, {"mirror": "w"}, "x, y or z"),
    ],
)
def test_refused_transforms(shiny, matrix, more, cause):
    with pytest.raises(sogstream.OptionError, match=cause):
        shiny.transform(matrix, **more)


@pytest.mark.parametrize("from_sog", [False, True])
@pytest.mark.parametrize("axis", "xyz")
def test_a_mirrored_scene_shows_the_mirrored_picture(shiny, axis, from_sog):
    scene = sogstream.open(SINGLE["v2-sh3"]) if from_sog else shiny
    flip, turn = np.where(np.array([*"xyz"]) == axis, -1, 1), Rotation.random(rng=1)
    eye, up = np.array([5, -6, 7]), np.array([0, -1, 0])
    mirrored = scene.transform(turn, mirror=axis)
    found = mirrored.render(
        turn.apply(flip * eye),
        (0, 0, 0),
        up=turn.apply(flip * up),
        size=(64, 64),
        background="black",
    )
    expected = scene.render(eye, (0, 0, 0), size=(64, 64), background="black")
    assert np.array(expected).std() > 10
    assert abs(np.array(found, int)[:, ::-1] - expected).mean() < 0.1


def test_two_mirrors_undo_each_other(shiny):
    twice = shiny.transform(mirror="x").transform(mirror="x")
    for name in "means", "covariances", "shN":
        np.testing.assert_allclose(twice[name], shiny[name], atol=1e-6)


def test_render_takes_the_name_of_an_axis(shiny):
    named, vector = (
        shiny.render((5, 6, 7), (0, 0, 0), up=up, size=(32, 32)) for up in ("z", (0, 0, 1))
    )
    assert named == vector


@pytest.mark.parametrize(
    "sources", [["v2-sh0.sog", "v2-sh2.sog"], ["v2-sh[02].sog"], [".", "-r"]], ids=str
)
def test_merge_edits_the_joined_scene(sources, tmp_path):
    for name in "v2-sh0.sog", "v2-sh2.sog":
        (tmp_path / name).write_bytes((FIXTURES / name).read_bytes())
    done = run(
        "convert", *sources, "a.ply", "--merge", "--where", "x>0", "--mirror", "z", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    expected = sogstream.open_many(f"{tmp_path}/*.sog").where("x>0").read(["means", "scene_id"])
    found = sogstream.open(tmp_path / "a.ply")
    np.testing.assert_array_equal(found.means, expected["means"] * (1, 1, -1))
    np.testing.assert_array_equal(found.scene_id, expected["scene_id"])


def test_merge_needs_one_result_and_replaces_no_source(tmp_path):
    (tmp_path / "a.sog").write_bytes(SINGLE["v2-sh0"].read_bytes())
    assert "DEST must end in" in run("convert", "a.sog", "out/", "--merge", cwd=tmp_path).stderr
    assert (
        "source" in run("convert", "*.sog", "a.sog", "--merge", "--overwrite", cwd=tmp_path).stderr
    )
