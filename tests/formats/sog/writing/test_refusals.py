"""What cannot be written is refused before anything is, with the remedy."""

import numpy as np
import pytest

import sogstream
from tests.formats.sog.writing.checks import random_arrays
from tests.support.assets import SINGLE
from tests.support.synthetic import make_scene


@pytest.fixture(params=["out.sog", "out"])
def refused(request, tmp_path):
    def check(scene, pattern, **options):
        with pytest.raises(sogstream.OptionError, match=pattern):
            scene.to_sog(tmp_path / "new" / request.param, **options)
        assert not (tmp_path / "new").exists()

    return check


@pytest.mark.parametrize("version", [1, 4, "3", True, 2.5])
def test_other_versions(version, refused):
    refused(sogstream.open(SINGLE["v2-sh0"]), "2 or 3", version=version)


@pytest.mark.parametrize("name", ["means", "quats", "log_scales", "opacities", "sh0"])
def test_floats_that_are_not_finite(name, refused):
    arrays = random_arrays(50)
    arrays[name][41] = np.inf if name == "means" else np.nan
    refused(sogstream.from_arrays(arrays, chunks=20), f"{name} has values that are not finite")


@pytest.mark.parametrize(("section", "name"), [("scales", "log_scales"), ("shN", "shN")])
def test_codes_that_stand_for_nan(section, name, refused):
    made = make_scene(2000, bands=1)
    made.meta[section]["codebook"][100:] = [None] * 156
    refused(sogstream.open(made.bundle_bytes()), f"{name} has values that are not finite")


@pytest.mark.parametrize(
    ("name", "value", "pattern"), [("opacities", 1.6, "clip"), ("quats", 0, "no rotation")]
)
def test_values_that_have_no_code(name, value, pattern, refused):
    arrays = random_arrays(50)
    arrays[name][7] = value
    refused(sogstream.from_arrays(arrays), pattern)


def test_an_empty_scene(refused):
    refused(sogstream.open(SINGLE["v2-sh0"])[:0], "no splats")


def test_missing_and_unfit_fields(refused):
    scene = sogstream.open(SINGLE["v2-sh0"])
    refused(scene.select(["means", "quats"]), "log_scales")
    refused(scene.assign(flag=np.ones(len(scene), bool)), "flag.*uint32.*select")
    refused(scene.assign(normal=scene.means), "normal.*select")
