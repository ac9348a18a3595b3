"""The command as a process: exit statuses, streams, imports and the terminal."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

import sogstream
from tests.support.assets import DEMO, FIXTURES, SINGLE, STREAMED
from tests.support.command import COMMAND, run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "missing.sog"], "missing.sog"),
        (["stats", FIXTURES / "v2-sh1/sh0.webp"], "an image"),
        (["preview", STREAMED, "out.png", "--lod", 7], "no level 7"),
        (["convert", DEMO, "out.ply", "--fields", "mean"], "did you mean 'means'"),
    ],
)
def test_a_failure_is_one_line_and_status_1(tmp_path, arguments, message):
    done = run(*arguments, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "") and message in line
    assert list(tmp_path.iterdir()) == []


def test_a_mistake_in_usage_has_status_2():
    done = run("convert", DEMO, "out.ply.gz")
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr


def test_the_version():
    done = run("--version")
    assert done.returncode == 0 and sogstream.__version__ in done.stdout


@pytest.mark.parametrize("kind", ["bundle", "streamed", "float store"])
@pytest.mark.parametrize("job", ["info", "convert"])
def test_a_command_imports_only_what_it_needs(cases, kind, job, tmp_path):
    paths = [cases[kind].source, *[tmp_path / "a.zarr"] * (job == "convert")]
    done = run(job, *paths, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"distributed", "xarray", "pandas", "pyarrow", "aiohttp"}
    assert job == "convert" or not imported & {"dask", "zarr"}


@pytest.mark.parametrize(("command", "text"), [("info", r"\xcele"), ("stats", "@")])
def test_output_to_a_stream_that_is_not_unicode(command, text):
    done = run(command, SINGLE["antialiased"], env=os.environ | {"PYTHONIOENCODING": "cp1251"})
    assert (done.returncode, done.stderr) == (0, "") and text in done.stdout


def test_a_closed_pipe_is_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "info", DEMO], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


STRAY_SIGNAL = """
import signal, threading, time
import imagecodecs
from sogstream.cli import run
from sogstream.io.background import check_cancelled

def stall(*_, once=threading.Lock(), **options):
    if once.acquire(blocking=False):
        time.sleep(0.2)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
    while True:
        check_cancelled()
        time.sleep(0.01)

imagecodecs.webp_decode = stall
run()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals to threads")
def test_a_signal_that_lands_on_another_thread_still_ends_the_command(tmp_path):
    arguments = [sys.executable, "-c", STRAY_SIGNAL, "convert", DEMO, "a.ply"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, timeout=20)
    assert done.returncode == 143 and list(tmp_path.iterdir()) == []


def on_a_terminal(*arguments, cwd):
    """Standard output, and what a terminal on standard error was sent."""
    import pty
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    environment = os.environ | {"TQDM_MININTERVAL": "0", "TQDM_MINITERS": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": terminal, "cwd": cwd, "env": environment}
    with subprocess.Popen([*COMMAND, *arguments], **options) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(screen, 4096):
                shown += data
        os.close(screen)
        return process.stdout.read().decode(), shown.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
class TestOnATerminal:
    @pytest.mark.parametrize(
        ("arguments", "result"),
        [(["convert", STREAMED, "out.zarr"], "Wrote"), (["stats", STREAMED], "4,124 splats")],
    )
    def test_a_bar_advances_and_is_then_cleared(self, tmp_path, arguments, result):
        data, shown = on_a_terminal(*arguments, cwd=tmp_path)
        percentages = [int(number) for number in re.findall(r"(\d+)%", shown)]
        assert percentages == sorted(percentages) and len(set(percentages)) > 2
        assert percentages[-1] == 100 and shown.endswith(" \r")
        assert data.startswith(result) and "%" not in data

    def test_the_bar_of_a_batch_counts_scenes(self, tmp_path):
        _, shown = on_a_terminal("convert", FIXTURES / "v2-*.sog", "out/", cwd=tmp_path)
        assert re.findall(r"(\d) of 3 scenes", shown) == ["0", "1", "2", "3"]

    def test_quiet_shows_nothing(self, tmp_path):
        assert on_a_terminal("convert", DEMO, "out.ply", "--quiet", cwd=tmp_path) == ("", "")
