"""The steps of `convert` and of batches, and the metadata that goes along."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client
from PIL import Image
from scipy.spatial.transform import Rotation

import sogstream
from tests.support.assets import SINGLE, STREAMED
from tests.support.command import run
from tests.support.reference import assert_same
from tests.support.splat_files import spz_file

BUNDLE, OTHER = SINGLE["v2-sh2"], SINGLE["v2-sh3"]
EXTRAS = {"crs": "EPSG:32633", "origin": [500_000.5, 4_100_000, 12], "note": "día\nend_header"}


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


def solid(scene):
    return scene[scene.opacities > float(scene.opacities.mean().compute())]


def test_the_steps_run_in_their_order(tmp_path):
    def lift(scene):
        return scene.assign(height=scene.means[:, 1])

    box, names = ((-9, -9, -9), (0, 9, 9)), ["means", "height"]
    sogstream.convert(
        BUNDLE,
        tmp_path / "a.zarr",
        fields=names,
        apply=lift,
        translate=(0, 7, 0),
        scale=2,
        rotate=(90, 30, 10),
        remove_floaters=True,
        crop=box,
    )
    scene = sogstream.open(BUNDLE).crop(*box)
    turn = Rotation.from_euler("xyz", (90, 30, 10), degrees=True)
    expected = lift(scene[~scene.floaters()].transform(turn, 2, (0, 7, 0))).read(names)
    for name, values in sogstream.open(tmp_path / "a.zarr").read().items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5)


def test_the_command_takes_the_same_steps(tmp_path):
    flags = "--rotate 0,-90,0 --scale 0.5 --translate -1,0,2 --remove-floaters --simplify 0.5"
    assert run("convert", BUNDLE, tmp_path / "a.zarr", *flags.split()).returncode == 0
    options = {"rotate": (0, -90, 0), "scale": 0.5, "translate": (-1, 0, 2), "simplify": 0.5}
    sogstream.convert(BUNDLE, tmp_path / "b.zarr", remove_floaters=True, **options)
    assert_same(*(sogstream.open(tmp_path / name).read() for name in ("a.zarr", "b.zarr")))


def test_a_batch_skips_a_transform_only_if_it_is_the_same(tmp_path):
    def batch(**options):
        return statuses(sogstream.convert_many([BUNDLE], tmp_path, overwrite=True, **options))

    assert batch(scale=2) + batch(scale=2) + batch(scale=3) == ["written", "skipped", "written"]


def test_a_batch_skips_a_function_only_by_its_tag(tmp_path):
    def batch(tag):
        options = {"apply": solid, "tag": tag, "overwrite": True}
        return sogstream.convert_many([BUNDLE], tmp_path, to="ply", **options)[0].status

    found = [batch(tag) for tag in (None, None, "v1", "v1", "v2")]
    assert found == ["written", "written", "written", "skipped", "written"]


def test_a_function_that_fails_stops_only_its_scene_on_a_cluster_too(tmp_path):
    def fussy(scene):
        return solid(scene) if 1 / (scene.info.sh_bands - 2) else None

    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        first, second = sogstream.convert_many([BUNDLE, OTHER], tmp_path, apply=fussy)
    assert "ZeroDivisionError" in str(first.error)
    assert_same(sogstream.open(second.destination).read(), solid(sogstream.open(OTHER)).read())


def test_a_function_must_return_a_scene_and_cannot_unprotect_the_source(tmp_path):
    source = shutil.copy(BUNDLE, tmp_path / "a.sog")
    with pytest.raises(sogstream.OptionError, match="expected a Scene"):
        sogstream.convert(source, tmp_path / "b.sog", apply=lambda scene: scene.read())
    with pytest.raises(sogstream.ExistsError):
        sogstream.convert(
            source, source, overwrite=True, apply=lambda scene: sogstream.from_arrays(scene.read())
        )


def test_scenes_are_sources_too(tmp_path):
    scenes = [sogstream.open(BUNDLE)[:50].transform(scale=2), sogstream.open(OTHER)[:20]]
    assert sogstream.convert(scenes[0], tmp_path / "one.ply").count == 50
    outcomes = sogstream.convert_many([*scenes, STREAMED], tmp_path)
    assert_same(sogstream.open(tmp_path / "v2-sh2.zarr").read(), scenes[0].read())
    assert statuses(outcomes) == ["written"] * 3
    assert statuses(sogstream.convert_many(scenes, tmp_path)) == ["skipped"] * 2
    assert list(sogstream.catalog(scenes)["count"]) == [50, 20]
    with pytest.raises(sogstream.OptionError, match="one name"):
        sogstream.convert_many([scenes[0], scenes[0][:5]], tmp_path)


@pytest.mark.parametrize("name", ["a.zarr", "a.sog", "a.ply", "a/meta.json", "a/lod-meta.json"])
def test_metadata_survives_every_format(tmp_path, name):
    scene = sogstream.open(BUNDLE).with_info(extras=EXTRAS, comments="north", model="antialiased")
    sogstream.convert(scene, tmp_path / name)
    info = sogstream.open(tmp_path / name).info
    assert (info.extras, info.comments, info.model) == (EXTRAS, ("north",), "antialiased")


def test_metadata_that_is_not_given_stays_and_extras_are_copied(tmp_path):
    extras = {"origin": np.arange(2)}
    scene = sogstream.open(BUNDLE).with_info(extras=extras).with_info(comments=["a"])
    extras.clear()
    scene.to_parquet(tmp_path / "a.parquet")
    written = json.loads(pq.read_metadata(tmp_path / "a.parquet").metadata[b"sogstream"])
    assert written["extras"] == {"origin": [0, 1]}
    assert scene.with_info(extras=None).info.extras is None


@pytest.mark.parametrize("metadata", [{"model": "mip"}, {"extras": {1, 2}}, {"comments": [1]}])
def test_metadata_that_no_format_holds_is_refused(metadata):
    with pytest.raises(sogstream.OptionError):
        sogstream.open(BUNDLE).with_info(**metadata)


def test_a_remedy_is_in_the_callers_own_terms(tmp_path):
    scene, target = sogstream.open(BUNDLE).select(sh_bands=4), tmp_path / "a.sog"
    with pytest.raises(sogstream.OptionError, match=r" version=3 (?!.*--)"):
        scene.to_sog(target)
    with pytest.raises(sogstream.OptionError, match=r" sog_version=3 (?!.*--)"):
        sogstream.convert(scene, target)
    said = run("convert", BUNDLE, target, "--sh-bands", "4").stderr
    assert "--sog-version 3" in said and "version=" not in said


def test_the_shell_gets_flags_in_notes_and_paths_as_they_are(tmp_path):
    (path := tmp_path / "lod=0" / "a.spz").parent.mkdir()
    path.write_bytes(spz_file(3)[0])
    said = run("validate", path).stdout
    assert f"note: {path}" in said and "--rotate 180,0,0" in said


def test_a_broken_palette_names_its_remedy_in_the_callers_own_terms(tmp_path):
    sogstream.convert(BUNDLE, tmp_path / "meta.json")
    [name, _] = json.loads((tmp_path / "meta.json").read_text())["shN"]["files"]
    Image.new("RGB", (7, 1)).save(tmp_path / name, lossless=True)
    with pytest.raises(sogstream.FormatError, match=r"select\(sh_bands=0\)"):
        sogstream.open(tmp_path).read()
    said = run("convert", tmp_path, tmp_path / "a.ply").stderr
    assert "--sh-bands 0" in said and "select(" not in said
    assert sogstream.convert(tmp_path, tmp_path / "a.ply", sh_bands=0).count


def test_apply_may_not_move_a_scene_away_from_its_sky(tmp_path):
    target = tmp_path / "lod-meta.json"
    with pytest.raises(sogstream.OptionError, match="sky, which would stay behind"):
        sogstream.convert(STREAMED, target, apply=lambda scene: scene.transform(scale=2))
    sogstream.convert(STREAMED, target, scale=2, apply=solid)
    before, after = (sogstream.open(one, lod="environment").means for one in (STREAMED, target))
    assert float(after.max()) == pytest.approx(2 * float(before.max()), rel=1e-3)


def test_a_search_takes_the_formats_named_and_tells_of_the_others(tmp_path):
    (root := tmp_path / "in").mkdir()
    shutil.copy(BUNDLE, root / "a.sog")
    shutil.copy(BUNDLE.with_suffix(".ply"), root / "b.ply")
    shutil.copy(BUNDLE.with_suffix(".ply"), root / "c.compressed.ply")
    assert sogstream.find(root) == [str(root / "a.sog")]
    assert len(sogstream.find(root, formats=["ply"])) == 2
    assert len(sogstream.catalog(root, recursive=True, formats=["sog", "ply"])) == 3
    said = run("convert", root, tmp_path / "out", "-r").stderr
    assert "2 other splat files (ply)" in said and "--from" in said
    sogstream.convert_many(root, tmp_path / "out", recursive=True, formats="ply")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "a.zarr",
        "b.zarr",
        "c.zarr",
    ]
    with pytest.raises(sogstream.OptionError, match="expected some of"):
        sogstream.find(root, formats=["las"])


def test_a_function_that_fails_shows_no_secret(tmp_path, caplog):
    def fail(scene):
        raise ValueError("https://me:hunter2@host/a?token=hunter2")

    with caplog.at_level("INFO", "sogstream"):
        [outcome] = sogstream.convert_many([BUNDLE], tmp_path, apply=fail)
    assert "in fail" in caplog.text and "hunter2" not in caplog.text + str(outcome.error)


def test_simplify_takes_the_remedy_that_it_names():
    arrays = sogstream.open(BUNDLE).read()
    arrays["means"][3] = np.nan
    scene = sogstream.from_arrays(arrays)
    with pytest.raises(sogstream.OptionError, match="drop_invalid=True"):
        scene.simplify(100)
    assert len(scene.simplify(100, drop_invalid=True)) == 100
