"""Several parts, other versions and floats are quantized only where they must be."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.formats.sog.writing.checks import assert_near, decoded, load, random_arrays
from tests.support.assets import SINGLE, STREAMED
from tests.support.reference import assert_same
from tests.support.synthetic import label_texels, make_scene

STORED = ["means", "quats", "log_scales", "opacities", "sh0"]


def unchanged(found, wanted):
    return {name for name in wanted if found[name].tobytes() == wanted[name].tobytes()}


@settings(max_examples=25)
@given(
    parts=st.lists(
        st.tuples(st.integers(1, 300), st.integers(1, 3), st.integers(0, 3)), min_size=1, max_size=3
    ),
    version=st.sampled_from([None, 3]),
    seed=st.integers(0, 2**16),
)
def test_any_parts_join_within_the_steps_of_the_format(parts, version, seed, tmp_path_factory):
    sources = [
        make_scene(count, version=own, bands=bands, seed=seed + n, centre=(9 * n, 0, -n))
        for n, (count, own, bands) in enumerate(parts)
    ]
    many = sogstream.open_many([one.bundle_bytes() for one in sources], chunks=128)
    scene = many.select([name for name in many.fields if name != "scene_id"])
    path = tmp_path_factory.mktemp("parts") / "out.sog"
    scene.to_sog(path, version=version)
    found, wanted = decoded(path), scene.read()
    if len(parts) > 1:
        assert_near(found, wanted)
    else:
        assert_near(found | {"means": wanted["means"]}, wanted)
        assert np.allclose(found["means"], wanted["means"], rtol=1e-6)
    assert load(path).meta["version"] == (version or max(2, scene.info.version))
    if "shN" in wanted:
        assert not found["shN"][wanted["shN"] == 0].any()


def test_a_streamed_level_becomes_one_bundle(tmp_path):
    scene = sogstream.open(STREAMED)
    scene.to_sog(tmp_path / "out.sog")
    found, wanted = sogstream.open(tmp_path / "out.sog").read(), scene.read()
    assert_near(found, wanted)
    assert {"quats", "opacities"} <= unchanged(found, wanted)
    # What splat-transform 3.13.1 makes of the same rows: root mean square, and worst.
    for name, (usual, worst) in {"log_scales": (0.0043, 0.0256), "sh0": (0.0047, 0.0304)}.items():
        errors = found[name] - wanted[name]
        assert np.sqrt(np.mean(errors**2)) < usual and abs(errors).max() < worst


@pytest.mark.parametrize(
    ("name", "version", "changed"),
    [
        ("v1-sh2", None, {"log_scales", "sh0", "opacities"}),
        ("v2-sh2", 3, {"quats", "opacities"}),
        ("v3-sh2", 2, {"quats", "opacities"}),
    ],
)
def test_another_version_changes_only_what_it_codes_otherwise(name, version, changed, tmp_path):
    scene = sogstream.open(SINGLE[name])
    scene.to_sog(tmp_path / "out.sog", version=version)
    again = sogstream.open(tmp_path / "out.sog")
    assert again.info.version == (version or 2)
    assert_near(again.read(), scene.read())
    assert unchanged(again.read(), scene.read()) == set(scene.fields) - changed


@pytest.mark.parametrize("name", ["means", "quats", "log_scales", "opacities", "sh0"])
def test_an_assigned_field_leaves_the_others_alone(name, tmp_path):
    scene = sogstream.open(SINGLE["v2-sh1"], chunks=300)
    values = random_arrays(len(scene))[name]
    changed = scene.assign(**{name: da.from_array(values, chunks=211)})[5:]
    changed.to_sog(tmp_path / "out.sog")
    found, wanted = sogstream.open(tmp_path / "out.sog").read(), changed.read()
    assert_near(found, wanted)
    assert unchanged(found, wanted) == set(scene.fields) - {name}


@pytest.mark.parametrize("version", [2, 3])
def test_arrays_become_a_scene(version, tmp_path):
    arrays = random_arrays(20_000)
    arrays["means"][:, 1] = -2.5
    arrays["quats"][:3] = [[1, 0, 0, 0], [0, 0, -1, 0], [-1e-30, 0, 0, 0]]
    scene = sogstream.from_arrays(arrays, model="antialiased", chunks=7000)
    scene.to_sog(tmp_path / "out", version=version)
    assert_near(decoded(tmp_path / "out"), arrays)
    assert sogstream.open(tmp_path / "out").info.model == "antialiased"


def test_an_outlier_costs_the_others_no_precision(tmp_path):
    arrays = random_arrays(20_000)
    arrays["log_scales"][0] = -1e30
    sogstream.from_arrays(arrays).to_sog(tmp_path / "out.sog")
    errors = decoded(tmp_path / "out.sog")["log_scales"] - arrays["log_scales"]
    assert np.sqrt(np.mean(errors**2)) < 0.008


def test_a_float_store_finds_its_codebooks_again(tmp_path):
    scene = sogstream.open(SINGLE["blind"], chunks=100)
    scene.to_zarr(tmp_path / "float.zarr")
    sogstream.open(tmp_path / "float.zarr").to_sog(tmp_path / "out.sog")
    found, wanted = sogstream.open(tmp_path / "out.sog").read(), scene.read()
    assert_near(found, wanted)
    assert unchanged(found, wanted) >= set(wanted) - {"means", "quats"}


def test_scalar_fields_become_blind_data_bit_for_bit(tmp_path):
    scene = sogstream.open(SINGLE["v2-sh0"])[:4]
    added = {
        "small": np.uint32([0, 1, 2, 255]),
        "halves": np.float32([0.5, -0.0, np.inf, 2]),
        "middling": np.uint32([0, 256, 65_536, 2**24 - 1]),
        "large": np.uint32([0, 1, 2**24, 2**32 - 1]),
        "score": np.float32([0.1, np.nan, 1e-40, -3e38]),
    }
    scene.assign(**added).to_sog(tmp_path / "out.sog", version=3)
    again = sogstream.open(tmp_path / "out.sog")
    assert_same(again.read(list(added)), added)
    images = load(tmp_path / "out.sog").meta["blind"]
    types = [[field["type"] for field in image["fields"]] for image in images]
    assert types == [["u8", "f16"], ["u24"], ["u32"], ["f32"]]


def with_palette(entries, seed):
    made = make_scene(entries, bands=1, palette=entries, seed=seed)
    made.texels("shN_labels.webp")[:] = label_texels(np.arange(entries))
    return sogstream.open(made.bundle_bytes())


def test_palettes_are_joined_up_to_each_versions_limit(tmp_path):
    parts = [with_palette(34_000, seed) for seed in range(2)]
    two = sogstream.open_many(parts).select(parts[0].fields)
    two.to_sog(tmp_path / "clustered.sog")
    written = load(tmp_path / "clustered.sog").meta
    assert written["version"] == 2 and 33_000 < written["shN"]["count"] <= 34_000
    wanted = two.read()["shN"]
    assert (decoded(tmp_path / "clustered.sog")["shN"] - wanted).std() < 0.3 * wanted.std()
    two.to_sog(tmp_path / "out.sog", version=3)
    again = sogstream.open(tmp_path / "out.sog")
    assert again.info.version == 3
    assert_near(again.read(), two.read())


def test_memory_follows_the_codes_and_not_the_floats(tmp_path):
    made = make_scene(100_000, version=3, bands=4)
    scene = sogstream.open(made.bundle_bytes())
    scene[:10].to_sog(tmp_path / "warm.sog")
    tracemalloc.start()
    try:
        scene.to_sog(tmp_path / "out.sog")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.4 * len(scene) * 4 * (14 + 72)


def test_an_assigned_array_is_computed_once(tmp_path):
    def jittered(block):
        made.append(block + np.random.default_rng(len(made)).normal(size=block.shape))
        return made[-1]

    scene, made = sogstream.open(make_scene(50).bundle_bytes()), []
    means = scene.means.map_blocks(jittered, meta=np.empty((0, 3)))
    scene.assign(means=means).to_sog(tmp_path / "a.sog")
    [wanted] = made
    np.testing.assert_allclose(decoded(tmp_path / "a.sog")["means"], wanted, atol=1e-3)


def test_collections_without_extras_merge_into_version_2(tmp_path):
    scene = sogstream.open(make_scene(50, version=3, bands=0).bundle_bytes()).select(STORED)
    scene = scene.assign(opacities=scene.opacities.clip(0, 1))
    sogstream.open_many([scene, scene]).select(STORED).to_zarr(tmp_path / "two.zarr")
    three = sogstream.open_many([tmp_path / "two.zarr", scene]).select(STORED)
    three.to_sog(tmp_path / "a.sog", version=2)
    assert sogstream.open(tmp_path / "a.sog").info.extras is None
