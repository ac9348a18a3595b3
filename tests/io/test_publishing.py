"""Whenever an overwrite is stopped, and however, the old or the new result is still there."""

import itertools
import os
import re
import shutil
import signal
import sys
import threading
from contextlib import contextmanager, suppress

import dask
import dask.array as da
import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import sogstream
from tests.io.scenes import FIRST, SECOND, holds
from tests.support.stores import tree
from tests.support.synthetic import write_streamed

FOLDERS = ["a/meta.json", "a/lod-meta.json", "a.zarr"]


@pytest.fixture(autouse=True)
def on_the_main_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def signals():
    """Both raise KeyboardInterrupt, as in the command. A background job starts with one ignored."""
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield numbers
    for number, handler in zip(numbers, before, strict=True):
        assert signal.signal(number, handler) is signal.default_int_handler


@pytest.fixture
def write(tmp_path):
    """Writes FIRST or SECOND, from a source that suits every kind of result."""
    sources = {
        id(scene): write_streamed(tmp_path / f"source-{number}", [[scene]])
        for number, scene in enumerate([FIRST, SECOND])
    }

    def write(scene, target, overwrite=True):
        fields = "opacities" if str(target).endswith(".zarr") else None
        sogstream.convert(sources[id(scene)], target, fields=fields, overwrite=overwrite)

    return write


@contextmanager
def before_each(owner, names, action):
    """Call `action` with the name and the arguments of each call of these functions."""

    def watched(name, function):
        def call(*arguments, **options):
            action(name, *arguments)
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(owner, name, watched(name, getattr(owner, name)))
        yield


def is_either(target, **options):
    scene = sogstream.open(target, **options)
    return holds(scene, FIRST) or holds(scene, SECOND)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_one_signal_at_any_moment_leaves_a_scene(place, name, write, signals, tmp_path):
    target, calls = tmp_path / "out" / name, (os, ["rename", "replace", "rmdir"])
    if place == "bucket":
        target = f"memory://{tmp_path.name}/{name}"
        calls = MemoryFileSystem, ["cp_file", "rm_file"]

    def is_interrupted(moment):
        count = itertools.count()

        def interrupt(*_):
            if next(count) == moment:
                signal.raise_signal(signals[moment % 2])

        with before_each(*calls, interrupt), suppress(KeyboardInterrupt):
            write(SECOND, target)
            assert next(count) <= moment  # a signal that was held back is not lost
            return False
        return True

    write(FIRST, target)
    moment = 0
    while is_interrupted(moment):
        assert is_either(target)
        moment += 1
    assert moment > 4


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("is_mount_point", [False, True], ids=["swapped", "moved in"])
def test_after_a_kill_open_explains_and_a_rerun_finishes(
    is_mount_point, name, write, tmp_path, monkeypatch
):
    """A kill leaves the disk as it is just then, so copies of the disk stand for kills."""
    monkeypatch.setattr(
        os.path, "ismount", lambda path: is_mount_point and path.endswith(name.split("/")[0])
    )
    write(SECOND, tmp_path / "clean" / name)
    write(FIRST, tmp_path / "out" / name)
    killed, explained = [], 0

    def copy(*_):
        killed.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(killed)}"))

    with before_each(os, ["rename", "replace"], copy):
        write(SECOND, tmp_path / "out" / name)
    for folder in killed:
        try:
            assert is_either(folder / name)
        except sogstream.SogError as error:
            explained += 1
            if is_mount_point:
                assert "half replaced" in str(error)
            else:
                assert holds(sogstream.open(re.search(r"whole in (.*);", str(error))[1]), FIRST)
        write(SECOND, folder / name)
        assert tree(folder) == tree(tmp_path / "clean")
    assert explained


@pytest.mark.parametrize("name", [*FOLDERS, "a.sog", "a.ply"])
def test_only_an_overwrite_syncs_and_before_the_old_result_goes(name, write, tmp_path):
    out, synced, synced_in_time = tmp_path / "out", set(), []
    result = str(out / name.split("/")[0])

    def note(call, *arguments):
        if call == "fsync":
            synced.add(os.fstat(arguments[0]).st_ino)
        elif result in arguments and not synced_in_time:
            synced_in_time.append(set(synced))

    with before_each(os, ["fsync"], note):
        write(FIRST, out / name)
    assert not synced
    with before_each(os, ["fsync", "rename", "replace"], note):
        write(SECOND, out / name)
    new = {path.stat().st_ino for path in out.rglob("*") if path.is_file()}
    assert new and new <= synced_in_time[0]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_bucket_that_cannot_copy_keeps_the_old_result(name, write, tmp_path):
    def refuse(*_):
        raise NotImplementedError("this bucket cannot copy")

    def files():
        return fsspec.filesystem("memory").cat(f"/{tmp_path.name}", recursive=True, on_error="omit")

    write(FIRST, target := f"memory://{tmp_path.name}/{name}")
    before = files()
    with (
        before_each(MemoryFileSystem, ["cp_file"], refuse),
        pytest.raises(sogstream.DestinationError, match="cannot copy"),
    ):
        write(SECOND, target)
    assert before and files() == before


@pytest.mark.parametrize("name", FOLDERS)
def test_a_bucket_that_fails_half_way_is_finished_by_an_overwrite(name, write, tmp_path):
    def refuse(_, __, ___, path):
        if path.endswith(name if name.endswith(".json") else f"{name}/zarr.json"):
            raise OSError("the bucket is full")

    write(FIRST, target := f"memory://{tmp_path.name}/{name}")
    with (
        before_each(MemoryFileSystem, ["cp_file"], refuse),
        pytest.raises(sogstream.DestinationError, match="with overwrite=True writes it again"),
    ):
        write(SECOND, target)
    with pytest.raises(sogstream.FormatError, match="half replaced"):
        sogstream.open(target)
    with pytest.raises(sogstream.ExistsError, match="cut short"):
        write(SECOND, target, overwrite=False)
    write(SECOND, target)
    assert holds(sogstream.open(target), SECOND)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_batch_finishes_moving_its_stores_in(s3, signals, tmp_path, monkeypatch):
    """A batch writes on other threads, which hear of Ctrl-C as a cancellation."""
    folder, sent = s3.url(tmp_path.name), []

    def convert(scene):
        sources = [scene.write_bundle(tmp_path / name) for name in ("a.sog", "b.sog")]
        options = {"fields": "opacities", "dest_storage_options": s3.storage_options}
        sogstream.convert_many(sources, folder, overwrite=True, **options)

    def interrupt(request):
        if request.method == "DELETE" and request.path.endswith(".zarr/zarr.json") and not sent:
            sent.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))

    convert(FIRST)
    monkeypatch.setattr(s3, "before", interrupt)
    with dask.config.set(scheduler=None), pytest.raises(KeyboardInterrupt):
        convert(SECOND)
    for name in "a.zarr", "b.zarr":
        assert is_either(f"{folder}/{name}", storage_options=s3.storage_options)


@pytest.mark.parametrize("name", ["a.sog", "a/meta.json", "a.ply", "a.parquet"])
def test_a_refusal_removes_only_the_folders_that_it_made(name, tmp_path):
    logits = da.full(FIRST.count, -3.0)  # these are refused only as they are written
    scene = sogstream.open(FIRST.bundle_bytes()).assign(opacities=logits)
    (tmp_path / "mine").mkdir()
    with pytest.raises(sogstream.OptionError, match="logits"):
        sogstream.convert(scene, tmp_path / "mine/new/deeper" / name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]


def test_a_neighbour_may_remove_the_new_folder_before_the_lock_is_in_it(write, tmp_path):
    removed = []

    def remove_once(_, path, *__):
        if str(path).endswith("-lock") and not removed:
            removed.append(os.rmdir(tmp_path / "out"))

    with before_each(os, ["open"], remove_once):
        write(FIRST, tmp_path / "out/a.sog")
    assert removed and holds(sogstream.open(tmp_path / "out/a.sog"), FIRST)
