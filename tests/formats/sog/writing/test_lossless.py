"""Rows of one part keep their codes and tables."""

import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sogstream
from tests.formats.sog.writing.checks import decoded, files_of, load, rows_of
from tests.support import oracle
from tests.support.assets import DEMO, SINGLE
from tests.support.reference import assert_same
from tests.support.synthetic import EVERY_BLIND_TYPE, label_texels, make_scene

CODED = {name: path for name, path in SINGLE.items() if not name.startswith("v1")}


def size_of(path):
    return sum(map(len, files_of(path).values()))


@pytest.mark.parametrize("source", [*CODED.values(), DEMO], ids=[*CODED, "demo"])
def test_a_whole_scene_is_the_same_and_hardly_larger(source, tmp_path):
    scene = sogstream.open(source)
    scene.to_sog(tmp_path / "out.sog")
    again = sogstream.open(tmp_path / "out.sog")
    assert_same(again.read(), scene.read())
    for key in ("version", "model", "sh_bands", "extras", "comments", "bounds"):
        assert getattr(again.info, key) == getattr(scene.info, key)
    assert size_of(tmp_path / "out.sog") <= 1.1 * size_of(source)
    assert sogstream.validate(tmp_path / "out.sog", deep=True) == []


@given(
    count=st.integers(1, 400),
    version=st.sampled_from([2, 3]),
    bands=st.integers(0, 3),
    kept_bands=st.integers(0, 3),
    step=st.sampled_from([1, 3, -1]),
    chunks=st.sampled_from([37, 65_536]),
    name=st.sampled_from(["out.sog", "out"]),
    seed=st.integers(0, 2**16),
)
def test_any_rows_of_a_part_are_bit_identical(
    count, version, bands, kept_bands, step, chunks, name, seed, tmp_path_factory
):
    blind = EVERY_BLIND_TYPE[seed % 6 :][:2] if version == 3 else ()
    made = make_scene(count, version=version, bands=bands, seed=seed, blind=blind)
    mask = np.random.default_rng(seed).random(count) < 0.5
    mask[seed % count] = True
    scene = sogstream.open(made.bundle_bytes(), chunks=chunks)[mask][::step]
    path = tmp_path_factory.mktemp("rows") / name
    scene.select(sh_bands=min(bands, kept_bands)).to_sog(path)

    wanted = rows_of(rows_of(oracle.decode(made), mask), slice(None, None, step))
    if bands and kept_bands:
        wanted["shN"] = wanted["shN"][:, : (kept_bands + 1) ** 2 - 1]
    else:
        wanted.pop("shN", None)
    assert_same(decoded(path), wanted)


@pytest.mark.parametrize("name", ["v2-sh3", "blind", "antialiased"])
def test_a_packed_store_gives_its_codes(name, tmp_path):
    scene = sogstream.open(SINGLE[name], chunks=100)
    scene.to_zarr(tmp_path / "packed.zarr", packed=True)
    sogstream.open(tmp_path / "packed.zarr")[50::2].to_sog(tmp_path / "out.sog")
    again = sogstream.open(tmp_path / "out.sog")
    assert_same(again.read(), scene[50::2].read())
    assert (again.info.extras, again.info.comments) == (scene.info.extras, scene.info.comments)


def test_the_files_are_laid_out_as_viewers_expect(tmp_path):
    source = make_scene(1000, version=3, bands=2, palette=500, blind=EVERY_BLIND_TYPE)
    sogstream.open(source.bundle_bytes())[:70].to_sog(tmp_path / "out.sog")
    with zipfile.ZipFile(tmp_path / "out.sog") as archive:
        assert archive.namelist()[-1] == "meta.json"
        assert {one.compress_type for one in archive.infolist()} == {zipfile.ZIP_STORED}
    written = load(tmp_path / "out.sog")
    assert written.meta["opacity"]["max"] == oracle.decode(written)["opacities"].max()
    used = len(np.unique(source.texels("shN_labels.webp")[:70], axis=0))
    assert written.meta["shN"]["count"] == used
    assert written.images.pop("shN_centroids.webp").shape == (-(-used // 64), 64 * 8, 4)
    assert {image.shape for image in written.images.values()} == {(8, 12, 4)}
    assert (written.images["scales.webp"][..., 3] == 255).all()

    def declared(scene):
        return [field for image in scene.meta["blind"] for field in image["fields"]]

    assert declared(written) == declared(source)


def test_large_images_are_whole_and_hardly_larger(tmp_path):
    made = make_scene(200_000)
    made.texels("scales.webp")[:, :3] = (np.arange(200_000) // 50 % 256)[:, None]
    source = made.write_bundle(tmp_path / "in.sog")
    sogstream.open(source).to_sog(tmp_path / "out.sog")
    assert_same(sogstream.open(tmp_path / "out.sog").read(), sogstream.open(source).read())
    assert size_of(tmp_path / "out.sog") <= 1.1 * size_of(source)


@pytest.mark.parametrize("labels", [[0, 5, 70, 99, 100, 5000], [100] * 6])
def test_labels_past_the_image_and_past_the_count_keep_their_values(labels, tmp_path):
    made = make_scene(6, bands=1, palette=100)
    made.images["shN_centroids.webp"] = made.images["shN_centroids.webp"][:1]
    made.texels("shN_labels.webp")[:] = label_texels(labels)
    sogstream.open(made.bundle_bytes()).to_sog(tmp_path / "out.sog")
    assert_same(decoded(tmp_path / "out.sog"), oracle.decode(made))


def test_odd_codebooks_come_out_finite_and_ascending(tmp_path):
    made = make_scene(300)
    made.meta["scales"]["codebook"][7] = None
    made.meta["sh0"]["codebook"][:2] = [0.0, -0.0]
    scene = sogstream.open(made.bundle_bytes())
    sound = scene[np.isfinite(scene.log_scales).all(axis=1)]
    assert len(sound) < len(scene)
    sound.to_sog(tmp_path / "out.sog")
    assert_same(sogstream.open(tmp_path / "out.sog").read(), sound.read())
    meta = load(tmp_path / "out.sog").meta
    for section in ("scales", "sh0"):
        assert len(meta[section]["codebook"]) == 256
        assert meta[section]["codebook"] == sorted(meta[section]["codebook"])


def test_selections_of_one_scene_join_without_loss(tmp_path):
    scene = sogstream.open(SINGLE["v2-sh2"])
    joined = sogstream.open_many([scene[:700], scene[300:]]).select(scene.fields)
    joined.to_sog(tmp_path / "out.sog")
    assert_same(sogstream.open(tmp_path / "out.sog").read(), joined.read())
    entries = len(np.unique(scene.read()["shN"], axis=0))
    assert load(tmp_path / "out.sog").meta["shN"]["count"] == entries


def test_a_blind_field_keeps_the_name_that_viewers_know(tmp_path):
    made = make_scene(9, version=3, blind=[[("opacity", "u8"), ("tree height", "f16")]])
    scene = sogstream.open(made.bundle_bytes())
    scene.to_sog(tmp_path / "out.sog")
    assert load(tmp_path / "out.sog").meta["blind"] == made.meta["blind"]
    assert sogstream.open(tmp_path / "out.sog").fields == scene.fields
