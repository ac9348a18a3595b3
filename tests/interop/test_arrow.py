"""DuckDB, Polars and pyarrow take a Scene, and Parquet compresses."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sogstream
from tests.support.assets import DEMO
from tests.support.centres import assert_equal_fields
from tests.support.kinds import columns_of
from tests.support.stores import write_even_parts


def test_pyarrow_gets_the_tables_columns(case):
    table, expected = pa.table(case.scene), columns_of(case.scene.read())
    assert table.column_names == list(expected)
    assert_equal_fields({name: table[name].to_numpy() for name in expected}, expected)


def test_duckdb_queries_a_scene_again_and_again(scene):
    values = scene.read()
    splats = scene.assign(solid=scene.opacities > 0.5)
    assert "solid" in splats
    for _ in range(2):
        found = duckdb.sql("select count(*), max(x) from splats where solid").fetchall()[0]
        solid = values["opacities"] > 0.5
        assert found == (solid.sum(), values["means"][solid, 0].max())


def test_polars_takes_a_scene(scene):
    table = pl.DataFrame(scene.select(["means", "splat_id"]))
    assert table.columns == ["x", "y", "z", "splat_id"]
    np.testing.assert_array_equal(table.select("x", "y", "z").to_numpy(), scene.means.compute())


def test_an_empty_scene_has_its_columns(scene):
    table = pa.table(scene[:0].select(["means"]))
    assert (table.num_rows, table.column_names) == (0, ["x", "y", "z"])


def test_a_requested_schema_is_honoured(scene):
    schema = pa.schema([("opacity", pa.float64())])
    assert pa.table(scene.select(["opacities"]), schema=schema).schema.types == [pa.float64()]


def test_the_stream_fetches_nothing_until_it_is_read(remote):
    scene, fetched = remote
    with pa.RecordBatchReader.from_stream(scene) as reader:
        assert not fetched()
        assert reader.read_next_batch().num_rows <= 100


def test_a_failure_ends_the_stream_with_its_message(tmp_path):
    scene = sogstream.open(write_even_parts(tmp_path, 2, 50))
    (tmp_path / "0_1" / "quats.webp").unlink()
    with pytest.raises(Exception, match=r"quats\.webp"):
        pa.table(scene)


def test_parquet_compresses_with_zstd(tmp_path):
    scene = sogstream.open(DEMO)[:20_000]
    plain, small = tmp_path / "plain.parquet", tmp_path / "small.parquet"
    scene.to_parquet(plain)
    scene.to_parquet(small, compress=True)
    assert pq.read_metadata(small).row_group(0).column(0).compression == "ZSTD"
    assert small.stat().st_size < plain.stat().st_size * 0.7
    assert pq.read_table(small).equals(pq.read_table(plain))


def test_convert_compresses_parquet(index, tmp_path):
    sogstream.convert(index, tmp_path / "a.parquet", compress=True)
    assert pq.read_metadata(tmp_path / "a.parquet").row_group(0).column(0).compression == "ZSTD"
