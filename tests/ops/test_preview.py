import numpy as np
import pytest

import sogstream
from sogstream.engine import cache
from sogstream.ops.drawing import preview
from tests.support.synthetic import make_scene

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
BACKGROUND = 26  # its green


def cloud(centre, colour, *, count=1500, radius=0.5, scale=0.05, alpha=255):
    """A bundle of round splats of one colour, which fill a cube."""
    synthetic = make_scene(count, centre=centre, radius=radius)
    synthetic.meta["scales"]["codebook"] = [np.log(scale)] * 256
    synthetic.meta["sh0"]["codebook"] = np.linspace(-1.7725, 1.7725, 256).tolist()
    synthetic.texels("sh0.webp")[:] = (*colour, alpha)
    return synthetic.bundle_bytes()


def draw(*clouds, view="front", **options):
    return np.asarray(sogstream.open_many(clouds).preview(view, 64, **options)).astype(int)


def where(pixels, colour):
    """The rows and the columns of the pixels that have nearly this colour."""
    return np.nonzero(abs(pixels - colour).max(axis=2) < 30)


def test_every_kind_of_scene_gives_the_picture_of_its_values(case, tmp_path):
    picture = case.scene.preview(size=48)
    assert (picture.mode, max(picture.size)) == ("RGB", 48)
    assert len(picture.getcolors(48**2)) > 20
    case.scene.to_zarr(tmp_path / "copy.zarr")
    assert sogstream.open(tmp_path / "copy.zarr", chunks=7).preview(size=48) == picture


X, Y, Z = 2 * np.eye(3)


@pytest.mark.parametrize(
    ("view", "up", "above", "right"),
    [
        ("front", "-y", -Y, -X),
        ("back", "-y", -Y, X),
        ("side", "-y", -Y, -Z),
        ("right", "-y", -Y, -Z),
        ("left", "-y", -Y, Z),
        ("top", "-y", -Z, -X),
        ("bottom", "-y", Z, -X),
        ("front", "y", Y, X),
        ("front", "z", Z, X),
        ("top", "+z", Y, X),
        ("front", "-z", -Z, X),
        ("front", "x", X, -Y),
        ("front", "-x", -X, Y),
    ],
)
def test_the_picture_is_upright_not_mirrored_and_from_the_right_side(view, up, above, right):
    behind = cloud(np.cross(above, right) / 2, BLUE, radius=0.3, count=100)
    places = ((0, 0, 0), RED), (above, GREEN), (right, BLUE)
    pixels = draw(*(cloud(*place, count=500) for place in places), behind, view=view, up=up)
    red, green, blue = (np.mean(where(pixels, colour), axis=1) for colour in (RED, GREEN, BLUE))
    assert green - red == pytest.approx((-38, 0), abs=4)
    assert blue - red == pytest.approx((0, 38), abs=4)


def test_orbit_looks_down_from_the_front_right_in_perspective():
    far, near = cloud(X - Z, RED), cloud(Z - X, GREEN)
    pixels = draw(far, near, cloud((0, -4, 0), BLUE), view="orbit")
    red, green, blue = (where(pixels, colour) for colour in (RED, GREEN, BLUE))
    assert blue[0].mean() < red[0].mean() < green[0].mean()
    assert len(green[0]) > 1.5 * len(red[0])
    rows, columns = np.nonzero(abs(pixels[..., 1] - BACKGROUND) > 10)
    assert 0 < rows.min() < 6 and 57 < rows.max() < 63
    assert columns.min() + columns.max() == pytest.approx(pixels.shape[1], abs=3)


def test_what_lies_behind_shows_through_by_opacity():
    def green(alpha):
        veil = cloud((0, 0, 2), GREEN, alpha=alpha, count=300)
        return draw(cloud((0, 0, 0), RED), veil)[20:44, 20:44, 1].mean()

    assert green(0) < 5 < green(10) < green(40) < green(255)


def test_larger_splats_cover_more():
    def covered(scale):
        return len(where(draw(cloud((0, 0, 0), RED, count=20, scale=scale)), RED)[0])

    assert 0 < 2 * covered(0.03) < covered(0.09)


@pytest.mark.parametrize(("count", "scale"), [(100_000, 0.0025), (400, 0.05)])
def test_only_specks_are_thinned_and_they_cover_what_all_would(count, scale, monkeypatch):
    veil = cloud((0, 0, 0), GREEN, alpha=30, count=count, scale=scale)
    whole = draw(veil)[12:52, 12:52, 1]
    monkeypatch.setattr(preview, "_UNTHINNED", count // 2)
    monkeypatch.setattr(preview, "_UNTHINNED_IN_A_PIXEL", 0)
    thinned = draw(veil)[12:52, 12:52, 1]
    assert (thinned != whole).any() == (scale < 0.01)
    assert thinned.mean() == pytest.approx(whole.mean(), rel=0.13)


def test_a_large_faint_splat_is_no_speck():
    ends = [cloud((x, 0, 0), RED) for x in (-4, 4)]
    faint = cloud((0, 0, 0), GREEN, alpha=3, count=1000, radius=0.01, scale=0.4)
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


def test_one_splat_is_framed_by_its_size():
    red = draw(cloud((0, 0, 0), RED, count=1, scale=7))[..., 0]
    assert red[32, 32] > 250 and red[32, 16] > 100 and red[32, 0] < 50


def test_parts_that_are_too_many_to_keep_are_decoded_twice_alike(cases, decodes, monkeypatch):
    kept = cases["streamed"].scene.preview("front", 48)
    decodes.clear()
    monkeypatch.setattr(cache, "MOST_HELD_BYTES", 0)
    assert cases["streamed"].scene.preview("front", 48) == kept
    assert (decodes.count("quats"), decodes.count("sh0")) == (4, 4 + 3)


def test_only_the_images_of_small_parts_count_as_kept(decodes, monkeypatch):
    monkeypatch.setattr(cache, "MOST_HELD_BYTES", 13 * 100 * 5)
    draw(*(cloud((x, 0, 0), RED, count=100) for x in range(6)))
    assert decodes.count("sh0") == 6


def test_a_size_may_be_any_kind_of_integer(cases):
    scene = cases["bundle"].scene
    assert scene.preview(size=np.uint8(200)) == scene.preview(size=200)


@pytest.mark.parametrize("view", ["front", "orbit"])
def test_a_sky_neither_shrinks_nor_hides_the_subject(view):
    sky = [cloud(20 * side, BLUE, count=40, radius=9, scale=3) for side in (X, Y, Z, -X, -Y, -Z)]
    rows, columns = where(draw(cloud((0, 0, 0), RED), *sky, view=view), RED)
    assert np.ptp(rows) > 45 and np.ptp(columns) > 45


def test_a_second_site_is_no_sky():
    pixels = draw(cloud((0, 0, 0), RED), cloud((9, 0, 0), GREEN, count=300))
    assert len(where(pixels, RED)[0]) and len(where(pixels, GREEN)[0])


@pytest.mark.parametrize("scale", [1e-6, 0.05])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_splats_make_a_picture(count, scale):
    assert draw(cloud((0, 0, 0), RED, count=count, scale=scale))[..., 0].max() > 100


def test_a_preview_fetches_its_five_images_once(site):
    sogstream.open(site.url("0_0/meta.json")).select("label").preview(size=8)
    assert site.images() == {
        f"0_0/{image}": 1 for image in ("means_l", "means_u", "quats", "scales", "sh0")
    }


def test_a_preview_of_many_parts_fetches_each_image_once(site):
    sogstream.open(site.url("lod-meta.json")).preview(size=8)
    assert list(site.images().values()) == [1] * 20


@pytest.mark.parametrize(
    "options",
    [
        {"view": "below"},
        {"size": 0},
        {"size": 10**6},
        {"size": 1.5},
        {"size": (8, 0)},
        {"up": "w"},
        {"up": (0, 0, 1)},
    ],
)
def test_a_view_or_a_size_that_cannot_be_drawn_is_refused(cases, options):
    with pytest.raises(sogstream.OptionError, match="expected"):
        cases["bundle"].scene.preview(**options)
