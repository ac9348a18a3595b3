"""Values land on the right splats, in the right order and at their precision, or are refused."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sogstream
from tests.support.reference import assert_same
from tests.support.synthetic import make_scene

COUNT = 120
NAMES = pd.DataFrame({"label": [2, 0, 1], "weight": [0.5, 0.25, 0.125]})
MAP_ORIGIN = np.array([500_000.0, 5_400_000.0, 300.0])


def labelled(chunks=None):
    scene = sogstream.open(make_scene(COUNT, bands=1).bundle_bytes(), chunks=chunks)
    return scene.assign(label=np.arange(COUNT) % 3)


@pytest.fixture(scope="module")
def scene():
    return labelled(chunks=50)


def uses(scene, column):
    return (
        lambda: scene.assign(a=column),
        lambda: scene[column > 0.2],
        lambda: sogstream.from_arrays({"means": scene.means, "a": column}),
    )


def group_means(table):
    return table.groupby("label").x.transform("mean", meta=("x", "f4"))


MOVED = {
    "transform": group_means,
    "merge": lambda table: table.merge(NAMES, on="label", how="right").weight,
    "persisted merge": lambda table: table.merge(NAMES, on="label", how="right").weight.persist(),
    "shuffle": lambda table: table.shuffle("label").x,
    "sort": lambda table: table.sort_values("x").x,
    "renumbered sort": lambda table: table.sort_values("x").reset_index(drop=True).x,
    "set_index": lambda table: table.set_index("x").y,
    "sorted partitions": lambda table: table.map_partitions(lambda one: one.sort_values("x")).x,
}


@pytest.mark.parametrize("chunks", [None, 50], ids=["one partition", "three"])
@pytest.mark.parametrize("how", MOVED)
def test_a_dask_column_whose_rows_moved_is_refused(how, chunks):
    scene = labelled(chunks)
    for use in uses(scene, MOVED[how](scene.to_dataframe())):
        with pytest.raises(sogstream.OptionError, match="sort_index"):
            use()


def test_the_remedies_place_the_values(scene):
    table, weights = scene.to_dataframe(), NAMES.set_index("label").weight
    found = scene.assign(
        mean=group_means(table).compute().sort_index(),
        weight=table.label.map(weights, meta=("weight", "f8")),
        centred=table.x - table.x.mean(),
    ).read()
    x, label = found["means"][:, 0], found["label"]
    np.testing.assert_allclose(found["mean"], [x[label == one].mean() for one in label], atol=1e-5)
    np.testing.assert_array_equal(found["weight"], weights[label])
    np.testing.assert_allclose(found["centred"], x - x.mean(), atol=1e-5)


@pytest.mark.parametrize(
    "moved",
    [
        lambda table: table.set_index("x").sort_index().y,
        lambda table: (
            table.assign(rank=table.x.rank().astype(int) - 1).set_index("rank").sort_index().y
        ),
        lambda table: table.groupby("label").x.rolling(1).mean(),
        lambda table: pd.concat([table.x[60:].reset_index(drop=True), table.x[:60]]).sort_index(),
    ],
    ids=["values", "ranks", "groups", "repeats"],
)
def test_an_ascending_index_that_is_not_the_rows_is_refused(scene, moved):
    for use in uses(scene, moved(scene.to_dataframe().compute())):
        with pytest.raises(sogstream.OptionError, match="may have moved"):
            use()


def test_a_filtered_column_fits_the_filtered_scene(scene):
    table = scene.to_dataframe()
    right, column = scene[table.x > 0], table[table.x > 0].x
    for values in column, column.compute():
        found = right.assign(a=values).read()
        np.testing.assert_array_equal(found["a"], found["means"][:, 0])


@pytest.mark.parametrize("files", ["one", "several", "several with an index"])
def test_a_column_of_parquet_files_can_be_assigned(scene, files, tmp_path):
    if files == "one":
        scene.to_parquet(tmp_path / "a.parquet")
    else:
        scene.to_dataframe().to_parquet(tmp_path, write_index="index" in files)
    table = dd.read_parquet(tmp_path, split_row_groups=True)
    found = scene.assign(a=table.x, b=table[["y", "z"]] * 2)[table.x > 0].read()
    np.testing.assert_array_equal(np.c_[found["a"], found["b"] / 2], found["means"])
    assert len(found["a"]) == (scene.means[:, 0] > 0).sum()


def test_a_shuffled_table_is_refused_after_a_way_through_parquet(scene, tmp_path):
    scene.to_dataframe().shuffle("label").map_partitions(lambda one: one.sort_index()).to_parquet(
        tmp_path
    )
    with pytest.raises(sogstream.OptionError, match="may have moved"):
        scene.assign(a=dd.read_parquet(tmp_path).x)


def test_an_xarray_index_counts_as_a_tables_does(scene):
    dataset = (
        scene.to_xarray().assign_coords(splat=np.arange(COUNT)).isel(splat=slice(None, None, -1))
    )
    assert_same(sogstream.from_arrays(dataset).read(), scene[::-1].read())
    with pytest.raises(sogstream.OptionError, match="may have moved"):
        scene.assign(a=dataset.opacities)


@pytest.mark.parametrize(
    ("dimension", "labels"),
    [("xyzw", None), ("xyzw", "xyzw"), ("wxyz", "xyzw"), ("k", ["QX", "QY", "QZ", "QW"])],
)
def test_quaternions_are_placed_by_their_labels(scene, dimension, labels):
    wanted, coords = scene.read("quats"), {dimension: list(labels)} if labels else None
    given = xr.DataArray(wanted["quats"][:, [1, 2, 3, 0]], coords, ("splat", dimension))
    for made in scene.assign(quats=given.T), sogstream.from_arrays({"quats": given}):
        assert_same(made.read("quats"), wanted)


def test_assign_places_other_labels_too(scene):
    dataset = scene.to_xarray().isel(xyz=[2, 0, 1], sh=[1, 2, 0], rgb=[2, 1, 0]).transpose()
    assert_same(scene.assign(means=dataset.means, shN=dataset.shN).read(), scene.read())


def test_labels_that_cannot_place_a_quaternion_are_refused(scene):
    table = scene.to_dataframe()
    unknown = xr.DataArray(scene.quats, {"k": ["i", "j", "k", "real"]}, ("splat", "k"))
    for given in unknown, table[["quat_x", "quat_y", "quat_z", "quat_w"]]:
        with pytest.raises(sogstream.OptionError, match=r"quats has the.*w,? x"):
            scene.assign(quats=given)
    in_order = table[["quat_w", "quat_x", "quat_y", "quat_z"]]
    assert_same(scene.assign(quats=in_order).read("quats"), scene.read("quats"))


def assert_refused(scene, name, values, pattern):
    """At once for a NumPy array, and on reading for a dask array."""
    for make in lambda one: scene.assign(**one), sogstream.from_arrays:
        with pytest.raises(sogstream.OptionError, match=pattern):
            make({name: values})
        lazy = make({name: da.from_array(values, (COUNT, 1)[: values.ndim])})
        with pytest.raises(sogstream.OptionError, match=pattern):
            lazy.read(name)


@pytest.mark.parametrize(
    ("size", "unit"), [(4, 1), (2000, 1), (4, 1000)], ids=["room", "town", "km"]
)
def test_map_coordinates_are_refused(scene, size, unit):
    centres = (MAP_ORIGIN + np.random.default_rng(0).uniform(0, size, (COUNT, 3))) / unit
    centres[0], centres[1] = 0, np.nan
    assert_refused(scene, "means", centres, "subtract an origin")


@pytest.mark.parametrize(
    ("size", "offset"), [(1, 0), (1e-4, 0), (1e7, 0), (2, 1000), (500, 20_000)]
)
def test_ordinary_float64_centres_pass(scene, size, offset):
    centres = offset + np.random.default_rng(0).normal(0, size, (COUNT, 3))
    centres[-1] = 1e9 / 7  # a stray splat, alone in the last block
    for given in centres, da.from_array(centres, COUNT - 1):
        assert_same(scene.assign(means=given).read("means"), {"means": centres.astype("f4")})


@pytest.mark.parametrize("least", [-5, 0.1], ids=["all", "only the solid"])
def test_logits_are_not_taken_for_opacities(scene, least):
    assert_refused(scene, "opacities", np.linspace(least, 9, COUNT, dtype="f4"), "logits")
