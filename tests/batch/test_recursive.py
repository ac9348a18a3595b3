"""Batches of whole buckets, from Python and from the command line."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from plyfile import PlyData

import sogstream
from tests.support import command
from tests.support.bucket import COUNTS, SCENES, statuses
from tests.support.reference import assert_same
from tests.support.synthetic import make_scene, write_file

COUNT_OF = {
    "zarr": lambda path: len(sogstream.open(path)),
    "sog": lambda path: len(sogstream.open(path)),
    "ply": lambda path: PlyData.read(path)["vertex"].count,
    "parquet": lambda path: pq.read_metadata(path).num_rows,
}
ALL = len(SCENES)


@pytest.mark.parametrize("to", COUNT_OF)
def test_results_mirror_the_tree_and_a_rerun_does_what_is_left(root, tmp_path, to):
    def run():
        return sogstream.convert_many(root, tmp_path / "out", recursive=True, to=to)

    outcomes, paths = run(), [tmp_path / f"out/{name}.{to}" for _, name, _ in SCENES]
    assert statuses(outcomes) == ["written"] * ALL
    assert [outcome.destination for outcome in outcomes] == [*map(str, paths)]
    assert [*map(COUNT_OF[to], paths)] == COUNTS

    write_file(root / "zz/bad.sog", b"<html>")
    make_scene(9).write_bundle(root / "zz/new.sog")
    outcomes = run()
    assert statuses(outcomes) == ["skipped"] * ALL + ["failed", "written"]
    assert [outcome.count for outcome in outcomes[:ALL]] == COUNTS


def test_thumbnails(root, tmp_path):
    def run(**options):
        return statuses(sogstream.convert_many(root, tmp_path, recursive=True, to="png", **options))

    assert run() == ["written"] * ALL
    expected = sogstream.open(root / "acme/city").preview()
    np.testing.assert_array_equal(Image.open(tmp_path / "acme/city.png"), expected)
    make_scene(9).write_bundle(root / SCENES[0][0])
    assert run() == ["failed"] + ["skipped"] * (ALL - 1)
    assert run(overwrite=True) == ["written"] + ["skipped"] * (ALL - 1)


def test_a_thumbnail_never_replaces_a_picture_of_the_users(root):
    photo = root / "zenith/scene.png"
    Image.new("RGB", (3, 3)).save(photo)
    [outcome] = sogstream.convert_many(
        [root / "zenith/scene.sog"], photo.parent, to="png", overwrite=True
    )
    assert outcome.status == "failed" and Image.open(photo).size == (3, 3)


@pytest.mark.parametrize(("to", "folder"), [("zarr", "out"), ("sog", "out"), ("zarr", "")])
def test_results_inside_the_root_are_no_sources(root, to, folder):
    for status in ("written", "skipped"):
        outcomes = sogstream.convert_many(root, root / folder, recursive=True, to=to)
        assert statuses(outcomes) == [status] * ALL


def test_two_scenes_of_one_name(root, tmp_path):
    with pytest.raises(sogstream.OptionError, match=r"have one name.*recursive=True"):
        sogstream.convert_many(root / "**/scene.sog", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_bundle_beside_its_unzipped_folder_is_refused_before_any_work(root, tmp_path):
    make_scene(9).write_folder(root / "zenith/scene")
    with pytest.raises(sogstream.OptionError, match=r"have one name.*rename one"):
        sogstream.convert_many(root, tmp_path / "out", recursive=True)
    assert not (tmp_path / "out").exists()


def test_keys_with_empty_or_dotted_folders_stay_in_the_destination(s3, tmp_path):
    for key in ("/a/b.sog", "c//d.sog", "../e.sog"):
        s3.put(f"slashes/{key}", make_scene(5).bundle_bytes())
    outcomes = sogstream.convert_many(
        s3.url("slashes"), tmp_path / "out", recursive=True, storage_options=s3.storage_options
    )
    assert statuses(outcomes) == ["written"] * 2
    assert sorted(tmp_path.rglob("*.zarr")) == [
        tmp_path / "out/a/b.zarr",
        tmp_path / "out/c/d.zarr",
    ]


def test_a_folder_without_scenes_is_no_batch(tmp_path):
    with pytest.raises(sogstream.NotFoundError, match="no scene"):
        sogstream.convert_many(tmp_path, tmp_path / "out", recursive=True)


def test_a_root_that_is_a_scene(root, tmp_path):
    for path in ("acme/city", "zenith/scene.sog"):
        sogstream.convert_many(root / path, tmp_path / "out", recursive=True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["city.zarr", "scene.zarr"]


@pytest.mark.parametrize("to", ["zarr", "ply", "parquet", "png", "sog"])
def test_a_finished_bundle_on_s3_costs_five_requests(s3, to):
    def run():
        options = dict.fromkeys(["storage_options", "dest_storage_options"], s3.storage_options)
        source, folder = s3.url(f"cost/{to}/in"), s3.url(f"cost/{to}/out")
        return statuses(sogstream.convert_many(source, folder, recursive=True, to=to, **options))

    for index in range(3):
        s3.put(f"cost/{to}/in/{index}/scene.sog", make_scene(3000, seed=index).bundle_bytes())
    assert run() == ["written"] * 3
    s3.reset()
    assert run() == ["skipped"] * 3
    assert {request.method for request in s3.requests} <= {"GET", "HEAD"}
    assert len(s3.requests) <= 5 * 3


def test_where_keeps_the_rows_for_which_every_comparison_holds(root, tmp_path):
    source, where = root / "acme/city", ["opacity>0.2", "x <= 5e-1"]
    scene = sogstream.open(source)
    expected = scene[(scene.opacities > 0.2) & (scene.means[:, 0] <= 0.5)]
    assert 0 < len(expected) < len(scene)
    for to, count_of in COUNT_OF.items():
        sogstream.convert(source, tmp_path / f"a.{to}", where=where, fields=scene.fields)
        assert count_of(tmp_path / f"a.{to}") == len(expected)
    sogstream.convert(source, tmp_path / "colours.zarr", where=where, fields=["sh0"])
    assert_same(sogstream.open(tmp_path / "colours.zarr").read(), expected.read(["sh0"]))


def test_another_where_is_another_result(root, tmp_path):
    def run(where):
        return statuses(sogstream.convert_many([root / "acme/city"], tmp_path, where=[where]))

    assert run("opacity>0.2") + run("opacity>0.2") + run("opacity>0.3") == [
        "written",
        "skipped",
        "failed",
    ]


@pytest.mark.parametrize("text", ["opacity", "opacity=>1", "opacity>high", "x>y", "opasity>0.1"])
def test_a_where_that_is_no_comparison(root, tmp_path, text):
    with pytest.raises(sogstream.OptionError):
        sogstream.convert(root / "acme/city", tmp_path / "a.zarr", where=[text])
    assert not (tmp_path / "a.zarr").exists()


def test_the_commands(root, tmp_path):
    write_file(root / "zz.sog", b"<html>")
    where = "--where", "opacity>=0", "--where", "x<5"
    result = command.run("convert", root, f"{tmp_path}/out/", "-r", "--to", "ply", *where)
    assert result.returncode == 1 and "zz.sog" in result.stderr
    assert f"{ALL} written" in result.stdout
    assert "0 skipped" in result.stdout and "1 failed" in result.stdout
    assert COUNT_OF["ply"](tmp_path / "out/zenith/scene.ply") == 0  # its x is about 10

    result = command.run("info", "-r", "--json", root)
    *good, bad = json.loads(result.stdout)
    assert [record["count"] for record in good] == COUNTS
    assert result.returncode == 1 and "HTML" in bad["error"]

    result = command.run("validate", "-r", "--json", root)
    assert [len(record["findings"]) for record in json.loads(result.stdout)] == [0] * ALL + [1]
    assert result.returncode == 1


def test_a_folder_of_scenes_suggests_r(root, tmp_path):
    [outcome] = sogstream.convert_many(root, tmp_path / "out")
    assert "recursive=True" in str(outcome.error)
    assert "or -r" in command.run("convert", root, f"{tmp_path}/out/").stderr


def test_stores_and_thumbnails_go_beside_their_sources(tmp_path):
    make_scene(9).write_bundle(tmp_path / "a/scan.sog")
    for status in "written", "skipped":
        for to in "zarr", "png":
            outcomes = sogstream.convert_many(tmp_path, tmp_path, recursive=True, to=to)
            assert statuses(outcomes) == [status]


def test_bundles_go_beside_their_stores(tmp_path):
    sogstream.open(make_scene(9).bundle_bytes()).to_zarr(tmp_path / "scan.zarr")
    for status in "written", "skipped":
        outcomes = sogstream.convert_many(tmp_path, tmp_path, recursive=True, to="sog")
        assert statuses(outcomes) == [status]


@pytest.mark.parametrize("pattern", ["", "*.sog"])
def test_a_users_store_beside_a_source_is_never_replaced(pattern, tmp_path):
    def batch():
        options = {"recursive": not pattern, "overwrite": True}
        return sogstream.convert_many(tmp_path / pattern, tmp_path, **options)

    scene = sogstream.open(make_scene(9).write_bundle(tmp_path / "labelled.sog"))
    scene.assign(label=np.arange(9)).to_zarr(tmp_path / "labelled.zarr")
    for count in 5, 6:
        make_scene(count).write_bundle(tmp_path / "plain.sog")
        labelled, plain = batch()
        assert "no batch wrote it" in str(labelled.error) and plain.count == count
    assert "label" in sogstream.open(tmp_path / "labelled.zarr").fields


def test_a_file_that_cannot_be_read_is_never_replaced(tmp_path, monkeypatch):
    def refusing(path, mode="r", **options):
        if str(path).endswith("a.ply"):
            raise PermissionError
        return real(path, mode, **options)

    source, real = make_scene(9).write_bundle(tmp_path / "a.sog"), open
    mine = write_file(tmp_path / "a.ply", b"the trainer's")
    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", refusing)
        [outcome] = sogstream.convert_many([source], tmp_path, to="ply", overwrite=True)
    assert isinstance(outcome.error, sogstream.AccessError)
    assert mine.read_bytes() == b"the trainer's"


def test_stores_go_beside_their_sources_in_a_linked_folder(tmp_path):
    make_scene(9).write_bundle(tmp_path / "disk/scan.sog")
    (root := tmp_path / "root").mkdir()
    (root / "linked").symlink_to(tmp_path / "disk")
    for status in "written", "skipped":
        assert statuses(sogstream.convert_many(root, root, recursive=True)) == [status]
