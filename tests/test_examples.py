import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import sogstream
from tests.support.assets import ASSETS, DEMO, FIXTURES, ROOT, SINGLE, STREAMED
from tests.support.bucket import upload
from tests.support.reference import read_ply_fields
from tests.support.server import Server

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_every_example_has_a_test():
    assert [
        path.stem for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []


def test_field_from_url(run):
    done = run("field_from_url")
    mean = read_ply_fields(FIXTURES / "v3-sh2.ply")["opacities"].mean()
    assert done.stdout == f"619 splats, mean opacity {mean:.3f}\n"
    assert re.findall(r"GET \S+/(\w+\.webp)", done.stderr) == ["sh0.webp"]


def test_an_example_takes_a_url(run):
    with Server(FIXTURES) as server:
        shown = run("training_loop", server.url(SINGLE["blind"].name)).stdout
    assert "float32 (523, 4)" in shown


def test_store_analytics(run):
    fields = sogstream.open(DEMO).read()
    first, _, *bins = run("store_analytics").stdout.splitlines()
    count, faint = len(fields["means"]), (fields["opacities"] < 0.1).mean()
    assert first == f"{count:,} splats, {faint:.1%} of them faint"
    assert sum(int(line.split()[-1].replace(",", "")) for line in bins) == count


def test_batch_on_cluster(run, s3, tmp_path):
    archive = shutil.copytree(ASSETS / "archive", tmp_path / "in")
    names = sogstream.find(archive, formats=["sog", "ply", "spz", "splat"])
    root, out = upload(s3, archive, "nightly/in"), s3.url("nightly/out")
    assert run("batch_on_cluster", root, out).stdout.count("written") == 2 * len(names) >= 8
    with s3.fs.open(f"{out}/quality.csv") as file:
        table = pd.read_csv(file)
    assert table["solid"].between(0, 1).all()
    for name, result, count in zip(names, table["source"], table["count"], strict=True):
        assert 0.9 < count / len(sogstream.open(name)) < 1
        assert s3.fs.cat_file(result.replace(".sog", ".png")).startswith(b"\x89PNG")


def test_crop_to_ply(run, tmp_path):
    shown = run("crop_to_ply").stdout
    fields = read_ply_fields(tmp_path / "room.ply")
    count = len(fields["means"])
    assert 0 < count < len(sogstream.open(STREAMED)) and fields["shN"].shape == (count, 15, 3)
    assert shown.startswith(f"{count:,} of 4,124 splats")


def test_training_loop(run):
    first, *_, last = map(float, re.findall(r"loss (\S+)", run("training_loop").stdout))
    assert last < first
