"""A transformed scene is the same scene, seen from a camera that was transformed with it."""

import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sogstream
from tests.support.assets import SINGLE
from tests.support.reference import assert_same
from tests.support.splat_files import trainer_file
from tests.support.synthetic import make_scene, zip_bytes

TURN = Rotation.from_rotvec([0.4, -1.1, 0.7])
MATRIX, SHIFT = TURN.as_matrix(), np.array([1.0, -2.0, 3.0])
QUARTER_ABOUT_Z = [[0, -1, 0], [1, 0, 0], [0, 0, 1]]


def moved(points):
    return 2 * np.asarray(points) @ MATRIX.T + SHIFT


def test_centres_and_covariances_follow_the_formula(case):
    names = ["means", "covariances", "scales", "opacities", "sh0"]
    before, after = case.scene.read(names), case.scene.transform(MATRIX, 2, SHIFT).read(names)
    np.testing.assert_allclose(after["means"], moved(before["means"]), atol=1e-5)
    turned = 4 * MATRIX @ before["covariances"] @ MATRIX.T
    sizes = abs(turned).max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(after["covariances"] / sizes, turned / sizes, atol=1e-5)
    np.testing.assert_allclose(after["scales"], 2 * before["scales"], rtol=1e-5)
    for name in "opacities", "sh0":
        np.testing.assert_array_equal(after[name], before[name])


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("as_floats", [False, True], ids=["palette", "floats"])
def test_a_turned_scene_looks_the_same_from_the_turned_camera(bands, as_floats):
    scene = sogstream.open(SINGLE[f"v3-sh{bands}"])
    scene = scene.assign(log_scales=np.full((len(scene), 3), -2.0))
    scene = sogstream.from_arrays(scene.read()) if as_floats else scene
    eye, target, up = (3, -4, -9), (0, 0, 0), np.array([0, -1, 0])

    def difference(turned):
        seen = turned.render(moved(eye), moved(target), up=MATRIX @ up, size=(64, 64))
        return abs(np.asarray(seen, int) - np.asarray(scene.render(eye, target, size=(64, 64))))

    turned = scene.transform(MATRIX, 2, SHIFT)
    assert difference(turned).mean() < 0.02
    assert difference(turned.assign(shN=scene.shN)).mean() > 0.5


def test_a_matrix_a_quaternion_and_scipys_rotation_agree():
    scene = sogstream.open(SINGLE["v2-sh3"])
    for turn in TURN, Rotation.from_rotvec([0, np.pi, 0]), Rotation.from_rotvec([3, 0.5, 0]):
        expected = scene.transform(turn.as_matrix()).read(["means", "shN"])
        for form in turn, -3 * turn.as_quat(scalar_first=True):
            for name, values in scene.transform(form).read(["means", "shN"]).items():
                np.testing.assert_allclose(values, expected[name], atol=1e-5)


def test_a_quarter_turn_moves_centres_exactly():
    scene = sogstream.open(SINGLE["v2-sh0"])
    x, y, z = scene.read("means")["means"].T
    turned = scene.transform(QUARTER_ABOUT_Z).read("means")["means"]
    np.testing.assert_array_equal(turned, np.column_stack([-y, x, z]))


def test_every_route_gives_the_same_values(case, tmp_path):
    turned = case.scene.transform(MATRIX, 2, SHIFT)
    expected = turned.read()
    assert_same({name: turned[name].compute() for name in turned.fields}, expected)
    assert_same(pickle.loads(pickle.dumps(turned)).read(), expected)
    turned.to_zarr(tmp_path / "a.zarr")
    assert_same(sogstream.open(tmp_path / "a.zarr").read(), expected)
    assert turned.stats()["columns"]["shN_0_r"]["max"] == expected["shN"][:, 0, 0].max()
    low, high = turned.info.bounds
    assert (low <= expected["means"]).all() and (expected["means"] <= high).all()


def test_many_transforms_are_one():
    scene = turned = sogstream.open(SINGLE["v2-sh3"])
    for _ in range(720):
        turned = turned.transform(
            Rotation.from_euler("y", 1, degrees=True), translation=(0, 0.5, 0)
        )
    before, after = scene.read(), turned.transform(translation=(0, -360, 0)).read()
    for name in "means", "shN":
        np.testing.assert_allclose(after[name], before[name], atol=1e-6)


def test_it_is_lazy_and_a_crop_still_skips_parts(remote):
    scene, fetched = remote
    turned = scene.transform(QUARTER_ABOUT_Z, translation=(0, 0, 5))
    assert turned.info.bounds and not fetched()
    assert 0 < len(turned.crop((-9, -9, -9), (9, 0, 9))) < 250
    assert {path.rpartition("/")[0] for path in fetched()} == {"0_0"}


def test_a_turned_palette_goes_back_to_sog_without_clustering(tmp_path):
    scene = sogstream.open(zip_bytes(make_scene(300, bands=3, palette=250).files()))
    turned = scene.transform(MATRIX)
    turned.to_sog(tmp_path / "a.sog")
    back, wanted = sogstream.open(tmp_path / "a.sog").read(), turned.read()
    assert len(np.unique(back["shN"], axis=0)) == len(np.unique(wanted["shN"], axis=0)) > 150
    assert abs(back["shN"] - wanted["shN"]).max() < np.ptp(wanted["shN"]) / 50
    for name in "log_scales", "sh0", "opacities":
        np.testing.assert_array_equal(back[name], wanted[name])


def test_derived_fields_that_a_store_holds_are_transformed_too(tmp_path):
    scene, names = sogstream.open(SINGLE["v2-sh0"]), ["scales", "covariances"]
    scene.select(names).to_zarr(tmp_path / "a.zarr")
    mixed = sogstream.open_many([tmp_path / "a.zarr", scene.select(names)])
    expected = scene.transform(MATRIX, 2).read(names)
    for name, values in mixed.transform(MATRIX, 2).read(names).items():
        np.testing.assert_allclose(values, [*expected[name]] * 2, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rotation": np.diag([1, 1, -1])}, "mirror"),
        ({"scale": -1}, "mirror"),
        ({"rotation": 2 * np.eye(3)}, "scales or shears"),
        ({"rotation": np.eye(2)}, "3 x 3"),
        ({"rotation": (0, 0, 0, 0)}, "zeros"),
        ({"scale": 1e39}, "float32"),
        ({"scale": 1e-50}, "float32"),
        ({"scale": (1, 2, 3)}, "one number"),
        ({"translation": (0, np.nan, 0)}, "three numbers"),
        ({"translation": (500_000, 0, 4_100_000)}, "float32"),
        ({"translation": (0, 30_000, 0)}, "float32"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(sogstream.OptionError, match=cause):
        sogstream.open(SINGLE["v2-sh0"]).transform(**arguments)


def test_a_tiny_scene_may_not_go_as_far():
    tiny = sogstream.open(SINGLE["v2-sh0"]).transform(scale=1e-5)
    with pytest.raises(sogstream.OptionError, match="float32"):
        tiny.transform(translation=(900, 0, 0))


def test_a_far_scene_may_come_home_and_a_large_one_may_go_far():
    means = sogstream.open(SINGLE["v2-sh0"]).read("means")["means"]
    far = sogstream.from_arrays({"means": means + np.float32(50_000)})
    home = far.transform(translation=[-50_000] * 3).read()["means"]
    np.testing.assert_allclose(home, means, atol=0.01)
    large = sogstream.from_arrays({"means": 1000 * means})
    assert large.transform(translation=(20_000, 0, 0)).info.bounds[0][0] > 15_000


def test_normals_turn_and_keep_their_type(tmp_path):
    scene = sogstream.open(SINGLE["v2-sh0"])[:2].assign(normals=np.eye(3)[:2])
    scene.transform(QUARTER_ABOUT_Z, 5, SHIFT).to_zarr(tmp_path / "a.zarr")
    normals = sogstream.open(tmp_path / "a.zarr").read("normals")["normals"]
    assert normals.dtype == np.float64 and normals.tolist() == [[0, 1, 0], [-1, 0, 0]]


@pytest.mark.parametrize("bands", [1, 4])
def test_a_ply_files_harmonics_turn_alike_by_every_route(tmp_path, bands):
    data, fields = trainer_file(2500, bands)
    turned = sogstream.open(data).transform(MATRIX)
    expected = sogstream.from_arrays(fields).transform(MATRIX).read("shN")["shN"]
    turned.to_ply(tmp_path / "a.ply")
    for scene in turned, sogstream.open(tmp_path / "a.ply"):
        np.testing.assert_array_equal(scene.read("shN")["shN"], expected)
    np.testing.assert_array_equal(turned[7::301].shN.compute(), expected[7::301])
    np.testing.assert_array_equal(turned.select(sh_bands=1).shN.compute(), expected[:, :3])


@pytest.mark.parametrize("seed", range(8))
def test_bounds_hold_every_centre_after_a_far_move_is_undone(seed):
    random = np.random.default_rng(seed)
    scene = sogstream.open(make_scene(200, seed=seed).bundle_bytes())
    shift = random.uniform(-900, 900, 3)
    back = scene.transform(translation=shift).transform(translation=-shift)
    (low, high), means = back.info.bounds, back.read("means")["means"]
    assert (low <= means).all() and (means <= high).all()
    np.testing.assert_allclose((low, high), scene.info.bounds, atol=1e-3)
