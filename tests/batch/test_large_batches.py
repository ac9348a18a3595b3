"""Batches with enough small scenes to be converted in worker processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from dask.system import CPU_COUNT as CORES

import sogstream
from sogstream.batch import converting
from sogstream.batch.processes import Processes
from tests.support import command
from tests.support.stores import assert_same_scene, tree
from tests.support.synthetic import make_scene, write_file

pytestmark = pytest.mark.skipif(CORES == 1 or sys.platform == "win32", reason="needs processes")

COUNT = 40 * CORES


@pytest.fixture
def scenes(tmp_path):
    data = [make_scene(20 + seed, seed=seed).bundle_bytes() for seed in range(3)]
    for index in range(COUNT):
        write_file(tmp_path / f"in/{index:05}.sog", data[index % 3])
    return tmp_path / "in"


def workers(pid):
    return [one for one in psutil.Process(pid).children() if "spawn_main" in str(one.cmdline())]


def test_processes_give_what_threads_give(scenes, tmp_path):
    write_file(scenes / "00007.sog", b"<html>")
    large = make_scene(converting.SMALL_SCENE + 1).write_bundle(scenes / "00003.sog")
    sources, seen, busy = [scenes / "*.sog", scenes / "lost.sog"], [], set()
    before = set(workers(os.getpid()))

    def watch(fraction):
        seen.append(fraction)
        busy.update(workers(os.getpid()) if len(seen) == 1 else ())

    found = sogstream.convert_many(sources, tmp_path / "a", processes=True, progress=watch)
    expected = sogstream.convert_many(sources, tmp_path / "b")
    assert len(busy - before) == CORES and set(workers(os.getpid())) <= before
    assert seen == sorted(seen) and seen[-1] == 1
    for one, other in zip(found, expected, strict=True):
        assert (one.source, one.status, one.count) == (other.source, other.status, other.count)
        assert (type(one.error), str(one.error)) == (type(other.error), str(other.error))
    assert [one.status for one in found].count("failed") == 2
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    assert_same_scene(sogstream.open(tmp_path / "a/00003.zarr"), sogstream.open(large))


def test_options_that_do_not_pickle_are_left_to_threads(scenes, tmp_path):
    options = {"fields": {"means": 1}.keys(), "storage_options": {"get_client": lambda: None}}
    outcomes = sogstream.convert_many(scenes / "*.sog", tmp_path, processes=True, **options)
    assert [one.status for one in outcomes] == ["written"] * COUNT


def test_workers_import_nothing_from_the_current_folder(scenes):
    (scenes / "signal.py").write_text("print('imported')")
    arguments = [Path(sys.executable).with_name("sogstream"), "convert", "-q", "*.sog", "out/"]
    result = subprocess.run(arguments, cwd=scenes, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


@pytest.mark.parametrize("fault", ["Ctrl-C", "killed", "killed worker"])
def test_a_fault_leaves_no_worker_and_loses_nothing(fault, scenes, tmp_path):
    arguments = ["convert", f"{scenes}/*.sog", f"{tmp_path}/out/"]
    with subprocess.Popen(
        [*command.COMMAND, *arguments],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "out/00009.zarr/zarr.json").exists():
            assert process.poll() is None
            time.sleep(0.005)
        started = workers(process.pid)
        if fault == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (process if fault == "killed" else started[0]).kill()
        errors = process.communicate(timeout=60)[1]  # it ends when no worker holds the pipe
    assert len(started) == CORES
    interrupted = "Interrupted. The same command finishes the work."
    assert errors.strip() == (interrupted if fault == "Ctrl-C" else "")
    if fault == "killed worker":
        assert process.returncode == 0
    else:
        assert command.run(*arguments).returncode == 0
    sogstream.convert_many(scenes / "*.sog", tmp_path / "calm")
    assert tree(tmp_path / "out") == tree(tmp_path / "calm")


CRASHES = """
import os, sys
import imagecodecs, sogstream

def decode(data, decode=imagecodecs.webp_decode, **options):
    if len(data) > 1000:
        os._exit(1)
    return decode(data, **options)

imagecodecs.webp_decode = decode
if __name__ == "__main__":
    for outcome in sogstream.convert_many(*sys.argv[1:], fields="sh0", processes=True):
        if outcome.error:
            print(outcome.source, outcome.error)
"""


def test_a_scene_that_kills_its_process_fails_alone(scenes, tmp_path):
    make_scene(1000).write_bundle(scenes / "00030.sog")
    script = write_file(tmp_path / "crashes.py", CRASHES.encode())
    arguments = [sys.executable, script, scenes / "*.sog", tmp_path / "out"]
    result = subprocess.run(arguments, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, "")
    [line] = result.stdout.splitlines()
    assert "00030.sog" in line and "kills its worker" in line
    assert len([*tmp_path.glob("out/*.zarr/zarr.json")]) == COUNT - 1


def test_a_rerun_removes_the_lock_of_a_writer_that_was_killed_as_it_finished(scenes, tmp_path):
    sogstream.convert_many([scenes / "00000.sog"], tmp_path / "out")
    (tmp_path / "out/.00000.zarr.sogstream-lock").touch()
    (outcome,) = sogstream.convert_many([scenes / "00000.sog"], tmp_path / "out")
    assert outcome.status == "skipped"
    assert os.listdir(tmp_path / "out") == ["00000.zarr"]


def test_windows_gets_no_more_processes_than_it_allows(monkeypatch):
    """A batch that earns so many processes would take minutes."""
    monkeypatch.setattr(sys, "platform", "win32")
    assert (Processes(8).count, Processes(128).count) == (8, 61)
