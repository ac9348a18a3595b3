"""The stores in assets/ are never remade, so they stand for those that users already have."""

import hashlib

import numpy as np
import pytest

import sogstream
from tests.support.assets import ASSETS
from tests.support.stores import LAYOUTS

SHA256_STARTS = {
    "means": "6f7b5c5aaebb65ce",
    "quats": "b1cf216a0c35b8cb",
    "log_scales": "0060d5275ddeb518",
    "opacities": "3e7d89e072c3659f",
    "sh0": "8f16b69af6b7332a",
    "shN": "b75e83240f2874f6",
    "label": "c804b1fd0b2432d0",
    "depth": "a72f6c63dda7331e",
}


def kept(name):
    return sogstream.open(ASSETS / "stores" / f"{name}.zarr")


@pytest.mark.parametrize("name", [*LAYOUTS, *(f"format-2/{name}" for name in LAYOUTS)])
def test_it_opens_with_the_same_values(name):
    scene, floats = kept(name), kept("float").read()
    info = scene.info
    assert (info.count, info.version, info.sh_bands, info.lod_counts) == (300, 3, 2, (300,))
    assert (info.extras, info.comments) == ({"crs": "EPSG:4978"}, ("kept",))
    assert scene.fields == tuple(SHA256_STARTS)
    for field, values in scene.read().items():
        if "packed" in name and field in ("means", "quats"):  # by this machine's exp and sin
            np.testing.assert_allclose(values, floats[field], rtol=1e-6, atol=1e-6)
        else:
            assert hashlib.sha256(values.tobytes()).hexdigest()[:16] == SHA256_STARTS[field]
    assert len(scene.crop((1.5, -2, -2), (7.5, 2, 2))) == 97


def test_a_spatial_store_opens_with_the_same_splats():
    scene, packed = kept("format-2/spatial"), kept("packed").read()
    ids = scene.read(["splat_id"])["splat_id"]
    assert sorted(ids) == list(range(300))
    for field in SHA256_STARTS:
        np.testing.assert_array_equal(scene.read([field])[field], packed[field][ids])
    assert len(scene.crop((1.5, -2, -2), (7.5, 2, 2))) == 97
