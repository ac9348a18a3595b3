"""What each flag does. These run in this process, which is quicker than starting one."""

import dataclasses
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from click.testing import CliRunner
from PIL import Image

import sogstream
from sogstream.cli.commands import main
from tests.support.assets import SINGLE, STREAMED
from tests.support.reference import assert_same, read_ply_fields
from tests.support.synthetic import make_scene

BUNDLE = SINGLE["antialiased"]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def output(*arguments):
    result = invoke(*arguments)
    assert (result.exit_code, result.stderr) == (0, ""), result.exception
    return result.stdout


def lines(*arguments):
    return [" ".join(line.split()) for line in output(*arguments).splitlines()]


@pytest.fixture(params=["bundle", "streamed", "float store", "packed store"])
def source(request, cases):
    return cases[request.param].source


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_info_as_json_has_the_keys_of_the_record_and_the_fields(source):
    scene = sogstream.open(source)
    expected = dataclasses.asdict(scene.info) | {"fields": scene.fields}
    assert json.loads(output("info", source, "--json")) == json.loads(json.dumps(expected))
    assert f"count {len(scene)}" in lines("info", source)


def test_info_shows_each_images_size_and_bytes_per_splat():
    folder = SINGLE["v2-sh1"]
    shown = {line.split()[0]: line for line in lines("info", folder) if line}
    for path in folder.glob("*.webp"):
        with Image.open(path) as image:
            assert f"{image.width} x {image.height}" in shown[path.name]
        assert shown[path.name].endswith(f" {path.stat().st_size / 811:.2f}")


def test_info_lists_the_images_of_every_part_when_asked():
    images = json.loads(output("info", STREAMED, "--lod", 1, "--images", "--json"))["images"]
    assert sum(image["bytes"] for image in images) == sum(
        path.stat().st_size for path in STREAMED.glob("1_*/*.webp")
    )
    assert "1_1/sh0.webp" in output("info", STREAMED, "--lod", 1, "--images")


@pytest.mark.parametrize(
    ("lod", "line"),
    [(1, "level 1 1,436"), (-1, "level 2 404"), ("environment", "environment 311")],
)
def test_info_lists_the_levels_and_marks_its_own(lod, line):
    shown = lines("info", STREAMED, "--lod", lod)
    assert {"level 0 4,124 splats", f"{line} splats (this one)"} <= set(shown)


def test_a_scenes_text_cannot_control_the_terminal():
    text = "\x1b[2J\x9b\nsecond"
    synthetic = make_scene(3, version=3, comments=[text], extras=[text], asset={"generator": text})
    shown = CliRunner().invoke(main, ["info", str(synthetic.write_bundle("a.sog"))], color=True)
    assert shown.stdout.count("second") == 3
    assert all(line.isprintable() and line[:6] != "second" for line in shown.stdout.split("\n"))


def test_stats_as_json_and_as_a_table(source):
    expected = sogstream.open(source).stats()
    assert json.loads(output("stats", source, "--json")) == expected
    count, header, *rows = output("stats", source).splitlines()
    assert count == f"{expected['count']} splats"
    for row, (name, column) in zip(rows, expected["columns"].items(), strict=True):
        label, *numbers, bars = row.split(maxsplit=6)
        assert label == name and "█" in bars
        wanted = [column[key] for key in header.split()[1:6]]
        assert list(map(float, numbers)) == pytest.approx(wanted, rel=1e-4)


def test_every_report_takes_an_empty_store(cases):
    cases["bundle"].scene[:0].to_zarr("empty.zarr")
    assert "count 0" in lines("info", "empty.zarr")
    assert "x - - - - -" in lines("stats", "empty.zarr")
    assert output("preview", "empty.zarr", "out.png", "--size", 8) == ""


def test_preview_writes_the_picture_that_python_draws(source):
    output("preview", source, "out.png", "--view", "top", "--size", 40)
    with Image.open("out.png") as picture:
        assert np.array_equal(picture, sogstream.open(source).preview("top", 40))


def test_preview_replaces_a_picture_only_when_asked():
    arguments = "preview", BUNDLE, "out.png", "--size", 8
    output(*arguments)
    assert isinstance(invoke(*arguments).exception, FileExistsError)
    output(*arguments, "--overwrite")


def test_convert_goes_by_the_suffix(source):
    expected = sogstream.open(source).read()
    for name in ("out.zarr", "out.ply", "out.PARQUET"):
        (summary,) = lines("convert", source, name)
        assert f"{len(expected['means'])} splats" in summary and name in summary
    assert_same(sogstream.open("out.zarr").read(), expected)
    assert_same(read_ply_fields("out.ply"), expected)
    assert np.array_equal(pq.read_table("out.PARQUET")["opacity"], expected["opacities"])


@pytest.mark.parametrize(
    ("flags", "choose"),
    [
        ("--crop -1,-1,-1,1,1,1", lambda scene: scene.crop((-1, -1, -1), (1, 1, 1))),
        ("--crop=-inf,0,-inf,inf,inf,inf", lambda scene: scene[scene.means[:, 1] >= 0]),
        ("--fields colors,means", lambda scene: scene.select(["colors", "means"])),
        ("--sh-bands 0", lambda scene: scene.select(sh_bands=0)),
        ("--sh-bands 3 --fields shN", lambda scene: scene.select("shN", 3)),
    ],
)
def test_convert_selects(source, flags, choose):
    output("convert", source, "out.zarr", *flags.split())
    assert_same(sogstream.open("out.zarr").read(), choose(sogstream.open(source)).read())


def test_convert_chooses_the_layout():
    for flag in ("--packed", "--compress", "--chunks=100"):
        assert output("convert", BUNDLE, f"{flag[2:]}.zarr", flag, "--quiet") == ""
        assert_same(sogstream.open(f"{flag[2:]}.zarr").read(), sogstream.open(BUNDLE).read())
    assert "means" not in zarr.open_group("packed.zarr", mode="r")
    assert "Zstd" in str(zarr.open_group("compress.zarr", mode="r")["means"].compressors)
    assert zarr.open_group("chunks=100.zarr", mode="r")["means"].nchunks == 4


def test_convert_says_which_level_it_wrote():
    assert "404 splats of level 2" in output("convert", STREAMED, "out.ply", "--lod", -1)
    summary = output("convert", STREAMED, "out.ply", "--lod", "environment", "--overwrite")
    assert "311 splats of level environment" in summary


def test_a_crop_that_keeps_nothing_tells_of_the_viewers_frame():
    assert "negate x and y" in output("convert", BUNDLE, "out.ply", "--crop", "90,90,90,99,99,99")


@pytest.mark.parametrize("kind", ["zarr", "ply", "parquet"])
def test_a_batch_takes_its_format_from_to(tmp_path, kind):
    assert "2 written" in output("convert", BUNDLE, STREAMED, "out/", "--to", kind)
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {f"antialiased.{kind}", f"streamed.{kind}"}


@pytest.mark.parametrize("command", ["info", "stats", "preview out.png", "convert out.ply"])
def test_every_command_takes_storage_options(site, command):
    site.switches.headers = {"X-Key": "swordfish"}
    name, *destination = command.split()
    options = json.dumps({"headers": site.switches.headers})
    output(name, site.url("0_1/meta.json"), *destination, "--storage-options", options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert a.sog", "Missing argument"),
        ("convert a.sog out.ply.gz", ".zarr, .ply, .compressed.ply, .spz, .splat"),
        ("convert a.sog b.sog out.ply", "FOLDER/"),
        ("convert a.sog b.sog last.sog", "DEST is missing"),
        ("convert a.sog out.ply --to zarr", "disagrees"),
        ("convert a.sog out.ply --packed", "for zarr"),
        ("convert a.sog out.zarr --crop 1,2,3", "six numbers"),
        ("convert a.sog out.zarr --sh-bands 5", "range"),
        ("convert a.sog out.zarr --chunks 0", "range"),
        ("info a.sog --lod sky", "environment"),
        ("info a.sog --storage-options {hunter2", "JSON object"),
        ("info a.sog --storage-options [1]", "JSON object"),
        ("preview a.sog out.gif", ".png"),
    ],
)
def test_mistakes_in_usage_are_named(tmp_path, arguments, message):
    (tmp_path / "last.sog").touch()
    result = invoke(*arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr and "hunter2" not in result.stderr


def test_info_shows_the_sky():
    sky = len(sogstream.open(STREAMED, lod="environment"))
    assert f"environment {sky:,} splats (the sky)" in lines("info", STREAMED)


def test_an_inverted_box_is_a_usage_error(tmp_path):
    result = invoke("convert", BUNDLE, tmp_path / "a.ply", "--crop", "1,0,0,-1,1,1")
    assert result.exit_code == 2 and "inverted" in result.stderr


def test_preview_takes_a_camera(tmp_path):
    flags = "--eye 0,-9,1 --target 0,0,0 --up z --fov 40 --size 64"
    output("preview", BUNDLE, tmp_path / "a.png", *flags.split())
    expected = sogstream.open(BUNDLE).render(
        (0, -9, 1), (0, 0, 0), up=(0, 0, 1), fov=40, size=(64, 36)
    )
    found, covered = np.asarray(Image.open(tmp_path / "a.png")), np.asarray(expected)[..., 3] == 255
    assert found.shape == (36, 64, 3) and found.std() > 1
    assert abs(found[covered] - np.asarray(expected, int)[covered, :3]).max(initial=0) <= 1


def test_a_batch_of_pictures_takes_a_view_and_an_axis(tmp_path):
    output("convert", BUNDLE, f"{tmp_path}/", "--to", "png", "--view", "top", "--up", "z")
    expected = sogstream.open(BUNDLE).preview("top", up="z")
    assert np.array_equal(Image.open(tmp_path / "antialiased.png"), expected)


def test_the_help_cuts_off_no_summary():
    assert "..." not in output("--help").partition("Commands:")[2]
