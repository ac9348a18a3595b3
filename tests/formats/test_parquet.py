import json

import duckdb
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import sogstream
from tests.support.assets import SINGLE
from tests.support.kinds import columns_of
from tests.support.reference import assert_same


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.parquet"


def read_columns(path):
    table = pq.read_table(path, page_checksum_verification=True)
    return {name: table[name].to_numpy() for name in table.column_names}


def test_pyarrow_and_duckdb_read_back_every_kind_of_scene(case, path):
    case.scene.to_parquet(path)
    expected = columns_of(case.scene.read())
    assert_same(read_columns(path), expected)
    assert_same(duckdb.read_parquet(str(path)).fetchnumpy(), expected)


def test_derived_fields_and_padded_bands(case, path):
    scene = case.scene.select(["covariances", "shN", "colors", "opacity_logits"], sh_bands=3)
    scene.to_parquet(path)
    assert_same(read_columns(path), columns_of(scene.read()))


def test_row_groups_can_be_skipped_by_position(cases, path):
    scene = cases["streamed"].scene
    scene.to_parquet(path)
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    for group, block in zip(groups, scene.iter_chunks("means"), strict=True):
        for axis, values in enumerate(block["means"].T):
            statistics = group.column(axis).statistics
            assert (statistics.min, statistics.max) == (values.min(), values.max())
    (fragment,) = ds.dataset(path).get_fragments()
    assert len(fragment.split_by_row_group(ds.field("x") > 7.5)) == 2
    assert len(duckdb.read_parquet(str(path)).filter("x > 7.5")) == 170


def test_the_scenes_info_is_in_the_metadata(path):
    scene = sogstream.open(SINGLE["antialiased"])
    scene.to_parquet(path)
    info = json.loads(pq.read_schema(path).metadata[b"sogstream"])
    assert (info["model"], info["extras"]) == ("antialiased", scene.info.extras)
