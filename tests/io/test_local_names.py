"""The names that a local scene goes by."""

import os
from pathlib import Path

import pytest

import sogstream
from tests.support.reference import assert_same

ODD = "my [scans] 100%25 #1 é*?a=b::c"


@pytest.mark.parametrize("name", ["scan.sog", "scan", "scan/", "scan/meta.json"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda folder, name: f"{folder}/{name}",
        lambda folder, name: f"~/{ODD}/{name}",
        lambda folder, name: Path("~", ODD, name),
        lambda folder, name: f"./{ODD}/{name}",
        lambda folder, name: f"file://{folder}/{name}",
        lambda folder, name: (folder / name).as_uri(),
    ],
    ids=["absolute", "home", "Path", "relative", "file://", "quoted file://"],
)
def test_spellings(site, expected, monkeypatch, spell, name):
    folder = site.rename(site.with_name(ODD))
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.chdir(folder.parent)
    scene = sogstream.open(spell(folder, name))
    monkeypatch.chdir(folder)
    assert_same(scene.read(), expected)


@pytest.mark.parametrize("name", ["SCAN.SOG", "scan.zip", "download", "scan.sog.part"])
def test_a_bundle_of_any_name(site, expected, name):
    assert_same(sogstream.open((site / "scan.sog").rename(site / name)).read(), expected)


@pytest.mark.parametrize("name", ["room.json", "ROOM.JSON", "room.txt"])
def test_json_of_any_name(site, expected, name):
    path = (site / "scan/meta.json").rename(site / "scan" / name)
    assert_same(sogstream.open(path).read(), expected)


def test_a_folder_with_one_json_of_another_name(site, expected):
    (site / "scan/meta.json").rename(site / "scan/room.json")
    assert_same(sogstream.open(site / "scan").read(), expected)


def test_a_folder_without_a_scene(tmp_path):
    with pytest.raises(sogstream.NotFoundError, match=r"holds no lod-meta\.json or meta\.json"):
        sogstream.open(tmp_path)


def test_json_bytes_have_no_images(files):
    with pytest.raises(sogstream.SourceError, match="pass its path or URL"):
        sogstream.open(files["meta.json"])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "scan.sog")
    with pytest.raises(sogstream.SourceError, match="not a regular file"):
        sogstream.open(tmp_path / "scan.sog")
