import numpy as np
import pytest

import sogstream
from sogstream.engine import cache
from sogstream.ops.drawing import framing
from tests.support.synthetic import make_scene

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
BACKGROUND = 26  # its green
SPECKS = {"count": 40_000, "scale": 1e-4, "alpha": 130}


def cloud(centre, colour, *, count=1500, radius=0.5, scale=0.05, alpha=255):
    """A bundle of round splats of one colour, which fill a cube."""
    synthetic = make_scene(count, centre=centre, radius=radius)
    synthetic.meta["scales"]["codebook"] = [np.log(scale)] * 256
    synthetic.meta["sh0"]["codebook"] = np.linspace(-1.7725, 1.7725, 256).tolist()
    synthetic.texels("sh0.webp")[:] = (*colour, alpha)
    return synthetic.bundle_bytes()


def draw(*clouds, view="front"):
    return np.asarray(sogstream.open_many(clouds).preview(view, 64)).astype(int)


def where(pixels, colour):
    """The rows and the columns of the pixels that have nearly this colour."""
    return np.nonzero(abs(pixels - colour).max(axis=2) < 30)


def test_every_kind_of_scene_gives_the_picture_of_its_values(case, tmp_path):
    picture = case.scene.preview(size=48)
    assert (picture.mode, max(picture.size)) == ("RGB", 48)
    assert len(picture.getcolors(48**2)) > 20
    case.scene.to_zarr(tmp_path / "copy.zarr")
    assert sogstream.open(tmp_path / "copy.zarr", chunks=7).preview(size=48) == picture


@pytest.mark.parametrize(
    ("view", "up", "right"),
    [
        ("front", (0, -2, 0), (-2, 0, 0)),
        ("side", (0, -2, 0), (0, 0, -2)),
        ("top", (0, 0, -2), (-2, 0, 0)),
    ],
)
@pytest.mark.parametrize("kind", [{}, SPECKS], ids=["splats", "specks"])
def test_the_picture_is_upright_and_not_mirrored(view, up, right, kind):
    places = ((0, 0, 0), RED), (up, GREEN), (right, BLUE)
    pixels = draw(*(cloud(*place, **kind) for place in places), view=view)
    red, green, blue = (np.mean(where(pixels, colour), axis=1) for colour in (RED, GREEN, BLUE))
    assert green - red == pytest.approx((-40, 0), abs=5)
    assert blue - red == pytest.approx((0, 40), abs=5)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("view", "nearer"), [("front", (0, 0, 2)), ("side", (-2, 0, 0)), ("top", (0, -2, 0))]
)
@pytest.mark.parametrize("kind", [{}, {**SPECKS, "count": 150_000}], ids=["splats", "specks"])
def test_near_splats_hide_far_ones_in_any_order(view, nearer, order, kind):
    clouds = cloud((0, 0, 0), RED, **kind), cloud(nearer, GREEN, **kind)
    pixels = draw(*clouds[::order], view=view)
    assert pixels[20:44, 20:44].mean(axis=(0, 1)) == pytest.approx(GREEN, abs=8)


def test_what_lies_behind_shows_through_by_opacity():
    def green(alpha):
        veil = cloud((0, 0, 2), GREEN, alpha=alpha, count=300)
        return draw(cloud((0, 0, 0), RED), veil)[20:44, 20:44, 1].mean()

    assert green(0) < 5 < green(10) < green(40) < green(255)


def test_larger_splats_cover_more():
    def covered(scale):
        return len(where(draw(cloud((0, 0, 0), RED, count=20, scale=scale)), RED)[0])

    assert 0 < 2 * covered(0.03) < covered(0.09)


@pytest.mark.parametrize("many_splats", [0, 10**6], ids=["4 samples", "9 samples"])
@pytest.mark.parametrize("alpha", [20, 130, 255])
@pytest.mark.parametrize("scale", [0.0001, 0.004, 0.01])
def test_small_splats_veil_as_alpha_blending_would(scale, alpha, many_splats, monkeypatch):
    monkeypatch.setattr(framing, "_MANY_SPLATS", many_splats)
    veil = cloud((0, 0, 0), GREEN, alpha=alpha, count=4000, scale=scale)
    x, y, _ = sogstream.open(veil).read("means")["means"].T
    zoom = 64 / 1.08 / max(np.ptp(x), np.ptp(y))  # pixels in a unit
    density = np.sum((abs(x) < 20 / zoom) & (abs(y) < 20 / zoom)) / 40**2
    cover = 2 * np.pi * ((scale * zoom) ** 2 + 1 / 30) * alpha / 255
    veiled = (draw(veil)[12:52, 12:52, 1].mean() - BACKGROUND) / (255 - BACKGROUND)
    # The densest cover a little more, so that large ones are opaque in the middle.
    assert 0.85 < veiled / (1 - np.exp(-density * cover)) < (1.3 if alpha == 255 else 1.15)


def test_a_large_faint_splat_is_no_speck():
    ends = [cloud((x, 0, 0), RED) for x in (-4, 4)]
    faint = cloud((0, 0, 0), GREEN, alpha=1, count=2000, radius=0.01, scale=0.25)
    _, columns = np.nonzero(draw(*ends, faint)[..., 1] > 2 * BACKGROUND)
    assert np.ptp(columns) > 4


def test_specks_before_the_near_plane_are_left_out():
    ends = [cloud((x, 0, 0), RED, count=3000) for x in (-2, 2)]

    def green(z):
        specks = cloud((0, 0, z), GREEN, count=30, radius=0.1, scale=1e-4, alpha=120)
        return draw(*ends, specks)[..., 1].max()

    assert green(900) == BACKGROUND < green(0)


def test_a_few_far_outliers_do_not_shrink_the_picture():
    far = [cloud(centre, BLUE, count=3) for centre in ((900, 0, 0), (0, -900, 0), (0, 0, 900))]
    rows, columns = where(draw(cloud((0, 0, 0), RED), *far), RED)
    assert np.ptp(rows) > 50 and np.ptp(columns) > 50


def test_a_haze_of_nearly_invisible_splats_does_not_shrink_the_picture():
    haze = cloud((0, 0, 0), BLUE, count=150, radius=3, alpha=2)
    rows, columns = where(draw(cloud((0, 0, 0), RED), haze), RED)
    assert np.ptp(rows) > 35 and np.ptp(columns) > 35


def test_one_splat_that_fills_a_large_picture_is_as_opaque_as_it_says():
    picture = sogstream.open(cloud((0, 0, 0), RED, count=1, scale=1)).preview(size=1024)
    assert np.asarray(picture)[400:624, 400:624, 0].mean() > 180


def test_parts_that_are_too_many_to_keep_are_decoded_twice_alike(cases, decodes, monkeypatch):
    kept = cases["streamed"].scene.preview(size=48)
    decodes.clear()
    monkeypatch.setattr(cache, "MOST_HELD_BYTES", 0)
    assert cases["streamed"].scene.preview(size=48) == kept
    assert (decodes.count("quats"), decodes.count("sh0")) == (4, 4 + 3)


def test_only_the_images_of_small_parts_count_as_kept(decodes, monkeypatch):
    monkeypatch.setattr(cache, "MOST_HELD_BYTES", 10 * 100 * 5)
    draw(*(cloud((x, 0, 0), RED, count=100) for x in range(6)))
    assert decodes.count("sh0") == 6


def test_a_size_may_be_any_kind_of_integer(cases):
    scene = cases["bundle"].scene
    assert scene.preview(size=np.uint8(200)) == scene.preview(size=200)


def test_the_coarser_grain_of_large_scenes_keeps_the_colours(monkeypatch):
    clouds = cloud((0, 0, 0), RED), cloud((0, 0, 2), GREEN, alpha=40, count=300)
    fine = draw(*clouds)
    monkeypatch.setattr(framing, "_MANY_SPLATS", 0)
    coarse = draw(*clouds)
    assert (coarse != fine).any()
    assert coarse.mean(axis=(0, 1)) == pytest.approx(fine.mean(axis=(0, 1)), abs=3)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_splats_make_a_picture(count):
    assert draw(cloud((0, 0, 0), RED, count=count))[..., 0].max() > 100


def test_a_preview_fetches_its_five_images_once(site):
    sogstream.open(site.url("0_0/meta.json")).select("label").preview(size=8)
    assert site.images() == {
        f"0_0/{image}": 1 for image in ("means_l", "means_u", "quats", "scales", "sh0")
    }


def test_a_preview_of_many_parts_fetches_each_image_once(site):
    sogstream.open(site.url("lod-meta.json")).preview(size=8)
    assert list(site.images().values()) == [1] * 20


@pytest.mark.parametrize(
    "options", [{"view": "below"}, {"size": 0}, {"size": 10**6}, {"size": 1.5}]
)
def test_a_view_or_a_size_that_cannot_be_drawn_is_refused(cases, options):
    with pytest.raises(sogstream.OptionError, match="expected"):
        cases["bundle"].scene.preview(**options)
