"""`convert` and `convert_many`, from Python and from the command line."""

import os
import pickle
import subprocess
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
from plyfile import PlyData

import sogstream
from tests.support import command
from tests.support.assets import STREAMED
from tests.support.server import Server
from tests.support.stores import assert_same_scene, tree
from tests.support.synthetic import make_scene, write_file

X_OF = {
    "zarr": lambda path: sogstream.open(path).read("means")["means"][:, 0],
    "ply": lambda path: PlyData.read(path)["vertex"]["x"],
    "parquet": lambda path: pq.read_table(path)["x"].to_numpy(),
}


@pytest.fixture
def scenes(tmp_path):
    """Two bundles, and between them one that is no scene."""
    make_scene(30, seed=1).write_bundle(tmp_path / "in/a.sog")
    write_file(tmp_path / "in/b.sog", b"<html>")
    make_scene(50, seed=3, bands=1).write_bundle(tmp_path / "in/c.sog")
    return tmp_path / "in"


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


@pytest.mark.parametrize("to", X_OF)
def test_convert_crops_selects_and_reports(to, tmp_path):
    box, path = np.array([(-0.5, -9, -9), (9, 9, 9)]), tmp_path / f"a.{to.upper()}"
    options = {"lod": -1, "crop": box, "fields": ["means", "shN"], "sh_bands": 1}
    outcome = sogstream.convert(STREAMED, path, **options)
    expected = sogstream.open(STREAMED, lod=2).crop(*box)
    assert (outcome.status, outcome.count, outcome.lod) == ("written", len(expected), 2)
    np.testing.assert_array_equal(X_OF[to](path), expected.means[:, 0])
    with pytest.raises(FileExistsError):
        sogstream.convert(STREAMED, path, **options)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("a.txt", {}, sogstream.OptionError),
        ("a.ply", {"packed": True}, sogstream.OptionError),
        ("a.zarr", {"fields": ["mean"]}, sogstream.FieldError),
        ("a.zarr", {"pack": True}, TypeError),
    ],
)
def test_a_bad_request_writes_nothing(name, options, error, tmp_path):
    with pytest.raises(error):
        sogstream.convert(STREAMED, tmp_path / name, **options)
    assert not tree(tmp_path)


@pytest.mark.parametrize("to", X_OF)
def test_a_file_is_never_written_over_its_source(to, tmp_path):
    source = make_scene(5).write_bundle(tmp_path / f"a.{to}")
    before = tree(tmp_path)
    with pytest.raises(sogstream.ExistsError, match="source"):
        sogstream.convert(source, source, overwrite=True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("to", X_OF)
def test_a_bad_scene_stops_nothing_and_a_rerun_does_what_is_left(scenes, to, tmp_path):
    out, seen = tmp_path / "out", []
    outcomes = sogstream.convert_many(scenes / "*.sog", out, to=to, progress=seen.append)
    assert statuses(outcomes) == ["written", "failed", "written"]
    assert "b.sog" in str(pickle.loads(pickle.dumps(outcomes))[1].error)
    assert seen == sorted(seen)
    assert seen[-1] == 1

    make_scene(40, seed=2).write_bundle(scenes / "b.sog")
    written = (out / f"a.{to}").stat().st_mtime_ns
    outcomes = sogstream.convert_many(scenes / "*.sog", out, to=to)
    assert statuses(outcomes) == ["skipped", "written", "skipped"]
    assert [outcome.count for outcome in outcomes] == [30, 40, 50]
    assert (out / f"a.{to}").stat().st_mtime_ns == written
    assert sorted(os.listdir(out)) == [f"{name}.{to}" for name in "abc"]
    for name in "abc":
        expected = sogstream.open(scenes / f"{name}.sog").means[:, 0]
        np.testing.assert_array_equal(X_OF[to](out / f"{name}.{to}"), expected)


@pytest.mark.parametrize("to", X_OF)
def test_only_the_same_source_and_options_are_skipped(scenes, to, tmp_path):
    def run(**options):
        return sogstream.convert_many(scenes / "[ac].sog", tmp_path / "out", to=to, **options)

    run()
    make_scene(30, seed=9).write_bundle(scenes / "a.sog")
    changed, same = run()
    assert isinstance(changed.error, sogstream.ExistsError)
    assert same.status == "skipped"
    assert statuses(run(overwrite=True)) == ["written", "skipped"]
    for options in {"sh_bands": 2}, {"fields": "means"}, {"crop": ((0, 0, 0), (1, 1, 1))}:
        assert statuses(run(**options)) == ["failed", "failed"]


def test_a_store_that_lost_a_chunk_is_not_skipped(scenes, tmp_path):
    sogstream.convert_many(scenes / "c.sog", tmp_path, packed=True)
    assert statuses(sogstream.convert_many(scenes / "c.sog", tmp_path, packed=True)) == ["skipped"]
    (tmp_path / "c.zarr/sog-codes/quats/c/0/0").unlink()
    sogstream.convert_many(scenes / "c.sog", tmp_path, packed=True, overwrite=True)
    assert_same_scene(sogstream.open(tmp_path / "c.zarr"), sogstream.open(scenes / "c.sog"))


@pytest.mark.parametrize("to", X_OF)
def test_from_s3_to_s3(scenes, to, s3):
    for path in scenes.iterdir():
        s3.put(f"batch/{to}/{path.name}", path.read_bytes())
    options = {"storage_options": s3.storage_options, "dest_storage_options": s3.storage_options}
    for status in "written", "skipped":
        outcomes = sogstream.convert_many(
            s3.url(f"batch/{to}/*.sog"), s3.url(f"batch/{to}/out/"), to=to, fields="sh0", **options
        )
        assert statuses(outcomes) == [status, "failed", status]
    assert outcomes[0].destination == s3.url(f"batch/{to}/out/a.{to}")


def test_names(tmp_path, monkeypatch):
    scene = make_scene(5)
    scene.write_bundle(tmp_path / "in/my scan.SOG")
    sources = [
        scene.write_bundle(tmp_path / "in/two.parts.sog"),
        scene.write_folder(tmp_path / "in/v1.2"),
        scene.write_folder(tmp_path / "in/room") / "meta.json",
        STREAMED / "lod-meta.json",
    ]
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    with Server(tmp_path) as server:
        sources.append(server.url("in/my scan.SOG") + "?token=secret")
        outcomes = sogstream.convert_many(sources, "", to="ply", lod=-1)
    names = ["two.parts.ply", "v1.2.ply", "room.ply", "streamed.ply", "my scan.ply"]
    assert [outcome.destination for outcome in outcomes] == names
    assert sorted(os.listdir()) == sorted(names)
    assert "secret" not in repr(outcomes)


def test_two_of_one_name_are_refused_before_any_work(scenes, tmp_path):
    twin = make_scene(5).write_folder(tmp_path / "A")
    with pytest.raises(sogstream.OptionError, match="have one name"):
        sogstream.convert_many([scenes / "c.sog", scenes / "a.sog", twin], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_is_not_there_fails_alone(scenes, tmp_path):
    sources = [tmp_path / "x/*.sog", tmp_path / "y/*.sog", tmp_path / "z.sog", scenes / "a.sog"]
    outcomes = sogstream.convert_many(sources, tmp_path / "out")
    assert statuses(outcomes) == ["failed", "failed", "failed", "written"]
    assert all(isinstance(outcome.error, FileNotFoundError) for outcome in outcomes[:3])


def test_scenes_run_side_by_side(tmp_path):
    both = threading.Barrier(2, timeout=60)

    def meet(request):
        if request.path.endswith("quats.webp"):
            both.wait()

    for name in "ab":
        make_scene(5).write_folder(tmp_path / name)
    with Server(tmp_path, before=meet) as server:
        urls = [server.url(f"{name}/meta.json") for name in "ab"]
        assert statuses(sogstream.convert_many(urls, tmp_path / "out")) == ["written"] * 2
    assert not both.broken


def test_the_command_names_each_failure_and_goes_on(scenes, tmp_path):
    arguments = "convert", scenes / "*.sog", f"{tmp_path}/out/", "--packed"
    first = command.run(*arguments)
    assert first.returncode == 1
    assert first.stdout.startswith("2 written (80 splats), 0 skipped as finished, 1 failed")
    [error] = first.stderr.splitlines()
    assert "b.sog" in error
    assert "b.sog" in first.stdout

    make_scene(40).write_bundle(scenes / "b.sog")
    second = command.run(*arguments)
    assert (second.returncode, second.stderr) == (0, "")
    assert second.stdout.startswith("1 written (40 splats), 2 skipped")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*command.COMMAND, "info", STREAMED], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "No space left" in line


@pytest.mark.parametrize("to", ["ply", "parquet", "png", "sog"])
def test_a_result_that_was_cut_short_is_not_skipped(to, tmp_path):
    source = make_scene(30).write_bundle(tmp_path / "a.sog")

    def batch():
        return sogstream.convert_many([source], tmp_path / "out", to=to, overwrite=True)[0].status

    assert (batch(), batch()) == ("written", "skipped")
    whole = (result := tmp_path / f"out/a.{to}").read_bytes()
    result.write_bytes(whole[:-5])
    assert (batch(), result.read_bytes()) == ("written", whole)


def test_a_skipped_result_is_logged_without_secrets(scenes, tmp_path, caplog):
    with Server(scenes) as server, caplog.at_level("INFO", "sogstream"):
        for _ in range(2):
            sogstream.convert_many([server.url("a.sog") + "?token=hunter2"], tmp_path / "out")
    [line] = [one.getMessage() for one in caplog.records if "skipped" in one.getMessage()]
    assert "a.sog" in line and "hunter2" not in line


@pytest.mark.parametrize("how", ["named", "named beside", "through a link", "found"])
def test_a_batch_never_replaces_one_of_its_sources(tmp_path, how):
    stores = tmp_path / "stores"
    sogstream.convert_many([make_scene(7).write_bundle(tmp_path / "scan.sog")], stores)
    folder = stores if how == "named beside" else tmp_path / "incoming"
    sources = [make_scene(9).write_bundle(folder / "scan.sog"), stores / "scan.zarr"]
    if how == "through a link":
        sources[1] = tmp_path / "other.zarr"
        sources[1].symlink_to(stores / "scan.zarr")
    sources = [folder, stores] if how == "found" else sources
    outcomes = sogstream.convert_many(sources, stores, recursive=how == "found", overwrite=True)
    assert isinstance(outcomes[0].error, sogstream.ExistsError)
    assert "source of this batch" in str(outcomes[0].error)
    assert len(sogstream.open(stores / "scan.zarr")) == 7
