"""`find` names every scene under a folder or a prefix, once."""

import os
import shutil

import fsspec
import pytest
from click.testing import CliRunner

import sogstream
from sogstream.cli.commands import main
from tests.support.bucket import COUNTS, SCENES
from tests.support.lcc2 import write_lcc2
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, write_streamed


def assert_finds_the_bucket(root, **options):
    found = sogstream.find(root, **options)
    assert found == sorted(found)
    assert [len(sogstream.open(name, **options)) for name in found] == COUNTS
    for name, (path, *_) in zip(found, SCENES, strict=True):
        assert name.startswith(f"{str(root).rstrip('/')}/{path}")


def test_a_local_folder(root, monkeypatch):
    assert_finds_the_bucket(root)
    monkeypatch.chdir(root.parent)
    assert [len(sogstream.open(name)) for name in sogstream.find("in/")] == COUNTS


def test_a_prefix_takes_one_listing_and_its_indexes(s3, prefix):
    s3.put("nested-not/other.sog", b"")
    assert_finds_the_bucket(prefix + "/", storage_options=s3.storage_options)
    s3.reset()
    sogstream.find(prefix, storage_options=s3.storage_options)
    paths = [request.path.strip("/") for request in s3.requests]
    assert [path for path in paths if not path.endswith(("lod-meta.json", ".lcc2"))] == [s3.bucket]


def test_a_scene_that_arrives_is_found_by_the_next_call(s3):
    for count in (1, 2):
        s3.put(f"arriving/a/{count}.sog", b"")
        assert len(sogstream.find(s3.url("arriving"), storage_options=s3.storage_options)) == count


def test_another_filesystem(root):
    memory = fsspec.filesystem("memory")
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        memory.pipe_file(f"/found/{path.relative_to(root).as_posix()}", path.read_bytes())
    try:
        assert [len(sogstream.open(name)) for name in sogstream.find("memory://found")] == COUNTS
    finally:
        memory.rm("/found", recursive=True)


def test_a_broken_scene_is_found(tmp_path):
    write_file(tmp_path / "broken.sog", b"<html>")
    write_file(tmp_path / "folder/meta.json", b"{")
    assert len(sogstream.find(tmp_path)) == 2


def test_a_store_is_one_scene(tmp_path):
    scene = sogstream.open(make_scene(9, bands=1).bundle_bytes())
    scene.to_zarr(tmp_path / "a/float.zarr")
    scene.to_zarr(tmp_path / "packed.zarr", packed=True)
    assert [len(sogstream.open(name)) for name in sogstream.find(tmp_path)] == [9, 9]


def test_scenes_beside_and_below_a_scene_folder(tmp_path):
    make_scene(5).write_folder(tmp_path / "site")
    make_scene(6).write_bundle(tmp_path / "site/extra.sog")
    make_scene(7).write_folder(tmp_path / "site/annex")
    assert sorted(len(sogstream.open(name)) for name in sogstream.find(tmp_path)) == [5, 6, 7]


@pytest.mark.parametrize(("path", "count"), [(path, count) for path, _, count in SCENES])
def test_a_root_that_is_a_scene(root, path, count):
    assert [len(sogstream.open(name)) for name in sogstream.find(root / path)] == [count]


def test_an_index_hides_parts_but_no_other_index(root):
    (root / "zenith/tower").rename(root / "acme/city/tower")
    assert [len(sogstream.open(name)) for name in sogstream.find(root / "acme/city")] == [26, 17]


def test_an_index_hides_no_scene_beside_its_parts(tmp_path):
    write_streamed(tmp_path, [[make_scene(5)], [make_scene(3)]], environment=make_scene(2))
    make_scene(6).write_bundle(tmp_path / "kitchen.sog")
    make_scene(7).write_folder(tmp_path / "2026/site")
    assert [len(sogstream.open(name)) for name in sogstream.find(tmp_path)] == [5, 7, 6]


def test_a_folder_with_one_bundle_opens_beside_another_programs_meta_json(tmp_path):
    make_scene(6).write_bundle(tmp_path / "scene.sog")
    write_file(tmp_path / "meta.json", b'{"version": 2, "job": 7}')
    assert len(sogstream.open(tmp_path)) == 6


def test_the_meta_json_of_another_program(tmp_path):
    for name in ("job/meta.json", "job/scene.sog", "job/cover.webp", "job/logs/a.txt"):
        write_file(tmp_path / name, b"")
    assert sogstream.find(tmp_path) == [str(tmp_path / "job/scene.sog")]


def test_links_to_the_root_and_to_bundles(root, tmp_path):
    (tmp_path / "link").symlink_to(root)
    (root / "zz.sog").symlink_to(root / SCENES[0][0])
    (root / "loop").symlink_to(root)
    counts = [len(sogstream.open(name)) for name in sogstream.find(tmp_path / "link")]
    assert counts == [*COUNTS, COUNTS[0]]


def test_empty_missing_and_unlistable_roots(tmp_path):
    assert sogstream.find(tmp_path) == []
    with pytest.raises(sogstream.NotFoundError, match="lost"):
        sogstream.find(tmp_path / "lost")
    with Server(tmp_path) as server, pytest.raises(sogstream.SogError, match="list"):
        sogstream.find(server.url(""))


@pytest.mark.parametrize("write", [write_streamed, write_lcc2])
def test_an_index_hides_only_the_files_that_it_names(tmp_path, write):
    write(tmp_path, [[make_scene(5)], [make_scene(3)]])
    for count, name in enumerate(["0_7.sog", "2024_06.sog", "data/3dgs/9_9.sog", "sky.sog"], 6):
        make_scene(count).write_bundle(tmp_path / name)
    make_scene(10).write_folder(tmp_path / "zz/1_0")
    assert [len(sogstream.open(name)) for name in sogstream.find(tmp_path)] == [5, 6, 7, 8, 9, 10]


def test_a_broken_index_hides_nothing(tmp_path):
    write_file(tmp_path / "lod-meta.json", b"{")
    make_scene(6).write_bundle(tmp_path / "kitchen.sog")
    assert sogstream.find(tmp_path) == [str(tmp_path), str(tmp_path / "kitchen.sog")]


def test_linked_folders_are_searched_once(tmp_path):
    root, elsewhere = tmp_path / "root", tmp_path / "elsewhere"
    make_scene(5).write_bundle(root / "real/a.sog")
    make_scene(6).write_folder(elsewhere / "b")
    (root / "alias").symlink_to(root / "real")
    (root / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(root)
    assert sogstream.find(root) == [str(root / "linked/b"), str(root / "real/a.sog")]


@pytest.mark.parametrize("fault", ["unreadable", "broken link", "link to a parent"])
def test_a_folder_that_cannot_be_searched_is_reported(tmp_path, monkeypatch, fault):
    def scandir(path, real=os.scandir):  # permissions do not bind root, who may run the tests
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    root = make_scene(5).write_bundle(tmp_path / "in/a.sog").parent
    if fault == "unreadable":
        make_scene(6).write_bundle(root / "closed/b.sog")
        monkeypatch.setattr(os, "scandir", scandir)
    else:
        (root / "closed").symlink_to(tmp_path / "gone" if fault == "broken link" else tmp_path)
    with pytest.raises(sogstream.SourceError, match="closed"):
        sogstream.find(root)
    good, bad = sogstream.convert_many(root, tmp_path / "out", recursive=True)
    assert (good.status, bad.status, bad.source) == ("written", "failed", str(root / "closed"))
    errors = sogstream.catalog(root, recursive=True)["error"]
    assert list(errors.isna()) == [True, False] and "closed" in errors[1]
    for arguments in ["info", root], ["validate", root], ["convert", root, tmp_path / "out"]:
        result = CliRunner().invoke(main, [*map(str, arguments), "-r"])
        assert result.exit_code == 1 and "closed" in result.output


SECOND_SCENES = {
    "a scene folder": lambda folder: make_scene(6).write_folder(folder / "b"),
    "a nested bundle": lambda folder: make_scene(6).write_bundle(folder / "x/y/b.sog"),
    "a streamed scene": lambda folder: write_streamed(folder / "b", [[make_scene(6)]]),
}


@pytest.mark.parametrize("second", SECOND_SCENES)
def test_a_folder_of_two_scenes_is_not_taken_for_one(tmp_path, second):
    folder = make_scene(5).write_bundle(tmp_path / "in/a.sog").parent
    SECOND_SCENES[second](folder)
    with pytest.raises(sogstream.SogError, match=r"several scenes.*recursive=True"):
        sogstream.open(folder)
    [outcome] = sogstream.convert_many(folder, tmp_path / "out")
    assert outcome.status == "failed" and not (tmp_path / "out").exists()


def test_a_zip_of_a_bundle_and_a_scene_folder_is_not_taken_for_one(tmp_path):
    make_scene(5).write_bundle(tmp_path / "in/a.sog")
    make_scene(6).write_folder(tmp_path / "in/b")
    with pytest.raises(sogstream.SogError, match="2 scenes"):
        sogstream.open(shutil.make_archive(tmp_path / "both", "zip", tmp_path / "in"))
