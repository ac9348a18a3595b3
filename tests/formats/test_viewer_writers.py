"""Writing SPZ, compressed PLY and .splat. The readers are tested on made-up files."""

import io
import logging
import struct
import zlib

import numpy as np
import pytest
from scipy.spatial import KDTree

import sogstream
from tests.support import quality
from tests.support.assets import DEMO, ROOT
from tests.support.splat_files import compressed_file, splat_file, spz_file, trainer_columns

NAMES = ["a.spz", "a.compressed.ply", "a.splat"]


def splats(count, bands=0, *, size=0.05, scale=1, shift=0):
    fields = trainer_columns(count, bands)[1]
    fields["means"] = fields["means"] / 5 * scale + np.float32(shift)
    fields["log_scales"] = (fields["log_scales"] + 4) / 4 + np.float32(np.log(size * scale))
    fields["sh0"] /= 4
    return fields


def saved(fields, path, **options):
    sogstream.from_arrays(fields).save(path, overwrite=True, **options)
    return sogstream.open(path).read()


def assert_same_rotations(found, expected, tolerance):
    found, expected = (q / np.linalg.norm(q, axis=1, keepdims=True) for q in (found, expected))
    signs = np.sign((found * expected).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(found * signs, expected, atol=tolerance)


@pytest.mark.parametrize("bands", [0, 3])
@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("a.spz", (2**-13, 1 / 32, 0.5 / 38.25, 1 / 16)),
        ("a.compressed.ply", (5e-3, 2e-3, 5e-3, 1 / 64)),
    ],
)
def test_each_value_is_within_half_a_step(tmp_path, name, errors, bands):
    fields = splats(20_001, bands)
    found = saved(fields, tmp_path / name)
    rows = KDTree(fields["means"]).query(found["means"])[1]
    assert len(set(rows)) == len(rows) == 20_001
    assert_same_rotations(found.pop("quats"), fields["quats"][rows], 3e-3)
    most = dict(zip(("means", "log_scales", "sh0", "shN"), errors, strict=True), opacities=1 / 510)
    for field, values in found.items():
        np.testing.assert_allclose(values, fields[field][rows], atol=most[field] + 1e-6)


@pytest.mark.parametrize(
    ("name", "make", "options", "tolerance"),
    [
        ("a.spz", spz_file, {}, 1e-6),
        ("a.spz", spz_file, {"spz_version": 4}, 1e-6),
        ("a.compressed.ply", compressed_file, {}, 8e-3),  # sorted, so the rows keep their order
        ("a.splat", splat_file, {}, 1e-6),
    ],
)
def test_a_format_holds_its_own_values(tmp_path, name, make, options, tolerance):
    fields = make(3000)[1]
    found = saved(fields, tmp_path / name, **options)
    assert list(found) == list(fields)
    assert_same_rotations(found.pop("quats"), fields["quats"], 0.015)
    for field, values in found.items():
        np.testing.assert_allclose(values, fields[field], atol=tolerance, err_msg=field)
    assert (tmp_path / name).read_bytes().startswith(b"NGSP\4") == bool(options)


@pytest.mark.parametrize(("name", "least"), [*zip(NAMES, (36, 42, 42), strict=True)])
def test_pictures_are_kept(name, least, tmp_path):
    scene = sogstream.open(DEMO)[::4].select(sh_bands=0 if name == "a.splat" else None)
    scene.save(tmp_path / name)
    cameras = quality.cameras(scene, [1.8], 1)
    both = (
        quality.pictures(s, cameras, (96, 96)) for s in (scene, sogstream.open(tmp_path / name))
    )
    assert quality.psnr(*both) > least


def test_spz_is_one_gzip_member_and_finds_repeats():
    fields = splats(70_000, 1)
    fields["shN"] = np.tile(fields["shN"][:50], (1400, 1, 1))
    scene = sogstream.from_arrays(fields).with_info(model="antialiased")
    scene.save(file := io.BytesIO(), format="spz")
    member = zlib.decompressobj(31)  # which also checks the CRC and the length
    plain = member.decompress(file.getvalue())
    assert member.eof and not member.unused_data and len(plain) == 16 + 70_000 * 29
    assert struct.unpack_from("<4sIIBBBB", plain) == (b"NGSP", 3, 70_000, 1, 12, 1, 0)
    assert file.tell() < 70_000 * 18


@pytest.mark.parametrize(
    ("placing", "error"),
    [({"shift": 3000}, 2**-12), ({"shift": -9000}, 2**-10), ({"scale": 1e-3}, 1e-5)],
)
def test_spz_fits_its_fixed_point_to_the_scene(tmp_path, placing, error):
    fields = splats(500, **placing)
    assert abs(saved(fields, tmp_path / "a.spz")["means"] - fields["means"]).max() <= error


@pytest.mark.parametrize("name", ["a.spz", "tileset.json"])
@pytest.mark.parametrize(("scale", "is_noted"), [(1e-4, True), (1, False), (1e5, True)])
def test_sizes_beyond_the_formats_range_are_noted(tmp_path, name, scale, is_noted):
    scene = sogstream.from_arrays(splats(500)).transform(scale=scale)
    outcome = sogstream.convert(scene, tmp_path / name)
    assert any("too small or too large" in note for note in outcome.notes) == is_noted


def test_spz_refuses_far_centres_and_never_wraps(tmp_path):
    fields = splats(500, shift=1e6)
    with pytest.raises(sogstream.OptionError, match=r"would smear.*recentre.*allow_smear"):
        saved(fields, tmp_path / "a.spz")
    assert not list(tmp_path.iterdir())
    found = saved(fields, tmp_path / "a.spz", allow_smear=True)
    assert abs(found["means"] - fields["means"]).max() <= 2**-4
    with pytest.raises(sogstream.OptionError, match="reaches only 8,388,607"):
        saved(splats(500, shift=2**23), tmp_path / "a.spz", allow_smear=True)


def test_the_sparse_fringe_of_a_cloud_is_no_stray(tmp_path):
    fields = trainer_columns(50_000, 0)[1]
    found = saved(fields, tmp_path / "a.compressed.ply")["means"]
    assert KDTree(found).query(fields["means"])[0].mean() < 0.004


def test_a_stray_gets_the_last_chunk_or_is_refused(tmp_path):
    fields, path = splats(1200, shift=5000), tmp_path / "a.compressed.ply"
    fields["means"][7] = 0
    with pytest.raises(sogstream.OptionError, match=r"would smear.*remove_floaters.*allow_smear"):
        saved(fields, path)
    assert len(saved(fields, path, allow_smear=True)["means"]) == 1200
    alone = {name: values[:1025] for name, values in fields.items()}
    assert KDTree(saved(alone, path)["means"]).query(alone["means"])[0].max() < 0.01


@pytest.mark.parametrize("name", NAMES)
def test_extremes_are_clamped_and_invalid_splats_refused(tmp_path, name):
    fields = splats(3, 1)
    fields["log_scales"][0], fields["opacities"][0] = (-np.inf, 3e38, -3), 1.5
    fields["quats"][1], fields["shN"][1] = (0, -3e38, 0, 3e38), 3e38
    found = saved(fields, tmp_path / name)
    assert all(np.isfinite(values).all() for values in found.values())
    assert found["log_scales"][0, 0] <= -10 and found["log_scales"][0, 1] > 5.9
    assert found["opacities"][0] == 1 and (name == "a.splat" or found["shN"][1].min() > 0.99)
    assert_same_rotations(found["quats"][1:2], np.array([[0, -1, 0, 1]]), 0.01)
    fields["means"][0], fields["quats"][2] = np.nan, 0
    with pytest.raises(sogstream.OptionError, match="2 of 3 splats are invalid"):
        saved(fields, tmp_path / name)
    scene = sogstream.open(DEMO)
    for unfit, reason in (scene[:0], "no splats"), (scene.select("means"), "needs quats"):
        with pytest.raises(sogstream.OptionError, match=reason):
            unfit.save(tmp_path / f"unfit-{name}")


@pytest.mark.parametrize(
    ("name", "bands", "model"),
    [
        ("a.spz", "the fourth band of harmonics", "the model 2dgs, "),
        ("a.compressed.ply", "the fourth band of harmonics", ""),
        ("a.splat", "the harmonics", "the model 2dgs, "),
    ],
)
def test_one_line_names_what_is_left_out(tmp_path, caplog, name, bands, model):
    fields = splats(40, 4) | {"label": np.arange(40)}
    fields["opacities"][-1] = 2
    scene = sogstream.from_arrays(fields).with_info(model="2dgs", extras={"a": 1}, up="z")
    with caplog.at_level(logging.INFO, "sogstream"):
        scene.save(tmp_path / name)
    [line] = caplog.messages
    assert line.endswith(
        f"label, the extras, {bands}, opacity above 1, {model}that z is up (stand it upright for "
        f"viewers)"
    )
    assert sogstream.open(tmp_path / name).info.model == ("default" if model else "2dgs")


def test_a_batch_names_its_results_and_skips_them(tmp_path):
    sources = [ROOT / "assets/fixtures" / name for name in ("opacity-above-one.ply", "v2-sh1")]
    first, again = (sogstream.convert_many(sources, tmp_path, to="compressed-ply") for _ in "12")
    assert first[0].notes[0].endswith(": opacity above 1") and first[1].notes == ()
    assert first[1].destination.endswith("v2-sh1.compressed.ply")
    assert [outcome.status for outcome in again] == ["skipped"] * 2
    with pytest.raises(sogstream.OptionError, match="another kind of file"):
        sogstream.open(DEMO).to_ply(tmp_path / "a.compressed.ply")
