"""Requests that are rare or mistaken, and must do no harm."""

import filecmp
import json
import shutil

import dask
import pytest
from zarr.storage import FsspecStore

import sogstream
from tests.support import command
from tests.support.assets import ASSETS, FIXTURES, SINGLE
from tests.support.reference import assert_same
from tests.support.server import Server


def test_a_batchs_fields_may_be_a_generator(tmp_path):
    fields = (name for name in ["means", "opacities"])
    outcomes = sogstream.convert_many(FIXTURES / "v2-*.sog", tmp_path, fields=fields)
    written = [sogstream.open(outcome.destination).fields for outcome in outcomes]
    assert written == [("means", "opacities")] * 3


@pytest.mark.parametrize(
    ("name", "to", "said"), [("a.ply", "zarr", r"\.zarr"), ("a", "csv", "csv")]
)
def test_a_format_must_exist_and_agree_with_the_suffix(tmp_path, name, to, said):
    with pytest.raises(sogstream.OptionError, match=said):
        sogstream.convert(SINGLE["v2-sh0"], tmp_path / name, to=to)
    assert not list(tmp_path.iterdir())


def test_progress_under_the_synchronous_scheduler(tmp_path):
    seen = []
    with dask.config.set(scheduler="synchronous"):
        sogstream.open(SINGLE["v2-sh0"]).to_zarr(tmp_path / "a.zarr", progress=seen.append)
    assert 0 < seen[0] < seen[-1] == 1


def test_a_cached_filesystem_is_not_taken_for_the_disk(tmp_path):
    scene, url = sogstream.open(SINGLE["v2-sh0"]), f"memory://{tmp_path}/a.zarr"
    scene.to_zarr(FsspecStore.from_url(f"filecache::{url}"))
    assert not (tmp_path / "a.zarr").exists()
    assert_same(sogstream.open(url).read(), scene.read())


def test_limits_on_the_command_line():
    results = [
        command.run("info", SINGLE["v2-sh0"], "--limits", limits)
        for limits in ('{"splats": 2e3}', '{"splats": 1e3}', '{"spots": 1}')
    ]
    assert [result.returncode for result in results] == [0, 1, 2]
    assert "over the limit of 1,000" in results[1].stderr


def test_stores_with_no_field_in_common_are_not_joined(tmp_path):
    for name in ("means", "quats"):
        sogstream.convert(SINGLE["v2-sh0"], tmp_path / f"{name}.zarr", fields=name)
    with pytest.raises(sogstream.FormatError, match="no field in common"):
        sogstream.open_many(tmp_path / "*.zarr")


def test_a_batch_leaves_a_trainers_ply_alone(tmp_path):
    original = shutil.copy(FIXTURES / "v2-sh0.ply", tmp_path)
    [outcome] = sogstream.convert_many([SINGLE["v2-sh0"]], tmp_path, to="ply", overwrite=True)
    assert isinstance(outcome.error, FileExistsError)
    assert filecmp.cmp(original, FIXTURES / "v2-sh0.ply", shallow=False)


def test_a_batch_mends_a_ply_that_was_cut_short_and_keeps_its_mode(tmp_path):
    def statuses():
        outcomes = sogstream.convert_many([SINGLE["blind"]], tmp_path, to="ply", overwrite=True)
        return [outcome.status for outcome in outcomes]

    ply = tmp_path / "blind.ply"
    assert statuses() + statuses() == ["written", "skipped"]
    whole = ply.read_bytes()
    ply.write_bytes(whole[:-1])
    ply.chmod(0o600)
    assert statuses() == ["written"]
    assert (ply.read_bytes(), ply.stat().st_mode & 0o777) == (whole, 0o600)


@pytest.mark.parametrize("to", ["zarr", "ply"])
def test_a_batch_into_its_own_folder_can_be_run_again(tmp_path, to):
    shutil.copy(SINGLE["v2-sh0"], tmp_path)
    runs = [sogstream.convert_many(tmp_path / "*", tmp_path, to=to) for _ in range(2)]
    assert [[outcome.status for outcome in run] for run in runs] == [["written"], ["skipped"]]


def test_nothing_is_written_into_a_scene_or_the_source_store(tmp_path):
    scene = shutil.copytree(SINGLE["v1-sh0"], tmp_path / "scene")
    with pytest.raises(sogstream.OptionError, match="is a scene"):
        sogstream.convert_many([SINGLE["v2-sh0"]], scene)
    sogstream.convert(scene, tmp_path / "a.zarr")
    with pytest.raises(FileExistsError, match="inside the source"):
        sogstream.convert(tmp_path / "a.zarr", tmp_path / "a.zarr/means/b.zarr")


def test_a_local_store_read_over_http_is_not_replaced(tmp_path):
    sogstream.convert(SINGLE["v2-sh0"], tmp_path / "a.zarr")
    with Server(tmp_path) as server, pytest.raises(FileExistsError, match="is the source"):
        sogstream.open(server.url("a.zarr"))[:10].to_zarr(tmp_path / "a.zarr", overwrite=True)


def test_a_damaged_scene_leaves_no_store(tmp_path):
    scene = shutil.copytree(SINGLE["v1-sh0"], tmp_path / "scene")
    (scene / "quats.webp").write_bytes(b"<html>")
    [outcome] = sogstream.convert_many([scene], tmp_path / "out")
    assert isinstance(outcome.error, sogstream.FormatError)
    assert not list((tmp_path / "out").iterdir())


def test_info_of_many_scenes_goes_on_past_a_bad_one():
    sources = FIXTURES / "v2-*.sog", ASSETS / "README.md"
    result = command.run("info", *sources, "--json")
    *good, bad = json.loads(result.stdout)
    assert result.returncode == 1
    assert [record["sh_bands"] for record in good] == [0, 2, 3]
    assert "README.md" in bad["error"]
    assert len(command.run("info", *sources).stdout.splitlines()) == 5


@pytest.mark.parametrize("lod", [-1, -2, 1, "environment"])
def test_another_level_than_a_scenes_own_is_refused(lod, tmp_path):
    finest = sogstream.open(ASSETS / "fixtures/streamed")
    with pytest.raises(sogstream.OptionError, match="is one level"):
        sogstream.convert(finest, tmp_path / "a.ply", lod=lod)
    with pytest.raises(sogstream.OptionError, match="is one level"):
        sogstream.open_many([finest], lod=lod)
    own = sogstream.open(ASSETS / "fixtures/streamed", lod=lod)
    assert len(sogstream.open_many([own], lod=lod)) == len(own)


def test_a_coarse_scene_is_not_taken_for_level_0(tmp_path):
    coarse = sogstream.open(ASSETS / "fixtures/streamed", lod=-1)
    with pytest.raises(sogstream.OptionError, match="is one level"):
        sogstream.convert(coarse, tmp_path / "a.ply", lod=0)
    assert sogstream.convert(coarse, tmp_path / "a.ply").count == len(coarse)
