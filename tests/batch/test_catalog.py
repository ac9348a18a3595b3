"""`catalog`: a table with a row for each scene."""

import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import pandas as pd
import pytest

import sogstream
from tests.support.bucket import COUNTS
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file

PLACE = ["up", "origin", "crs"]
BOUNDS = [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]
COLUMNS = ["source", "count", "version", "model", "sh_bands", "levels", *BOUNDS, *PLACE, "error"]


def solid(scene):
    return {"solid": float((scene.opacities > 0.5).mean())}


def test_the_columns(root, tmp_path):
    write_file(root / "zz.sog", b"<html>")
    table = sogstream.catalog(root, solid, recursive=True)
    assert sorted(table.columns) == sorted([*COLUMNS, "solid"])
    assert list(table["source"]) == sogstream.find(root)
    good, bad = table[:-1], table.iloc[-1]
    assert list(good["count"]) == COUNTS and pd.api.types.is_integer_dtype(table["count"])
    assert list(good["version"]) == [2, 2, 1, 3, 2, 2, 2]
    assert list(good["levels"]) == [1, 2, 1, 1, 1, 2, 2]
    assert list(good.loc[3, ["model", "sh_bands"]]) == ["2dgs", 1]
    assert list(good.loc[4, BOUNDS]) == pytest.approx([9, 19, 29, 11, 21, 31])
    assert list(good["solid"]) == [solid(sogstream.open(name))["solid"] for name in good["source"]]
    assert good["error"].isna().all()
    assert "HTML" in bad["error"] and pd.isna(bad["count"]) and pd.isna(bad["solid"])
    table.to_parquet(tmp_path / "table.parquet")
    assert len(pd.read_parquet(tmp_path / "table.parquet")) == len(table)


def test_lists_globs_and_the_options_of_open(root):
    sources = [root / "acme/city", root / "lost.sog", root / "zenith/*.sog"]
    table = sogstream.catalog(sources, lod=-1, limits=sogstream.Limits(splats=15))
    assert list(table["error"].isna()) == [True, False, False]
    assert table["count"][0] == 5 and "limit" in table["error"][2]


def test_a_prefix(s3, prefix):
    table = sogstream.catalog(prefix, recursive=True, storage_options=s3.storage_options)
    assert list(table["count"]) == COUNTS


def test_without_a_measure_no_image_is_fetched_and_no_secret_kept(root):
    with Server(root) as server:
        table = sogstream.catalog([server.url("acme/city/lod-meta.json") + "?token=hunter2"])
    assert list(table["count"]) == [26] and "hunter2" not in table.to_csv()
    assert not [request for request in server.requests if request.path.endswith(".webp")]


def test_a_fault_in_measuring_keeps_the_metadata(root):
    (root / "acme/site.v2/sh0.webp").write_bytes(b"")
    [row] = sogstream.catalog([root / "acme/site.v2"], solid).to_dict("records")
    assert row["count"] == 14 and "sh0.webp" in row["error"]


def test_a_mistake_in_the_measure_is_raised(root):
    with pytest.raises(ZeroDivisionError):
        sogstream.catalog(root, lambda scene: {"ratio": 1 / 0}, recursive=True)
    with pytest.raises(sogstream.OptionError, match="count"):
        sogstream.catalog(root, lambda scene: {"count": 1}, recursive=True)


def test_an_empty_folder_gives_an_empty_table(tmp_path):
    table = sogstream.catalog(tmp_path, recursive=True)
    assert len(table) == 0 and sorted(table.columns) == sorted(COLUMNS)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not UTF-8")
def test_a_name_that_is_not_utf_8(tmp_path):
    make_scene(6).write_bundle(tmp_path / "caf\udce9.sog")
    write_file(tmp_path / "\udce9.sog", b"")
    table = sogstream.catalog(tmp_path, recursive=True)
    assert table["count"][0] == 6 and list(table["error"].notna()) == [False, True]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_measure_may_read_its_scene_from_another_thread(root, threads):
    def measure(scene):
        other = ThreadPoolExecutor(1)
        rows = other.submit(lambda: len(scene.read()["means"])).result(timeout=20)
        return {"rows": rows, "scheduler": dask.config.get("scheduler", "untouched")}

    with dask.config.set(num_workers=threads):
        table = sogstream.catalog(root, measure, recursive=True)
    assert list(table["rows"]) == COUNTS and set(table["scheduler"]) == {"untouched"}
