"""A result's name must fit its format, and a result records little of its source's local path."""

import json

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sogstream
from sogstream.cli.commands import main
from tests.io.scenes import FIRST, SECOND, failing_scene
from tests.support.synthetic import make_scene


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("name", ["a.ply.gz", "a.splat.gz", "A.PLY.GZ", "a.html", "a.ssog"])
def test_no_writer_takes_the_name_of_another_format(name, tmp_path):
    source, target = FIRST.write_bundle(tmp_path / "scan.sog"), tmp_path / "out" / name
    scene = sogstream.open(source)
    for write in scene.to_sog, scene.to_zarr, scene.to_ply, scene.to_parquet:
        with pytest.raises(sogstream.OptionError, match="expected a name"):
            write(target)
    for to in None, "sog", "streamed", "zarr", "ply", "parquet", "png":
        with pytest.raises(sogstream.OptionError, match="expected a name"):
            sogstream.convert(source, target, to=to)
    result = command("convert", source, target)
    assert result.exit_code == 2 and ".sog, " in result.output
    assert not target.parent.exists()


@pytest.mark.parametrize(
    ("source", "flags", "written"), [(2, [], 2), (3, [], 3), (3, ["--sog-version", 2], 2)]
)
def test_the_command_names_the_version(source, flags, written, tmp_path):
    bundle = make_scene(20, version=source).write_bundle(tmp_path / "scan.sog")
    result = command("convert", bundle, tmp_path / "out.sog", *flags)
    assert f"SOG version {written}" in result.output
    assert sogstream.open(tmp_path / "out.sog").info.version == written


def test_results_keep_only_as_much_of_a_path_as_tells_the_sources_apart(tmp_path):
    home = tmp_path / "secret-client"
    FIRST.write_bundle(home / "june/scan.sog")
    SECOND.write_bundle(home / "july/scan.sog")
    FIRST.write_bundle(home / "other.sog")
    scene = sogstream.open_many(
        [home / "june/scan.sog", home / "july/scan.sog", home / "other.sog"]
    )
    expected = ["june/scan.sog", "july/scan.sog", "other.sog"]
    scene.to_zarr(tmp_path / "a.zarr")
    scene.to_parquet(tmp_path / "a.parquet")
    recorded = pq.read_metadata(tmp_path / "a.parquet").metadata
    assert list(sogstream.open(tmp_path / "a.zarr").sources) == expected
    assert json.loads(recorded[b"sogstream_sources"]) == expected
    assert scene.to_xarray().attrs["sogstream_sources"] == expected
    everything = (tmp_path / "a.zarr/zarr.json").read_text(), recorded, scene.to_xarray().attrs
    assert home.name not in str(everything)


def test_an_unfinished_store_keeps_no_more(tmp_path):
    with pytest.raises(sogstream.SogError):
        failing_scene(tmp_path / "secret-client/scan").to_zarr(tmp_path / "a.zarr")
    marker = (tmp_path / "a.zarr/sogstream-unfinished/job.json").read_text()
    assert "scan/lod-meta.json" in marker and "secret-client" not in marker
