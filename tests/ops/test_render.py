import dask
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import sogstream
from sogstream.ops.drawing import canvas
from sogstream.ops.drawing import render as job
from tests.support.cluster import local_client
from tests.support.surfaces import ground
from tests.support.synthetic import make_scene

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EYE, TARGET, SIZE = (1.0, -1.5, -2.5), (0.1, 0.0, 0.2), (70, 45)
GREY = (90, 120, 150)


def splats(count=150, *, bands=0, scale=0.06, opacity=1.0, seed=0):
    rng = np.random.default_rng(seed)
    quats = rng.normal(size=(count, 4))
    arrays = {
        "means": rng.uniform(-1, 1, (count, 3)),
        "quats": quats / np.linalg.norm(quats, axis=1, keepdims=True),
        "log_scales": rng.normal(np.log(scale), 0.8, (count, 3)),
        "opacities": rng.uniform(0, opacity, count),
        "sh0": rng.normal(0, 1.3, (count, 3)),
    }
    if bands:
        arrays["shN"] = rng.normal(0, 0.3, (count, (bands + 1) ** 2 - 1, 3))
    return {name: values.astype(np.float32) for name, values in arrays.items()}


def draw(scene, eye=EYE, target=TARGET, **options):
    scene = scene if isinstance(scene, sogstream.Scene) else sogstream.from_arrays(scene)
    picture = scene.render(eye, target, **{"size": SIZE, "background": GREY, **options})
    return np.asarray(picture).astype(int)


def harmonics(direction, count):
    x, y, z = direction / np.linalg.norm(direction)
    pairs = [(band, order) for band in range(1, 5) for order in range(-band, band + 1)][:count]
    values = [sph_harm_y(band, abs(m), np.arccos(z), np.arctan2(y, x)) for band, m in pairs]
    return np.array(
        [
            (value.imag if m < 0 else value.real) * (2**0.5 if m else 1)
            for value, (_, m) in zip(values, pairs, strict=True)
        ]
    )


def as_a_viewer_would(arrays, eye=EYE, *, fov=60, height=None, size=SIZE, model="default"):
    """One splat at a time over every pixel, from the back, in float64."""
    forward = np.subtract(TARGET, eye) / np.linalg.norm(np.subtract(TARGET, eye))
    right = np.cross(forward, (0, -1, 0)) / np.hypot(forward[0], forward[2])
    turn = np.array([right, np.cross(forward, right), forward])
    zoom = size[1] / (height or 2 * np.tan(np.radians(fov / 2)))
    pixels = np.dstack(np.meshgrid(*map(np.arange, size))) + 0.5 - np.divide(size, 2)
    picture = np.full((*size[::-1], 3), GREY) / 255
    for row in np.argsort(arrays["means"] @ -forward):
        splat = {name: values[row].astype(float) for name, values in arrays.items()}
        x, y, z = turn @ (splat["means"] - eye)
        if z <= 0:
            continue
        centre = np.array([x, y]) * zoom / (1 if height else z)
        jacobian = np.eye(2, 3) if height else np.array([[1, 0, -x / z], [0, 1, -y / z]]) / z
        rotation = Rotation.from_quat(splat["quats"], scalar_first=True).as_matrix()
        axes = zoom * jacobian @ turn @ rotation * np.exp(splat["log_scales"])
        variances, directions = np.linalg.eigh(axes @ axes.T)
        opacity, blur = splat["opacities"], 0.1 if model == "antialiased" else 0.3
        if model == "antialiased":
            opacity *= np.sqrt(np.prod(variances / (variances + blur)))
        radii = np.minimum(np.sqrt(8 * (variances + blur)), min(size))
        distances = np.linalg.norm((pixels - centre) @ directions / radii, axis=2)
        if opacity > 1:
            plateau = np.sqrt(0.28986718 + 0.62504992 * (opacity - 1)) - 0.53839315
            distances, opacity = (distances - plateau).clip(0) / (1 - plateau), 1
        alpha = opacity * (np.exp(-4 * distances**2) - np.exp(-4)) / (1 - np.exp(-4))
        alpha = np.where(alpha < 1 / 255, 0, alpha)[..., None]
        colour = 0.5 + 0.28209479 * splat["sh0"]
        if "shN" in splat:
            direction = forward if height else splat["means"] - eye
            colour += harmonics(direction, len(splat["shN"])) @ splat["shN"]
        picture = np.minimum(alpha * colour.clip(0) + (1 - alpha) * picture, 1)
    return picture * 255


def assert_alike(found, expected):
    assert expected.std(axis=(0, 1)).min() > 3
    assert abs(found - expected).max() < 4 and abs(found - expected).mean() < 0.5


@pytest.mark.parametrize(
    ("kind", "camera"),
    [
        pytest.param({}, {}, id="plain"),
        pytest.param({"scale": 0.003, "count": 400}, {}, id="specks"),
        pytest.param({"scale": 0.5}, {}, id="larger than the picture"),
        pytest.param({"opacity": 1.5625}, {}, id="opacities above 1"),
        *(pytest.param({"bands": bands}, {}, id=f"{bands} bands") for bands in (1, 3, 4)),
        pytest.param({"bands": 2}, {"height": 2.5}, id="orthographic"),
        pytest.param({}, {"height": 2.5, "eye": (0.2, -0.3, 0)}, id="a section"),
        pytest.param({}, {"eye": (0.3, 0.1, -0.3), "fov": 110}, id="from inside"),
        pytest.param(
            {"count": 25, "scale": 0.2}, {"size": (1025, 131)}, id="several bands of rows"
        ),
    ],
)
def test_each_pixel_is_what_a_viewer_draws(kind, camera):
    arrays = splats(**kind)
    assert_alike(draw(arrays, **camera), as_a_viewer_would(arrays, **camera))


@pytest.mark.parametrize("model", ["antialiased", "2dgs"])
def test_the_other_models(model):
    arrays = splats(scale=0.03)
    if model == "2dgs":
        arrays["log_scales"][:, 2] = -np.inf
    found = draw(sogstream.from_arrays(arrays, model=model))
    assert_alike(found, as_a_viewer_would(arrays, model=model))


def test_a_long_needle_keeps_its_width():
    arrays = splats(4) | {"log_scales": np.log([[0.4, 1e-5, 1e-5]] * 4, dtype="f4")}
    found, expected = draw(arrays, size=(500, 500)), as_a_viewer_would(arrays, size=(500, 500))
    assert abs(found - expected).max() < 0.1 * abs(expected - GREY).max()


def test_without_a_background_the_picture_can_be_laid_over_any():
    arrays = splats()
    arrays["sh0"] = arrays["sh0"].clip(max=1.7)  # RGBA cannot hold what is brighter than white
    clear = draw(arrays, background=None)
    alpha = clear[..., 3:] / 255
    assert (alpha.min(), alpha.max()) == (0, pytest.approx(1, abs=0.05))
    assert_alike(clear[..., :3] * alpha + (1 - alpha) * GREY, draw(arrays))
    assert (draw(arrays, background="#5a7896") == draw(arrays)).all()


def test_the_defaults():
    picture = sogstream.from_arrays(splats(3)).render(EYE, TARGET)
    assert (picture.mode, picture.size) == ("RGBA", (1280, 720))


def test_up_turns_the_picture():
    assert_alike(draw(splats(), up=(0, 7, 0))[::-1, ::-1], draw(splats()))


def test_a_scene_far_from_the_origin_loses_nothing():
    arrays, shift = splats(), np.array([4096, 0, -8192], "f4")
    moved = arrays | {"means": arrays["means"] + shift}
    expected = draw(arrays | {"means": moved["means"] - shift})
    assert_alike(draw(moved, np.add(EYE, shift), np.add(TARGET, shift)), expected)


def test_every_kind_of_scene_gives_the_picture_of_its_values(case):
    camera = {"eye": (4, -3, -7), "target": (3, 0, 0)}
    arrays = {name: case.expected[name] for name in splats(1, bands=1)}
    assert_alike(draw(case.scene, **camera), draw(arrays, **camera))


def test_a_store_needs_only_colours_and_scales(tmp_path):
    arrays = splats()
    arrays["sh0"] = arrays["sh0"].clip(-1.7, 1.7)
    scene, fields = sogstream.from_arrays(arrays), ["means", "quats", "scales", "opacities"]
    scene.select([*fields, "colors"]).to_zarr(tmp_path / "enough.zarr")
    assert_alike(draw(sogstream.open(tmp_path / "enough.zarr")), draw(scene))
    scene.select(fields).to_zarr(tmp_path / "less.zarr")
    with pytest.raises(sogstream.FieldError, match="sh0"):
        draw(sogstream.open(tmp_path / "less.zarr"))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_invalid_splats_are_skipped(value):
    arrays = splats(bands=1)
    for number, values in enumerate(arrays.values()):
        values.reshape(150, -1)[5 * number : 5 * number + 5, -1] = value
    arrays["quats"][30:35] = 0
    assert_alike(draw(arrays), draw({name: values[35:] for name, values in arrays.items()}))


@pytest.mark.parametrize("rows", [slice(0), slice(None)], ids=["empty", "behind"])
def test_nothing_to_see_gives_the_background(scene, rows):
    assert (draw(scene[rows], (0, 0, -5), (0, 0, -6)) == GREY).all()


@pytest.mark.parametrize("limit", ["_PASS_SPLATS", "_SORTED_SPLATS"])
def test_slabs_of_depth_add_up_to_the_picture(scene, limit, monkeypatch):
    dense = sogstream.from_arrays(splats(3000, bands=1, scale=0.1))
    views = (dense, EYE, TARGET), (scene, (-2, -0.5, 0), (9, 0, 0))
    expected = [draw(*view) for view in views]
    monkeypatch.setattr(job, limit, 256)
    monkeypatch.setattr(canvas, "_PAIRS", 2000)
    for view, picture in zip(views, expected, strict=True):
        assert_alike(draw(*view), picture)


def test_a_pass_holds_only_its_share_even_of_a_flat_floor(monkeypatch):
    arrays = splats(2000, scale=0.02) | {"sh0": np.ones((2000, 3), "f4")}
    arrays["means"][:, 2] = 0
    plan = {"eye": (0, 0, -1), "target": (0, 0, 0), "height": 2}
    expected, held = draw(arrays, **plan), []
    monkeypatch.setattr(job, "_PASS_SPLATS", 512)
    with dask.callbacks.Callback(posttask=lambda _, result, *__: held.append(result)):
        assert_alike(draw(arrays, **plan), expected)
    _sample, *passes = (len(result.depths) for result in held if hasattr(result, "depths"))
    assert sum(passes) > 1900 and max(passes) < 600


@pytest.mark.parametrize(
    ("camera", "parts"),
    [
        ({"eye": (9, 0, -3), "target": (9, 0, 0), "fov": 15}, {"0_3"}),
        ({"eye": (0, 0, -3), "target": (0, 0, 0), "height": 1}, {"0_0"}),
        ({"eye": (4.5, 0, 0), "target": (9, 0, 0)}, {"0_2", "0_3"}),
        ({"eye": (4, 0, -9), "target": (4, -30, 0)}, set()),
    ],
)
def test_parts_outside_the_view_are_not_fetched(site, camera, parts):
    draw(sogstream.open(site.url("lod-meta.json")), size=(32, 32), **camera)
    fetched = site.images()
    assert {image.split("/")[0] for image in fetched} == parts
    assert set(fetched.values()) <= {1}


def tile(centre, scale):
    synthetic = make_scene(20, centre=centre, radius=0.2)
    synthetic.meta["scales"]["codebook"] = [np.log(scale)] * 256
    return synthetic.bundle_bytes()


@pytest.mark.parametrize("camera", [{"fov": 30}, {"height": 2}])
def test_a_part_beside_the_view_is_drawn_if_its_splats_reach_in(camera, decodes):
    camera = camera | {"eye": (0, 0, -4), "target": (0, 0, 0), "size": (40, 40)}
    small, large = (sogstream.open(tile((1.6, 0, 0), scale)) for scale in (0.01, 0.5))
    assert (draw(small, **camera) == GREY).all()
    assert not decodes
    grown = small.assign(log_scales=large.read()["log_scales"])
    for scene in (large, grown):
        assert_alike(draw(scene, **camera), draw(large.read(), **camera))


def test_skipping_parts_never_changes_a_picture(tmp_path):
    rng = np.random.default_rng(1)
    tiles = [tile(rng.uniform(-2, 2, 3), scale) for scale in np.geomspace(0.005, 0.5, 8)]
    sogstream.open_many(tiles).to_zarr(tmp_path / "a.zarr", spatial=True)
    for scene in sogstream.open_many(tiles), sogstream.open(tmp_path / "a.zarr", chunks=16):
        arrays = scene.read(list(splats(1)))
        for number in range(12):
            eye, target = rng.uniform(-3, 3, (2, 3))
            lens = {"height": 2} if number % 3 == 0 else {"fov": 8 * number}
            difference = draw(scene, eye, target, **lens) - draw(arrays, eye, target, **lens)
            assert abs(difference).max() <= 1


def test_a_cluster_draws_the_same_picture(site, monkeypatch):
    camera = {"eye": (4, -3, -7), "target": (4, 0, 0), "size": (1025, 200)}
    expected = draw(sogstream.open(site.url("lod-meta.json")), **camera)
    with local_client():
        monkeypatch.setattr(canvas, "_Tiles", None)  # so nothing can be drawn in this process
        assert (draw(sogstream.open(site.url("lod-meta.json")), **camera) == expected).all()
        monkeypatch.setattr(job, "_PASS_SPLATS", 256)
        assert_alike(draw(sogstream.open(site.url("lod-meta.json")), **camera), expected)


def test_progress_rises_to_one(scene):
    seen = []
    draw(scene, progress=seen.append)
    assert seen == sorted(seen) and 0 < seen[0] < seen[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eye": (0, 0)}, "eye is"),
        ({"target": (0, np.nan, 0)}, "target is"),
        ({"target": EYE}, "same point"),
        ({"up": "w"}, "up is"),
        ({"up": (0, 0, 0)}, "up is"),
        ({"eye": (0, -5, 0), "target": (0, 0, 0)}, "looks along"),
        ({"eye": (0, 0, 1e7), "height": 1}, "too far"),
        *(({"fov": fov}, "fov") for fov in (0, 180, "wide", np.nan)),
        *(({"height": height}, "height") for height in (0, -1, np.inf)),
        *(({"size": size}, "size") for size in (512, (0, 5), (5.5, 5), (9000, 5), (1, 2, 3))),
        *(({"background": one}, "background") for one in ("blurple", (0.5,) * 3, (0, 0, 256), 0)),
    ],
)
def test_what_cannot_be_drawn_is_refused(scene, options, message):
    with pytest.raises(sogstream.OptionError, match=message):
        draw(scene, **options)


def test_orthographic_tiles_join_even_under_a_splat_that_is_larger_than_they_are():
    arrays = ground(300)
    arrays["log_scales"][:5] = np.log(2.5)
    scene = sogstream.from_arrays(arrays)

    def from_above(x, width):
        camera = {"up": (0, 0, 1), "height": 8, "size": (width, 64), "background": "black"}
        return np.array(scene.render((x, -9, 0), (x, 0, 0), **camera), int)

    tiles = np.hstack([from_above(x, 16) for x in (-3, -1, 1, 3)])
    assert abs(tiles - from_above(0, 64)).max() <= 1
