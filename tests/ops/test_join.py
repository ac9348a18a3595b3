"""From an answer of SQL or pandas back to splats."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sogstream
from tests.support.assets import STREAMED

QUERY = "select splat_id, x * 2 as twice from splats where y > 0 order by z"
ANSWERS = {
    "duckdb": lambda answer: answer,
    "numpy": lambda answer: answer.fetchnumpy(),
    "pandas": lambda answer: answer.df(),
    "nullable pandas": lambda answer: answer.df().convert_dtypes(),
    "grouped pandas": lambda answer: answer.df().groupby("splat_id").twice.max(),
    "polars": lambda answer: answer.pl(),
    "arrow": lambda answer: pa.table(answer),
}


@pytest.fixture(scope="module", params=["filtered", "with stored ids"])
def filtered(request, tmp_path_factory):
    scene = sogstream.open(STREAMED).where("opacity>0.3")[::-2]
    if request.param == "filtered":
        return scene
    store = tmp_path_factory.mktemp("join") / "a.zarr"
    scene.select(["means", "splat_id"]).save(store, spatial=True, chunks=100)
    return sogstream.open(store)


@pytest.mark.parametrize("library", ANSWERS)
def test_an_answer_picks_its_splats_in_the_scenes_order(filtered, library):
    splats = filtered.select(["means", "splat_id"])  # noqa: F841 (DuckDB finds it by name)
    found = filtered.join(ANSWERS[library](duckdb.sql(QUERY))).read(["means", "twice", "splat_id"])
    expected = filtered.where("y>0").read(["means", "splat_id"])
    np.testing.assert_array_equal(found["splat_id"], expected["splat_id"])
    np.testing.assert_array_equal(found["means"], expected["means"])
    np.testing.assert_array_equal(found["twice"], 2 * expected["means"][:, 0])


def test_sums_literals_and_lists_of_sql_become_numbers(scene):
    query = "select 3 as splat_id, sum(4) as total, 0.5 as half, [1, 2]::float[2] as pair"
    found = scene.join(duckdb.sql(query)).read(["total", "half", "pair"])
    assert [values.tolist() for values in found.values()] == [[4], [0.5], [[1, 2]]]


def test_no_image_is_decoded(scene, decodes):
    assert len(scene.join({"splat_id": [5, 1], "label": [True, False]})) == 2
    assert len(scene.join({"splat_id": []})) == 0
    assert len(scene.join(pl.Series("splat_id", [3]))) == 1
    assert not decodes


@pytest.mark.parametrize(
    "table, cause",
    [
        ({"splat_id": [2, 4, 2]}, "splat_id 2 repeats in the table"),
        ({"splat_id": [2, 3]}, "splat_id 3 is not in"),
        ({"splat_id": [-2]}, "splat_id -2 is not in"),
        ({"splat_id": [2.0]}, "expected an integer"),
        ({"id": [2]}, "no column splat_id"),
        ({"splat_id": [2], "x": [1]}, "has x already"),
        ({"splat_id": [2], "a": [1, 2]}, "'a' has the shape"),
        ({"splat_id": [2], "kind": ["tree"]}, "'kind' holds text"),
        (pl.DataFrame({"splat_id": [2], "kind": ["tree"]}), "'kind' holds text"),
        ({"splat_id": [2], "a": [None]}, "'a' has nulls"),
        (pl.DataFrame({"splat_id": [2, 4], "a": [1, None]}), "'a' has nulls"),
        (pd.DataFrame({"splat_id": [2, 4], "a": [1, None]}), "'a' has nulls"),
        (pa.table([[2], [1], [1]], ["splat_id", "a", "a"]), "two columns called 'a'"),
    ],
)
def test_refusals(scene, table, cause):
    with pytest.raises(sogstream.OptionError, match=cause):
        scene[::2].join(table)


def test_an_id_that_two_splats_have_is_refused():
    twins = sogstream.from_arrays({"means": np.eye(3), "splat_id": np.array([1, 1, 2])})
    with pytest.raises(sogstream.OptionError, match="splat_id 1 repeats in <arrays>"):
        twins.join({"splat_id": [1]})
