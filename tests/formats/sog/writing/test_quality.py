"""Smaller files that are still plain SOG 2."""

import io

import numpy as np
import pytest

import sogstream
from tests.support.assets import DEMO, STREAMED
from tests.support.quality import cameras, pictures, psnr
from tests.support.surfaces import ground


def written(scene, **options):
    scene.save(file := io.BytesIO(), "sog", **options)
    return file.getvalue()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.webp"))


def test_each_quality_is_smaller_and_still_looks_like_the_source():
    source = sogstream.open(DEMO)[::4]
    views, high = cameras(source, each=1), written(source, sog_version=2)
    assert written(source, sog_version=2, quality="high") == high
    for quality, share, decibels in ("medium", 0.8, 42), ("low", 0.68, 38):
        scene = sogstream.open(data := written(source, quality=quality))
        assert (scene.info.version, len(scene)) == (2, len(source))
        assert len(data) < share * len(high)
        assert psnr(*(pictures(each, views, (128, 128)) for each in (source, scene))) > decibels


def test_a_fine_object_in_a_coarse_scene_keeps_finer_centres():
    coarse = sogstream.from_arrays(ground(6000))
    fine = coarse[:300].transform(scale=0.02, translation=(1, 1, 1))
    result = sogstream.open(written(sogstream.open_many([fine, coarse]), quality="medium"))
    errors = abs(result.means[:300] - fine.means).compute()
    assert errors.max() < np.median(fine.scales.compute())


def test_rounding_is_no_smear_and_hides_no_invalid_splat():
    arrays = ground(3000)
    arrays["log_scales"][:, 0] = -np.inf
    assert len(sogstream.open(written(sogstream.from_arrays(arrays), quality="low"))) == 3000
    arrays["log_scales"][5, 1] = np.nan
    with pytest.raises(sogstream.OptionError, match="1 of 3,000 splats are invalid"):
        written(sogstream.from_arrays(arrays), quality="low")


@pytest.mark.parametrize("options", [{}, {"levels": 2}], ids=["kept levels", "new levels"])
def test_streamed_scenes(options, tmp_path):
    for quality in "high", "low":
        index = tmp_path / quality / "lod-meta.json"
        outcome = sogstream.convert(STREAMED, index, quality=quality, sog_version=2, **options)
    high, low = (sogstream.open(tmp_path / quality) for quality in ("high", "low"))
    assert (outcome.version, low.info.lod_counts) == (2, high.info.lod_counts)
    assert size_of(tmp_path / "low") < 0.85 * size_of(tmp_path / "high")
    np.testing.assert_allclose(low.colors, high.colors, atol=0.025)
