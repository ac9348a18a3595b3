"""Scratch files: where they go, and who clears them after a kill."""

import os
import subprocess
import sys

import dask
import pytest

import sogstream
from tests.io.scenes import FIRST

PAUSED = """
import sys, sogstream
def pause(fraction):
    if fraction > 0.2:
        print(flush=True)
        sys.stdin.read()
sogstream.open(sys.argv[1]).simplify(0.5, progress=pause)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
def test_the_next_run_clears_what_a_killed_one_left_and_no_more(tmp_path):
    source, scratch = FIRST.write_bundle(tmp_path / "a.sog"), tmp_path / "not/yet"
    with (
        dask.config.set({"temporary-directory": str(scratch)}),
        subprocess.Popen(
            [sys.executable, "-c", PAUSED, source],
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(scratch)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as other,
    ):
        other.stdout.readline()
        [folder], files = scratch.iterdir(), set(scratch.rglob("*"))
        assert folder.stat().st_mode & 0o777 == 0o700 and list(folder.glob("*/0"))
        sogstream.open(source).simplify(0.5)
        assert set(scratch.rglob("*")) == files
        other.kill()
        other.wait()
        sogstream.open(source).simplify(0.5)
    assert not list(scratch.iterdir())


def test_a_temporary_directory_that_cannot_be_made(tmp_path):
    source = FIRST.write_bundle(tmp_path / "a.sog")
    with (
        dask.config.set({"temporary-directory": str(source / "below")}),
        pytest.raises(sogstream.DestinationError, match="temporary-directory"),
    ):
        sogstream.open(source).simplify(0.5)
