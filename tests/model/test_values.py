"""What the fields hold, by every route."""

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sogstream
from tests.support import oracle
from tests.support.assets import SINGLE
from tests.support.kinds import CHUNKS, STORED, joined, make_parts
from tests.support.reference import assert_matches_reference, assert_same
from tests.support.synthetic import EVERY_BLIND_TYPE, label_texels, make_scene

DERIVED = ("scales", "opacity_logits", "colors", "covariances")


def computed(scene, names, scheduler="threads"):
    return dask.compute({name: scene[name] for name in names}, scheduler=scheduler)[0]


def iterated(scene, names):
    blocks = list(scene.iter_chunks(names))
    return {name: np.concatenate([block[name] for block in blocks]) for name in names}


def assert_as_the_oracle(synthetic):
    scene = sogstream.open(synthetic.bundle_bytes())
    assert_matches_reference(scene.read(), oracle.decode(synthetic))
    return scene.read()


def test_every_kind_of_scene_has_the_values_of_the_oracle(case):
    assert case.scene.fields == tuple(case.expected)
    assert len(case.scene) == case.scene.info.count == len(case.expected["means"])
    assert_matches_reference(case.scene.read(), case.expected)


def test_every_route_gives_the_same_bits(case):
    names = [*case.scene.fields, *DERIVED]
    expected = case.scene.read(names)
    assert_same(computed(case.scene, names), expected)
    assert_same(iterated(case.scene, names), expected)


def test_arrays_are_row_blocks_of_known_size(case):
    sizes = [len(block["means"]) for block in case.scene.iter_chunks("means")]
    assert max(sizes) <= CHUNKS
    for name, values in case.scene.read([*case.scene.fields, *DERIVED]).items():
        array = case.scene[name]
        assert array.dtype == values.dtype
        assert array.chunks == (tuple(sizes), *((length,) for length in values.shape[1:]))


def test_the_bounds_hold_every_centre(case):
    low, high = case.scene.info.bounds
    means = case.scene.read("means")["means"].astype(np.float64)
    assert (low <= means).all() and (means <= high).all()


@given(
    version=st.sampled_from([1, 2, 3]),
    count=st.integers(1, 300),
    chunks=st.integers(9, 400),
    scheduler=st.sampled_from(["threads", "synchronous"]),
)
def test_chunk_size_and_scheduler_never_change_a_value(version, count, chunks, scheduler):
    data = make_scene(count, version=version, bands=1, seed=count).bundle_bytes()
    names = [*STORED, *DERIVED]
    expected, scene = sogstream.open(data).read(names), sogstream.open(data, chunks=chunks)
    assert_same(computed(scene, names, scheduler), expected)
    assert_same(iterated(scene, names), expected)


def test_other_processes_compute_the_same_values(cases):
    scene = cases["selection"].scene
    with dask.config.set(num_workers=1):
        assert_same(computed(scene, scene.fields, "processes"), scene.read())


def test_a_scene_of_several_blocks_of_the_default_size():
    synthetic = make_scene(140_001, version=3, bands=1)
    scene = sogstream.open(synthetic.bundle_bytes())
    assert scene.means.chunks[0] == (65_536, 65_536, 8_929)
    assert_matches_reference(scene.read(), oracle.decode(synthetic))
    assert_same(computed(scene[::-1], scene.fields), scene[::-1].read())


def test_derived_fields_follow_their_formulas(case):
    stored = {name: values.astype(np.float64) for name, values in case.scene.read().items()}
    found, scales = case.scene.read(DERIVED), np.exp(stored["log_scales"])
    opacities = stored["opacities"].clip(1e-6, 1 - 1e-6)
    quats = stored["quats"] / np.linalg.norm(stored["quats"], axis=1, keepdims=True)
    w, vector = quats[:, :1, None], quats[:, None, 1:]
    twist = np.cross(vector, np.eye(3))
    axes = (np.eye(3) + 2 * w * twist + 2 * np.cross(vector, twist)) * scales[:, :, None]
    expected = {
        "scales": scales,
        "opacity_logits": np.log(opacities) - np.log1p(-opacities),
        "colors": (0.5 + 0.28209479177387814 * stored["sh0"]).clip(0, 1),
        "covariances": axes.swapaxes(1, 2) @ axes,
    }
    for name, values in expected.items():
        assert found[name].dtype == np.float32
        np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-15, err_msg=name)


@pytest.mark.parametrize("name", ["v2-sh0", "opacity-above-one"])
def test_logits_are_finite_at_opacities_of_0_and_1(name):
    fields = sogstream.open(SINGLE[name]).read(["opacities", "opacity_logits"])
    assert fields["opacities"].min() == 0 and fields["opacities"].max() >= 1
    assert np.isfinite(fields["opacity_logits"]).all()


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("count", "width"), [(1, None), (50, 1), (50, 50), (50, 7)])
def test_one_splat_and_images_of_any_shape(version, count, width):
    assert_as_the_oracle(make_scene(count, version=version, bands=2, width=width))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_labels_past_the_palette_give_zeros(version):
    synthetic = make_scene(4, version=version, bands=1, palette=128)
    synthetic.texels("shN_labels.webp")[:] = label_texels([127, 128, 129, 65_535])
    harmonics = assert_as_the_oracle(synthetic)["shN"]
    assert harmonics[0].any() and not harmonics[1:].any()


@pytest.mark.parametrize("version", [2, 3])
def test_rows_past_the_centroid_image_give_the_first_codebook_entry(version):
    synthetic = make_scene(3, version=version, bands=1, palette=64)
    synthetic.meta["shN"]["count"] = 200
    synthetic.texels("shN_labels.webp")[:] = label_texels([64, 199, 200])
    harmonics = assert_as_the_oracle(synthetic)["shN"]
    assert (harmonics[:2] == synthetic.meta["shN"]["codebook"][0]).all()
    assert not harmonics[2].any()


@pytest.mark.parametrize("version", [2, 3])
def test_only_version_3_has_24_bit_labels(version):
    synthetic = make_scene(2, version=version, bands=1, palette=66_000 if version == 3 else 64)
    synthetic.texels("shN_labels.webp")[:] = label_texels([5, 65_536 + 5])
    first, second = assert_as_the_oracle(synthetic)["shN"]
    assert np.array_equal(first, second) == (version == 2)


@pytest.mark.parametrize("version", [1, 2])
def test_bad_rotation_tags_give_the_identity(version):
    synthetic = make_scene(256, version=version)
    synthetic.texels("quats.webp")[:, 3] = range(256)
    assert (assert_as_the_oracle(synthetic)["quats"][:252] == (1, 0, 0, 0)).all()


def test_the_exponential_map_at_its_centre_and_corners():
    synthetic = make_scene(3, version=3)
    synthetic.texels("quats.webp")[:] = [(128, 128, 128, 0), (0, 0, 0, 7), (255, 255, 255, 255)]
    assert assert_as_the_oracle(synthetic)["quats"][0].tolist() == [1, 0, 0, 0]


def test_every_blind_type():
    assert_as_the_oracle(make_scene(99, version=3, blind=EVERY_BLIND_TYPE))


def test_blind_names_that_clash_or_are_not_plain_get_safe_ones():
    blind = [[("means", "u8"), ("x", "u8"), ("../up", "u8"), ("splat", "u8")]]
    synthetic = make_scene(9, version=3, blind=blind)
    fields = sogstream.open(synthetic.bundle_bytes()).read()
    names = list(fields)[5:]
    assert all(name.startswith("blind_") and name.isidentifier() for name in names)
    found = np.stack([fields[name] for name in names], axis=1)
    assert np.array_equal(found, synthetic.texels("blind_0.webp"))


def test_without_bands_harmonics_are_empty_and_not_listed():
    scene = sogstream.open(SINGLE["v2-sh0"])
    assert "shN" not in scene.fields
    assert scene.shN.compute().shape == scene.read("shN")["shN"].shape == (len(scene), 0, 3)


@pytest.mark.parametrize("steps", [(0,), (1,), (4,), (1, 3), (0, 2), (4, 1)])
def test_bands_are_cut_or_padded_and_stay_cut(case, steps):
    scene = case.scene
    for bands in steps:
        scene = scene.select(sh_bands=bands)
    kept, width = (min(2, *steps) + 1) ** 2 - 1, (steps[-1] + 1) ** 2 - 1
    expected = np.zeros((len(scene), width, 3), np.float32)
    expected[:, :kept] = case.expected["shN"][:, :kept]
    assert scene.info.sh_bands == steps[-1]
    assert ("shN" in scene.fields) == (width > 0)
    assert_same(scene.read("shN"), {"shN": expected})
    assert_same(computed(scene, ["shN"]), {"shN": expected})


def test_select_sets_the_fields_and_their_order(case):
    chosen = case.scene.select(["colors", "label", "means"])
    assert chosen.fields == ("colors", "label", "means")
    assert_same(chosen.read(), case.scene.read(chosen.fields))
    assert case.scene.select("quats").fields == ("quats",)


def test_results_are_the_callers_to_change():
    parts = make_parts()[:1]
    scene = sogstream.open(parts[0].bundle_bytes())
    for fields in (scene.read(), computed(scene, scene.fields), next(scene.iter_chunks())):
        for values in fields.values():
            values[...] = 0
    assert_matches_reference(computed(scene, scene.fields), joined(parts))
