"""Slices, masks and crops."""

import json

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.support.kinds import KINDS, columns_of, make_parts, rows_of
from tests.support.reference import assert_same, read_ply_fields
from tests.support.synthetic import write_streamed

EVERYWHERE = (-np.inf,) * 3, (np.inf,) * 3
ends = st.none() | st.integers(-520, 520)
slices = st.builds(slice, ends, ends, st.none() | st.integers(-150, 150).filter(bool))


def inside(means, low, high):
    centres = means.astype(np.float64)
    return ((low <= centres) & (centres <= high)).all(axis=1)


@st.composite
def boxes(draw, means):
    """Their faces pass through centres, or miss them by less than float32 can tell."""
    picks = draw(st.lists(st.integers(0, len(means) - 1), min_size=1, max_size=8))
    centres = means[picks].astype(np.float64)
    nudges = np.array(draw(st.tuples(*[st.sampled_from([0, 0, 1e-12, -1e-12, 5])] * 6)))
    return centres.min(axis=0) - nudges[:3], centres.max(axis=0) + nudges[3:]


@settings(max_examples=30)
@given(data=st.data())
def test_any_chain_of_selections_agrees_with_numpy(case, data):
    scene, expected = case.scene, case.scene.read()
    for kind in data.draw(
        st.lists(st.sampled_from(["crop", "slice", "mask"]), min_size=1, max_size=3)
    ):
        if kind == "slice":
            rows = data.draw(slices)
            scene = scene[rows]
        elif kind == "mask":
            random = np.random.default_rng(data.draw(st.integers(0, 99)))
            rows = random.random(len(scene)) < data.draw(st.sampled_from([0.6, 0.02, 1]))
            scene = scene[rows]
        else:
            box = data.draw(boxes(expected["means"])) if len(scene) else EVERYWHERE
            scene, rows = scene.crop(*box), inside(expected["means"], *box)
        expected = rows_of(expected, rows)
    assert len(scene) == len(expected["means"])
    assert inside(expected["means"], *scene.info.bounds).all()
    assert_same(scene.read(), expected)
    assert_same({"shN": scene.shN.compute(scheduler="synchronous")}, {"shN": expected["shN"]})


def test_a_step_of_any_size_can_be_narrowed_further(case):
    first = case.scene[:: 10**30]
    centre = first.read("means")["means"][0]
    assert_same(first.crop(centre, centre).read(), case.scene[:1].read())
    assert len(first[np.array([False])]) == 0


def test_a_crop_keeps_the_splats_at_the_very_ends_of_a_parts_range():
    synthetic = make_parts()[3]
    for image in ("means_l.webp", "means_u.webp"):
        synthetic.texels(image)[:2, :3] = [[0], [255]]
    scene = sogstream.open(synthetic.bundle_bytes())
    low, high = scene.read("means")["means"][:2]
    assert len(scene.crop(EVERYWHERE[0], low)) == len(scene.crop(high, EVERYWHERE[1])) == 1


def test_a_crop_does_not_trust_the_trees_bounds(tmp_path):
    path = write_streamed(tmp_path, [make_parts()])
    wrong = {"min": [-100, -100, -100], "max": [-99, -99, -99]}
    index = json.loads(path.read_text(), object_hook=lambda node: wrong if "min" in node else node)
    path.write_text(json.dumps(index))
    scene, box = sogstream.open(path), ((0, -1, -1), (9, 1, 0.5))
    expected = rows_of(scene.read(), inside(scene.read()["means"], *box))
    assert 0 < len(expected["means"]) < len(scene)
    assert_same(scene.crop(*box).read(), expected)


@pytest.mark.parametrize(
    "mask",
    [
        lambda scene: scene.opacities > 0.5,
        lambda scene: (scene.opacities > 0.5).rechunk(33),
        lambda scene: (scene.read()["opacities"] > 0.5).tolist(),
        lambda scene: scene.to_xarray().opacities > 0.5,
        lambda scene: scene.to_dataframe().opacity > 0.5,
    ],
    ids=["dask", "other chunks", "list", "xarray", "dataframe"],
)
def test_masks_of_any_kind(cases, mask):
    scene = cases["streamed"].scene
    fields = scene.read()
    assert_same(scene[mask(scene)].read(), rows_of(fields, fields["opacities"] > 0.5))


def test_a_selection_outlives_changes_to_its_mask(cases):
    scene = cases["bundle"].scene
    mask = np.arange(len(scene)) % 2 == 0
    chosen = scene[mask]
    mask[:] = False
    assert_same(chosen.read(), scene[::2].read())


def test_a_crop_needs_no_means_among_the_selected_fields(case):
    box = (0, -1, -1), (9, 1, 0)
    assert_same(case.scene.select("colors").crop(*box).read(), case.scene.crop(*box).read("colors"))


USES = {
    "read": lambda scene, folder: scene.read(),
    "dask": lambda scene, folder: dask.compute(*(scene[name] for name in scene.fields)),
    "iter_chunks": lambda scene, folder: list(scene.iter_chunks()),
    "zarr": lambda scene, folder: scene.to_zarr(folder / "out.zarr"),
    "packed": lambda scene, folder: scene.to_zarr(folder / "out.zarr", packed=True),
    "ply": lambda scene, folder: scene.to_ply(folder / "out.ply"),
    "parquet": lambda scene, folder: scene.to_parquet(folder / "out.parquet"),
    "stats": lambda scene, folder: scene.stats(),
    "preview": lambda scene, folder: scene.preview(size=8),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "choose",
    [
        lambda scene: scene[240:300],
        lambda scene: scene[np.isin(np.arange(502), [231, 331])],
        lambda scene: scene.crop((5.5, -1, -1), (6.5, 1, 1)),
    ],
    ids=["slice", "mask", "crop"],
)
def test_untouched_parts_are_never_fetched(site, tmp_path, choose, use):
    USES[use](choose(sogstream.open(site.url("lod-meta.json"))), tmp_path)
    assert {image.split("/")[0] for image in site.images()} == {"0_2"}


def test_slicing_an_array_fetches_only_its_parts(site, no_cache):
    sogstream.open(site.url("lod-meta.json")).opacities[-3:].compute()
    assert site.images() == {"0_3/sh0": 1}


def test_a_crop_decodes_only_the_centres_of_parts_that_it_cuts(site):
    scene = sogstream.open(site.url("lod-meta.json"))
    assert len(scene.crop((-2, -2, -2), (6, 2, 2))) > 231
    assert site.images() == {"0_2/means_l": 1, "0_2/means_u": 1}


@pytest.mark.parametrize(
    ("kind", "packed"),
    [
        (kind, packed)
        for kind in KINDS
        for packed in (False, True)
        if kind != "float store" or not packed
    ],
)
def test_a_selection_makes_a_store(cases, tmp_path, kind, packed):
    chosen = cases[kind].scene.crop((0, -1, -1), (9, 1, 0.5))[::-2]
    chosen.to_zarr(tmp_path / "out.zarr", packed=packed)
    assert_same(sogstream.open(tmp_path / "out.zarr").read(), chosen.read())


@pytest.mark.parametrize(
    "empty",
    [
        lambda scene: scene[5:5],
        lambda scene: scene[np.zeros(len(scene), bool)],
        lambda scene: scene.crop((1, 1, 1), (-1, -1, -1)),
        lambda scene: scene[:0][::-1][np.zeros(0, bool)].crop(*EVERYWHERE),
    ],
    ids=["slice", "mask", "crop", "chained"],
)
def test_every_selection_may_be_empty(case, empty):
    assert len(empty(case.scene)) == 0
    assert_same(empty(case.scene).read(), rows_of(case.expected, slice(0)))


def test_an_empty_scene_works_with_every_reader(case):
    scene, expected = case.scene[:0], rows_of(case.expected, slice(0))
    assert_same({name: scene[name].compute() for name in scene.fields}, expected)
    assert list(scene.iter_chunks()) == []
    assert_same(dict(scene.to_xarray().compute().data_vars), expected)
    assert_same(dict(scene.to_dataframe().compute()), columns_of(expected))
    assert len(scene.to_dataframe()) == scene.stats()["count"] == 0
    assert scene.stats()["columns"]["x"]["mean"] is None
    assert len(scene.preview(size=8).getcolors()) == 1
    assert "0 splats" in repr(scene) and scene.images() == []


def test_an_empty_scene_works_with_every_writer(case, tmp_path):
    scene, expected = case.scene[:0], rows_of(case.expected, slice(0))
    for name, options in {
        "float": {},
        "zstd": {"compress": True},
        "packed": {"packed": True},
    }.items():
        scene.to_zarr(tmp_path / name, **options)
        assert_same(sogstream.open(tmp_path / name).crop(*EVERYWHERE).read(), expected)
    scene.to_ply(tmp_path / "out.ply")
    assert_same(read_ply_fields(tmp_path / "out.ply"), expected)
    scene.to_parquet(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").shape == (0, len(columns_of(expected)))
