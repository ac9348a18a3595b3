"""The same reads, globs and forks on every filesystem."""

import multiprocessing
import os
import pickle

import dask
import numpy as np
import pytest

import sogstream
from tests.io.scenes import (
    FIRST,
    LARGE,
    SECOND,
    as_scene,
    errors_of,
    holds,
    in_folder,
)
from tests.io.sites import READABLE, files_in
from tests.support import oracle
from tests.support.file_servers import PASSWORD
from tests.support.synthetic import write_streamed


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    LARGE.write_bundle(folder / "large.sog")
    FIRST.write_folder(folder / "folder")
    FIRST.write_bundle(folder / "many/a.sog")
    SECOND.write_bundle(folder / "many/b [1].sog")
    write_streamed(folder / "streamed", [[FIRST, SECOND]], bundled=True)
    as_scene(SECOND).to_zarr(folder / "store.zarr")
    return files_in(folder)


@pytest.fixture(scope="module", params=READABLE)
def site(request, site_of, files):
    site = site_of(request.param)
    site.put(in_folder("read", files))
    return site


def open_on(site, key):
    return sogstream.open(site.url(f"read/{key}"), storage_options=site.options)


@pytest.mark.parametrize(
    ("key", "parts"),
    [
        ("large.sog", [LARGE]),
        ("folder", [FIRST]),
        ("streamed/lod-meta.json", [FIRST, SECOND]),
        ("store.zarr", [SECOND]),
    ],
    ids=["bundle", "folder", "streamed", "store"],
)
def test_every_kind_of_scene_is_read(site, key, parts):
    assert holds(open_on(site, key), *parts)


def test_many_threads_read_at_once(site):
    scene = open_on(site, "large.sog")
    with dask.config.set({"sogstream.cache-size": 0}):
        [found] = dask.compute({name: scene[name] for name in scene.fields}, num_workers=8)
    for name, values in oracle.decode(LARGE).items():
        np.testing.assert_allclose(found[name], values, 1e-5, 1e-6)


def test_a_glob_finds_its_matches_in_order(site):
    if site.base.startswith("http"):  # there are no listings, so a star is a star
        with pytest.raises(sogstream.NotFoundError, match=r"\*\.sog"):
            sogstream.open_many(site.url("read/many/*.sog"), storage_options=site.options)
        return
    many = sogstream.open_many(site.url("read/many/*.sog"), storage_options=site.options)
    assert holds(many.select("opacities"), FIRST, SECOND)


def test_a_whole_store_has_no_errors(site):
    assert errors_of(site.url("read/store.zarr"), storage_options=site.options) == []


def test_a_missing_scene_is_named_without_secrets(site):
    with pytest.raises(sogstream.NotFoundError, match=r"absent\.sog") as caught:
        open_on(site, "absent.sog")
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("key", ["many/a.sog", "folder/meta.json"])
def test_a_cache_in_front(site, key, tmp_path):
    url, options = site.cached(f"read/{key}", tmp_path)
    assert holds(sogstream.open(url, storage_options=options).select("opacities"), FIRST)
    assert files_in(tmp_path)


def test_a_scene_pickles(site):
    if "ssl" in site.options:
        pytest.skip("an SSL context does not pickle")
    scene = open_on(site, "large.sog").select("opacities")
    assert holds(pickle.loads(pickle.dumps(scene)), LARGE)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_scenes_are_read_on_both_sides_of_a_fork(site):
    bundle, store = open_on(site, "large.sog").select("means"), open_on(site, "store.zarr")

    def read():
        assert holds(bundle, LARGE)
        assert holds(store.select("opacities"), SECOND)

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    try:
        read()
        child.join(20)
        assert child.exitcode == 0
    finally:
        child.kill()
    assert holds(bundle, LARGE)  # the child has not closed the parent's connection
