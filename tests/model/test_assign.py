"""Computed fields go through every selection, reader and writer."""

import pickle

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from dask.callbacks import Callback
from plyfile import PlyData

import sogstream
from tests.support.centres import assert_equal_fields, inside
from tests.support.kinds import rows_of
from tests.support.stores import LAYOUTS

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
WRITERS = ["to_zarr", "to_ply", "to_parquet"]


def new_fields(count):
    rng = np.random.default_rng(0)
    return {
        "tag": rng.integers(-(2**40), 2**40, count),
        "keep": rng.random(count) < 0.5,
        "feature": rng.normal(size=(count, 5)),
    }


@pytest.mark.parametrize("chunks", [None, 37, -1], ids=["numpy", "other chunks", "one chunk"])
def test_fields_are_added_to_every_kind_of_scene(case, chunks):
    values = new_fields(len(case.scene))
    arrays = {name: da.from_array(a, chunks) for name, a in values.items()} if chunks else values
    before, scene = case.scene.read(), case.scene.assign(**arrays)
    assert list(scene.fields) == [*case.scene.fields, *values]
    assert "tag" not in case.scene
    assert_equal_fields(scene.read(), before | values)
    assert scene["feature"].chunks[0] == scene.means.chunks[0]
    np.testing.assert_array_equal(scene["feature"].compute(), values["feature"], strict=True)


def test_chunks_may_be_empty_or_cut_the_columns(scene):
    values = new_fields(1000)["feature"]
    found = scene.assign(feature=da.from_array(values, ((0, 999, 0, 1), (2, 3)))).read(["feature"])
    assert_equal_fields(found, {"feature": values})


def test_fields_follow_selections_and_selections_take_fields(scene):
    values = new_fields(1000)
    expected, scene = scene.read() | values, scene.assign(**values)
    box = (2.5, -0.5, -1), (6.5, 1, 1)
    for chosen, rows in [
        (scene[900:10:-7], np.s_[900:10:-7]),
        (scene[scene["keep"]], values["keep"]),
        (scene.crop(*box), inside(expected["means"], *box)),
        (scene[:0], np.s_[:0]),
    ]:
        more = {"rank": np.arange(len(chosen))}
        found = chosen.assign(**more)[1::2].read()
        assert_equal_fields(found, rows_of(rows_of(expected, rows) | more, np.s_[1::2]))
    assert list(scene.select(["tag", "means"]).read()) == ["tag", "means"]


def test_every_reader_gives_them(scene):
    height = -scene.read(["means"])["means"][:, 1]
    scene = pickle.loads(pickle.dumps(scene.assign(height=-scene.means[:, 1])))
    for found in [
        np.concatenate([block["height"] for block in scene.iter_chunks()]),
        scene.to_xarray()["height"].values,
        scene.to_dataframe()["height"].compute().to_numpy(),
        pa.table(scene)["height"].to_numpy(),
        sogstream.open_many([scene[:10], scene[10:]]).read(["height"])["height"],
    ]:
        np.testing.assert_array_equal(found, height, strict=True)
    assert scene.stats()["columns"]["height"]["max"] == height.max()


def test_a_matrix_is_in_every_table(scene, tmp_path):
    values = new_fields(1000)["feature"]
    scene = scene.assign(feature=values).select(["feature"])
    scene.to_parquet(tmp_path / "a.parquet")
    for table in scene.to_dataframe().compute(), pq.read_table(tmp_path / "a.parquet").to_pandas():
        np.testing.assert_array_equal(table.to_numpy(), values, strict=True)
    np.testing.assert_array_equal(scene.to_xarray()["feature"].values, values)


@pytest.mark.parametrize(("layout", "spatial"), [("float", True), ("packed", False)])
def test_stores_keep_every_dtype_as_a_plain_array(scene, layout, spatial, tmp_path):
    values = {f"as_{np.dtype(code)}": (np.arange(1000) % 120).astype(code) for code in DTYPES}
    values |= new_fields(1000) | {"narrow": np.ones((1000, 1), "u1"), "row": np.arange(1000)}
    scene = scene.assign(**values)
    scene.to_zarr(tmp_path / "a.zarr", spatial=spatial, **LAYOUTS[layout])
    found = sogstream.open(tmp_path / "a.zarr").read()
    assert_equal_fields(rows_of(found, np.argsort(found["row"])), scene.read())
    group = zarr.open_group(tmp_path / "a.zarr", mode="r")
    assert_equal_fields({name: group[name][:] for name in values}, {n: found[n] for n in values})
    assert not sogstream.validate(tmp_path / "a.zarr", deep=True)


def test_parquet_keeps_dtypes(scene, tmp_path):
    values = {f"as_{np.dtype(code)}": (np.arange(1000) % 120).astype(code) for code in DTYPES}
    scene.assign(**values).to_parquet(tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet")
    assert_equal_fields({name: table[name].to_numpy() for name in values}, values)


def test_ply_keeps_values(scene, tmp_path):
    values = {f"as_{np.dtype(code)}": (np.arange(1000) % 120).astype(code) for code in DTYPES}
    values["fine"] = np.arange(1000) / 3
    scene.assign(**values).to_ply(tmp_path / "a.ply")
    vertices = PlyData.read(tmp_path / "a.ply")["vertex"]
    for name, expected in values.items():
        np.testing.assert_array_equal(vertices[name], expected, name)


@pytest.mark.parametrize("name", ["feature", "tag"])
def test_ply_refuses_by_name_what_it_cannot_hold(scene, name, tmp_path):
    with pytest.raises(sogstream.SogError, match=name):
        scene.assign(**{name: new_fields(1000)[name]}).to_ply(tmp_path / "a.ply")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x", "opacity", "nx", "rot_0"])
def test_a_field_never_hides_a_column(scene, name, tmp_path):
    with pytest.raises(sogstream.OptionError, match=name):
        scene.assign(**{name: np.zeros(1000)}).to_ply(tmp_path / "a.ply")


def test_derived_fields_follow_stored_ones(scene):
    changed = scene.assign(
        log_scales=da.zeros((1000, 3)),
        quats=np.tile([1, 0, 0, 0], (1000, 1)),
        sh0=np.zeros((1000, 3)),
        opacities=np.full(1000, 0.5),
    )
    assert changed.fields == scene.fields
    found = changed.read(["log_scales", "scales", "covariances", "colors", "opacity_logits"])
    assert {values.dtype for values in found.values()} == {np.dtype("f4")}
    assert (found["scales"] == 1).all() and (found["covariances"] == np.eye(3)).all()
    assert (found["colors"] == 0.5).all() and (found["opacity_logits"] == 0).all()


def test_replaced_harmonics_are_cut_and_padded(scene):
    values = np.random.default_rng(0).normal(size=(1000, 3, 3)).astype("f4")
    padded = scene.assign(shN=values).select(sh_bands=2).read(["shN"])["shN"]
    np.testing.assert_array_equal(padded, np.pad(values, [(0, 0), (0, 5), (0, 0)]))


def test_opacity_above_one_reaches_a_ply_file(scene, tmp_path):
    scene.assign(opacities=np.full(1000, 1.25)).to_ply(tmp_path / "a.ply")
    assert (PlyData.read(tmp_path / "a.ply")["vertex"]["opacity_linear"] == 1.25).all()


@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_bounds_and_crops_follow_moved_centres(scene, layout, tmp_path):
    moved = scene.assign(means=scene.means + 100)
    means = scene.read(["means"])["means"] + 100
    if layout:
        moved.to_zarr(tmp_path / "a.zarr", **LAYOUTS[layout])
        moved = sogstream.open(tmp_path / "a.zarr")
    assert inside(means, *moved.info.bounds).all()
    box = (102, 99, 99), (106, 100, 101)
    np.testing.assert_array_equal(moved.crop(*box).means.compute(), means[inside(means, *box)])
    assert len(moved.crop((-20, -20, -20), (20, 20, 20))) == 0


def test_assigning_is_lazy(remote):
    scene, fetched = remote
    scene = scene.assign(height=-scene.means[:, 1], means=scene.means * 2)
    assert scene[5:500].select(["height"])["height"].shape == (495,)
    assert not fetched()


@pytest.mark.parametrize("job", ["read", "iter_chunks", "spatial", *WRITERS])
def test_a_job_computes_an_array_once_and_shares_its_images(remote, job, tmp_path):
    scene, fetched = remote
    calls = []

    def height(block):
        calls.append(len(block))
        return -block[:, 1]

    heights = scene.means.map_blocks(height, drop_axis=1, meta=np.empty(0, "f4"))
    scene = scene.assign(height=heights, relative=heights - heights.mean())
    if job == "spatial":
        scene.to_zarr(tmp_path / "out", spatial=True)
    elif job in WRITERS:
        getattr(scene, job)(tmp_path / "out")
    else:
        list(getattr(scene, job)())
    assert sum(calls) == 1000
    assert set(fetched().values()) == {1}


def test_other_values_under_one_name_are_another_scene(scene):
    first, second = (scene.assign(tag=np.full(1000, value)) for value in (1, 2))
    assert (first["tag"] + second["tag"]).sum().compute() == 3000


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("tag", np.zeros(999), "999"),
        ("tag", np.zeros((1000, 2, 2)), "tag"),
        ("tag", np.full(1000, "text"), "tag"),
        ("tag", np.full(1000, None), "tag"),
        ("tag", np.float32(1), "tag"),
        ("means", np.zeros((1000, 2)), "means"),
        ("scales", np.ones((1000, 3)), "log_scales"),
        ("colors", np.ones((1000, 3)), "sh0"),
        ("opacity_logits", np.ones(1000), "opacities"),
        ("../up", np.ones(1000), "up"),
        ("zarr.json", np.ones(1000), "zarr.json"),
    ],
)
def test_refusals(scene, name, values, message):
    with pytest.raises(sogstream.OptionError, match=message):
        scene.assign(**{name: values})


def test_a_read_of_one_part_takes_only_its_tasks_of_an_assigned_array(scene):
    sizes = []
    labelled = scene.assign(height=-scene.means[:, 1])
    with Callback(start=lambda graph: sizes.append(len(graph))):
        labelled.read("height")
        labelled[:100].read("height")
    assert sizes[1] < sizes[0] / 3
