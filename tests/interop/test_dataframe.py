import pickle

import dask
import pandas as pd
import pytest

import sogstream
from tests.support.kinds import columns_of


def as_pandas(scene):
    return pd.DataFrame(columns_of(scene.read()))


def test_the_table_has_a_column_for_each_value_and_a_partition_for_each_block(case):
    frame = case.scene.to_dataframe()
    assert frame.npartitions == case.scene.means.numblocks[0] and frame.known_divisions
    pd.testing.assert_series_equal(frame.dtypes, as_pandas(case.scene).dtypes)
    pd.testing.assert_frame_equal(frame.compute(), as_pandas(case.scene))


def test_derived_fields_have_columns(cases):
    scene = cases["many"].scene.select(["covariances", "colors", "scales", "opacity_logits"])
    pd.testing.assert_frame_equal(scene.to_dataframe().compute(), as_pandas(scene))


QUERIES = {
    "reordered": lambda table: table[["opacity", "z", "x"]],
    "no columns": lambda table: table[[]],
    "filter": lambda table: table[table.opacity > 0.5][["y", "label"]],
    "query": lambda table: table.query("x > 1 and opacity < 0.5")[["z"]],
    "rows": lambda table: table.loc[229:333],
    "last row": lambda table: table.loc[501:],
    "assign": lambda table: table.assign(x=table.x + table.y)[["x", "z"]],
    "drop": lambda table: table.drop(columns=["x", "shN_3_g"]),
    "rename": lambda table: table.rename(columns={"x": "y", "y": "x"})[["x"]],
    "group": lambda table: table.groupby("scene_id")[["x", "label"]].max().sort_values("x"),
    "largest": lambda table: table.nlargest(5, "x"),
    "sort": lambda table: table.sort_values("x")[["x"]].cummax(),
    "index": lambda table: table[table.x > 5].index.to_frame(),
}


@pytest.mark.parametrize("query", QUERIES)
def test_queries_agree_with_pandas(cases, query):
    scene = cases["many"].scene
    found = QUERIES[query](pickle.loads(pickle.dumps(scene.to_dataframe()))).compute()
    pd.testing.assert_frame_equal(found, QUERIES[query](as_pandas(scene)), check_column_type=False)


def test_tables_of_different_scenes_stay_apart(cases):
    scene = cases["bundle"].scene
    scenes = [scene[:5], scene[5:10], scene[:5].select("means")]
    frames = dask.compute(*(one.to_dataframe() for one in scenes))
    for one, frame in zip(scenes, frames, strict=True):
        pd.testing.assert_frame_equal(frame, as_pandas(one))


MEANS = ["means_l", "means_u"]


@pytest.mark.parametrize("chunks", [50, 65_536])
@pytest.mark.parametrize(
    ("use", "images"),
    [
        (lambda table: table.x.compute(), MEANS),
        (lambda table: table[["opacity", "sh0_r"]].compute(), ["sh0"]),
        (lambda table: table[table.opacity > 0.5][["x", "sh0_r"]].compute(), [*MEANS, "sh0"]),
        (lambda table: table[table.x > 0].y.mean().compute(), MEANS),
        (lambda table: table.groupby("label").confidence.mean().compute(), ["blind_0"]),
        (lambda table: dask.compute(table.opacity.max(), table.sh0_g.min()), ["sh0"]),
        (lambda table: len(table[table.x > 0]), MEANS),
        (len, []),
    ],
    ids=["one", "two", "filter", "same field", "group", "two results", "count", "length"],
)
def test_columns_fetch_only_their_images_and_each_once(site, no_cache, chunks, use, images):
    use(sogstream.open(site.url("0_0/meta.json"), chunks=chunks).to_dataframe())
    assert site.images() == {f"0_0/{image}": 1 for image in images}


def test_rows_fetch_only_their_parts(site, no_cache):
    opacities = sogstream.open(site.url("lod-meta.json")).to_dataframe().opacity
    opacities.head()
    assert site.images() == {"0_0/sh0": 1}
    opacities.loc[240:250].compute()
    assert site.images() == {"0_2/sh0": 1}
