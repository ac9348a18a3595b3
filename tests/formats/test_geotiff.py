"""A GeoTIFF holds what `to_map` gives, as GDAL reads it."""

import io

import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from rasterio.enums import ColorInterp

import sogstream
from sogstream.cli.commands import main
from tests.support.surfaces import hills, paved


@pytest.fixture(scope="module")
def scene():
    arrays = paved(hills, 12, 0.3)
    corner = (arrays["means"][:, :2] > 8).all(axis=1)
    return sogstream.from_arrays(arrays)[~corner].with_info(up="z")


@pytest.mark.parametrize("layer", ["color", "height"])
def test_a_layer_is_a_cog_in_its_place(scene, tmp_path, layer):
    scene = scene[:400].with_info(origin=(500_000.03, 5_400_000.07, 300), crs="EPSG:32633")
    scene.save(tmp_path / "map.tif", resolution=0.01, layer=layer)
    expected = scene.to_map(0.01)[layer]
    assert expected.data.npartitions > 1
    with rasterio.open(tmp_path / "map.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1) == [2, 4]
        assert file.crs == "EPSG:32633"
        assert file.xy(0, 0) == pytest.approx(
            (float(expected.x[0]), float(expected.y[0])), rel=0, abs=1e-6
        )
        np.testing.assert_array_equal(file.read().squeeze(), expected)
        assert np.isnan(file.nodata) if layer == "height" else file.nodata is None
        assert (file.colorinterp[-1] == ColorInterp.alpha) == (layer == "color")


def test_a_scene_without_a_place_keeps_its_coordinates(scene):
    scene.save(opened := io.BytesIO(), format="tif", resolution=0.5, layer="height")
    with rasterio.open(io.BytesIO(opened.getvalue())) as file:
        assert file.crs is None and file.bounds == (0, 0, 12, 12)
        heights = file.read(1, masked=True)
        assert heights[file.index(11, 11)] is np.ma.masked
        assert heights[file.index(3.25, 1.25)] == pytest.approx(hills(3.25, 1.25), abs=0.05)


def test_a_batch_writes_maps_and_skips_them_next_time(scene, tmp_path):
    scene.save(source := tmp_path / "hills.ply")
    for status in "written", "skipped":
        [outcome] = sogstream.convert_many([source], tmp_path / "maps", to="tif", resolution=1)
        assert outcome.status == status
    with rasterio.open(tmp_path / "maps/hills.tif") as file:
        assert (file.count, *file.shape) == (4, 12, 12)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "such as --resolution 0.1"),
        (["--resolution", "-1"], "a length above 0"),
        (["--resolution", "0.0001"], "makes 14,"),
    ],
)
def test_a_resolution_that_cannot_serve_is_refused(scene, tmp_path, flags, message):
    scene.save(source := tmp_path / "hills.ply")
    result = CliRunner().invoke(main, ["convert", str(source), str(tmp_path / "map.tif"), *flags])
    assert result.exit_code and message in result.output + str(result.exception)
    assert list(tmp_path.iterdir()) == [source]
