import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sogstream
from tests.support.assets import SINGLE, STREAMED
from tests.support.reference import assert_same


def test_a_dataset_is_lazy_and_labelled(case):
    dataset = case.scene.to_xarray()
    assert dataset.chunksizes["splat"] == case.scene.means.chunks[0]
    assert_same(dict(dataset.compute().data_vars), case.scene.read())
    assert dataset.shN.dims == ("splat", "sh", "rgb")
    np.testing.assert_array_equal(dataset.quats.sel(wxyz="w"), case.scene.quats[:, 0])
    np.testing.assert_array_equal(dataset.means.sel(xyz="z"), case.scene.means[:, 2])
    assert (dataset.attrs["count"], dataset.attrs["sh_bands"]) == (len(case.scene), 2)


def test_each_variable_states_its_domain(cases):
    names = ["scales", "log_scales", "opacities", "opacity_logits", "covariances"]
    dataset = cases["bundle"].scene.select(names).to_xarray()
    for name, word in zip(names, ["linear", "logarithm", "linear", "logit", "R^T"], strict=True):
        assert word in dataset[name].attrs["domain"]
    assert dataset.covariances.dims == ("splat", "xyz", "xyz2")


@pytest.mark.parametrize("chunks", [None, {}, "auto", -1, {"splat": 1000, "xyz": 3}])
@pytest.mark.parametrize("kind", ["bundle", "streamed", "float store", "packed store"])
def test_the_backend_gives_what_to_xarray_does(cases, kind, chunks):
    dataset = xr.open_dataset(cases[kind].source, engine="sogstream", chunks=chunks)
    assert (dataset.means.chunks is None) == (chunks is None)
    xr.testing.assert_identical(dataset, cases[kind].scene.to_xarray())


@pytest.mark.parametrize(
    "source",
    [SINGLE["blind"], SINGLE["v1-sh1"], SINGLE["v1-sh1"] / "meta.json", STREAMED / "lod-meta.json"],
    ids=["bundle", "folder", "json", "streamed"],
)
def test_a_scene_needs_no_engine(source):
    assert xr.open_dataset(source).sizes["splat"] == len(sogstream.open(source))


def test_the_backend_leaves_other_files_to_other_engines(cases):
    backend = xr.backends.list_engines()["sogstream"]
    others = ["data.nc", "https://127.0.0.1/data.nc?x.sog", cases["float store"].source, object()]
    assert not any(map(backend.guess_can_open, others))


def test_lod_and_drop_variables():
    dataset = xr.open_dataset(STREAMED, lod=-1, drop_variables=["shN", "quats", "unknown"])
    assert list(dataset) == ["means", "log_scales", "opacities", "sh0", "label"]
    assert dataset.sizes == {"splat": 404, "xyz": 3, "rgb": 3}
    assert "shN" not in xr.open_dataset(STREAMED, drop_variables="shN")


@pytest.mark.parametrize("chunks", [None, {}])
def test_opening_fetches_no_image_and_keeps_no_secret(site, chunks):
    site.switches.headers = {"X-Key": "swordfish"}
    url, options = site.url("lod-meta.json") + "?token=hunter2", {"headers": site.switches.headers}
    dataset = xr.open_dataset(url, storage_options=options, chunks=chunks)
    shown = repr(dataset) + dataset._repr_html_() + repr(dataset.encoding)
    assert not site.images()
    assert "hunter2" not in shown and "swordfish" not in shown
    dataset.opacities[-3:].load()
    assert site.images() == {"0_3/sh0": 1}


@pytest.mark.filterwarnings("ignore:The specified chunks separate")
@pytest.mark.parametrize("chunks", [None, {"splat": 20}])
def test_blocks_and_variables_share_their_images_without_the_cache(site, no_cache, chunks):
    xr.open_dataset(site.url("0_0/meta.json"), chunks=chunks).compute()
    fetched = site.images()
    assert len(fetched) == 8 and set(fetched.values()) == {1}


def indexers(length):
    index = st.integers(-length, length - 1)
    ends = st.none() | index
    steps = st.sampled_from([None, 2, -1, -7])
    vectors = st.lists(index, max_size=5).map(lambda rows: np.array(rows, int))
    return index | st.builds(slice, ends, ends, steps) | vectors


@given(splat=indexers(502), sh=indexers(8), rgb=indexers(3))
def test_any_lazy_index_agrees_with_numpy(cases, splat, sh, rgb):
    lazy = xr.open_dataset(cases["streamed"].source).shN
    loaded = lazy.copy(data=cases["streamed"].expected["shN"])
    xr.testing.assert_identical(lazy[splat, sh, rgb], loaded[splat, sh, rgb])


def test_a_backend_dataset_pickles_without_its_images():
    dataset = xr.open_dataset(STREAMED)
    size = len(pickle.dumps(dataset))
    dataset.means[:5].load()
    assert len(pickle.dumps(dataset)) < size + 1000
    xr.testing.assert_identical(pickle.loads(pickle.dumps(dataset)), dataset)


def test_the_backend_opens_an_empty_store(cases, tmp_path):
    cases["bundle"].scene[:0].to_zarr(tmp_path / "empty.zarr")
    dataset = xr.open_dataset(tmp_path / "empty.zarr", engine="sogstream", chunks={})
    assert dataset.shN.compute().shape == (0, 8, 3)
