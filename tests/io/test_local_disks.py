"""Stores on a local disk: power cuts, modes, mount points, signals and a full disk."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import pytest
import zarr

import sogstream
from tests.io.scenes import (
    FIELDS,
    FIRST,
    LARGE,
    SECOND,
    as_scene,
    errors_of,
    held_back,
    holds,
)
from tests.support import command
from tests.support.assets import ASSETS
from tests.support.synthetic import write_streamed

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, signals and rlimits")


@pytest.fixture
def store(tmp_path):
    as_scene(FIRST).to_zarr(tmp_path / "out/a.zarr")
    return tmp_path / "out/a.zarr"


@pytest.mark.parametrize("damage", [lambda size: b"", bytes], ids=["emptied", "zeroed"])
@pytest.mark.parametrize("pattern", ["*/c/**/*", "**/*"])
def test_a_resume_after_a_power_cut(pattern, damage, tmp_path):
    source, store = write_streamed(tmp_path / "source", [[FIRST, SECOND]]), tmp_path / "a.zarr"
    options = {"fields": FIELDS, "chunks": 30}

    def power_cut(fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with dask.config.set(scheduler="sync"), pytest.raises(KeyboardInterrupt):
        sogstream.convert(source, store, progress=power_cut, **options)
    lost = [path for path in store.glob(pattern) if path.is_file()]
    assert lost
    for path in lost:
        path.write_bytes(damage(path.stat().st_size))

    sogstream.convert(source, store, **options)
    assert holds(sogstream.open(store), FIRST, SECOND)
    assert holds(sogstream.open(store).crop((-2, -2, -2), (2, 2, 2)), FIRST)
    assert errors_of(store, deep=True) == []


@pytest.mark.parametrize("key", ["means/c/1/0", "block-bounds/boxes/c/0/0/0", "means/zarr.json"])
def test_a_batch_writes_a_finished_store_with_an_empty_file_again(key, tmp_path):
    source = FIRST.write_bundle(tmp_path / "a.sog")

    def batch():
        [outcome] = sogstream.convert_many([source], tmp_path / "out", fields=FIELDS, chunks=30)
        return outcome.status

    assert (batch(), batch()) == ("written", "skipped")
    (tmp_path / "out/a.zarr" / key).write_bytes(b"")
    assert batch() == "written"
    assert holds(sogstream.open(tmp_path / "out/a.zarr").crop((-2, -2, -2), (2, 2, 2)), FIRST)


@posix_only
def test_a_private_store_stays_private_while_it_is_replaced(store, tmp_path):
    def modes():
        folders = [path for path in store.parent.iterdir() if path.is_dir()]
        return {stat.S_IMODE(path.stat().st_mode) for path in folders}

    store.chmod(0o700)
    with ThreadPoolExecutor(1) as pool, held_back(tmp_path / "source", SECOND) as held:
        url, asked, released = held
        writing = pool.submit(sogstream.convert, url, store, overwrite=True)
        assert asked.wait(60)
        assert modes() == {0o700}
        released.set()
        writing.result()
    assert modes() == {0o700}
    assert holds(sogstream.open(store), SECOND)


@posix_only
def test_a_private_file_stays_private(tmp_path):
    as_scene(FIRST).to_ply(tmp_path / "a.ply")
    (tmp_path / "a.ply").chmod(0o600)
    as_scene(SECOND).to_ply(tmp_path / "a.ply", overwrite=True)
    assert stat.S_IMODE((tmp_path / "a.ply").stat().st_mode) == 0o600


@pytest.mark.parametrize("is_evident", [True, False], ids=["another device", "a bind mount"])
def test_a_store_at_a_mount_point_is_replaced(store, is_evident, monkeypatch):
    """Mounting takes privileges, so the calls that treat a mount point differently are mocked."""

    def across_devices(rename):
        def refusing(old, new, **options):
            if store in (Path(old), Path(new)):
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            if Path(old).is_relative_to(store) != Path(new).is_relative_to(store):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            rename(old, new, **options)

        return refusing

    monkeypatch.setattr(os, "rename", across_devices(os.rename))
    monkeypatch.setattr(os, "replace", across_devices(os.replace))
    monkeypatch.setattr(os.path, "ismount", lambda path: is_evident and Path(path) == store)
    inode = store.stat().st_ino
    as_scene(SECOND).to_zarr(store, overwrite=True)
    assert holds(sogstream.open(store), SECOND)
    assert (store.stat().st_ino, os.listdir(store.parent)) == (inode, ["a.zarr"])


def test_a_store_that_a_file_browser_has_visited_is_replaced(store):
    for folder in store, store / "means":
        (folder / ".DS_Store").write_bytes(b"icons")
    as_scene(SECOND).to_zarr(store, overwrite=True)
    assert holds(sogstream.open(store), SECOND) and (store / ".DS_Store").exists()


@posix_only
def test_sigterm_cleans_up_as_ctrl_c_does(tmp_path):
    as_scene(FIRST).to_ply(target := tmp_path / "out/a.ply")
    before = target.read_bytes()
    with held_back(tmp_path / "source", SECOND) as (url, asked, _):
        arguments = [*command.COMMAND, "convert", url, target, "--overwrite"]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, encoding="utf-8") as process:
            try:
                assert asked.wait(60)
                process.terminate()
                errors = process.communicate(timeout=30)[1]
            finally:
                process.kill()
    assert process.returncode in (130, 128 + signal.SIGTERM) and "Interrupted" in errors
    assert (os.listdir(target.parent), target.read_bytes()) == (["a.ply"], before)


@posix_only
def test_a_full_disk_leaves_no_hidden_folder_unmentioned(store, tmp_path):
    import resource

    before = set(store.parent.glob("*")) | set(store.glob("*"))
    result = command.run(
        *("convert", LARGE.write_bundle(tmp_path / "a.sog"), store, "--overwrite"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert result.returncode == 1 and "File too large" in result.stderr
    for left in {*store.parent.iterdir(), *store.iterdir()} - before:
        assert left.name in result.stderr
    assert holds(sogstream.open(store), FIRST)


def test_validate_finds_a_missing_chunk_without_deep(store):
    (store / "means/c/1/0").unlink()
    [message] = errors_of(store)
    assert "means/c/1/0" in message


@pytest.mark.parametrize("store_format", [1, 2])
def test_deep_validation_checks_the_boxes(store, store_format):
    if store_format == 1:
        shutil.rmtree(store)
        shutil.copytree(ASSETS / "stores/float.zarr", store)
    boxes = zarr.open_array(store / "block-bounds/boxes", mode="r+")
    boxes[1] = boxes[1] + 100
    assert any("box" in message for message in errors_of(store, deep=True))


@posix_only
def test_a_store_with_a_linked_array_is_valid(store, tmp_path):
    (store / "means").rename(tmp_path / "elsewhere")
    (store / "means").symlink_to(tmp_path / "elsewhere")
    assert errors_of(store, deep=True) == []


@posix_only
def test_a_batch_replaces_the_store_that_a_link_names(store, tmp_path):
    (tmp_path / "a.zarr").symlink_to(store)
    source = SECOND.write_bundle(tmp_path / "in/a.sog")
    sogstream.convert_many([source], tmp_path, overwrite=True)
    assert (tmp_path / "a.zarr").is_symlink() and holds(sogstream.open(store), SECOND)


def test_the_current_folder_is_replaced(store, monkeypatch):
    monkeypatch.chdir(store)
    as_scene(SECOND).to_zarr(".", overwrite=True)
    assert holds(sogstream.open("."), SECOND)


@pytest.mark.parametrize("name", ["a.ply", "a.zarr", "a/meta.json"])
def test_an_overwrite_on_a_share_that_refuses_modes_and_times(name, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    sogstream.convert(FIRST.bundle_bytes(), tmp_path / name)
    for call in "chmod", "utime":
        monkeypatch.setattr(os, call, refuse)
    sogstream.convert(SECOND.bundle_bytes(), tmp_path / name, overwrite=True)
    assert (sogstream.open(tmp_path / name).read()["sh0"] == colours_of(SECOND)).all()


def colours_of(synthetic):
    return sogstream.open(synthetic.bundle_bytes()).read()["sh0"]


@pytest.mark.parametrize("path", ["0_0/quats.webp", "1_0/meta.json"])
@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_bytes(b"")])
def test_a_batch_writes_a_streamed_result_that_lost_a_file_again(path, lose, tmp_path):
    source = FIRST.write_bundle(tmp_path / "a.sog")

    def batch():
        how = {"to": "streamed", "levels": 2, "overwrite": True}
        return sogstream.convert_many([source], tmp_path / "out", **how)[0].status

    assert (batch(), batch()) == ("written", "skipped")
    lose(tmp_path / "out/a" / path)
    assert batch() == "written"
    assert errors_of(tmp_path / "out/a", deep=True) == []
