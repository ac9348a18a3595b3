"""Zarr store objects as sources and destinations."""

import icechunk
import numpy as np
import pytest
import xarray
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, errors_of, failing_scene, holds


@pytest.fixture
def repository(tmp_path):
    storage = icechunk.local_filesystem_storage(str(tmp_path / "repository"))
    return icechunk.Repository.create(storage)


@pytest.mark.parametrize("layout", [{}, {"packed": True}], ids=["float", "packed"])
def test_each_icechunk_commit_keeps_its_scene(repository, layout):
    commits = []
    for synthetic in FIRST, SECOND:
        session = repository.writable_session("main")
        as_scene(synthetic).to_zarr(session.store, overwrite=bool(commits), **layout)
        commits.append(session.commit("a scan"))
    for commit, synthetic in zip(commits, (FIRST, SECOND), strict=True):
        store = repository.readonly_session(snapshot_id=commit).store
        assert holds(sogstream.open(store), synthetic)
        assert errors_of(store, deep=True) == []


def test_zarr_reads_what_was_written_to_icechunk(repository):
    scene, session = as_scene(FIRST), repository.writable_session("main")
    scene.to_zarr(session.store)
    session.commit("a scan")
    group = zarr.open_group(repository.readonly_session("main").store, mode="r")
    np.testing.assert_array_equal(group["means"][:], scene.read("means")["means"])


def test_a_session_is_extended_through_xarray(repository):
    store = repository.writable_session("main").store
    as_scene(FIRST).to_zarr(store)
    dataset = xarray.open_zarr(store, consolidated=False)
    sogstream.from_arrays(dataset.assign(half=dataset.opacities / 2)).to_zarr(store, overwrite=True)
    assert holds(sogstream.open(store).select(["means", "opacities"]), FIRST)
    assert "half" in sogstream.open(store).fields


def test_a_read_only_session_is_refused(repository):
    with pytest.raises(sogstream.DestinationError):
        as_scene(FIRST).to_zarr(repository.readonly_session("main").store)


def test_a_zip_store_is_written_and_read(tmp_path):
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        as_scene(FIRST).to_zarr(store)
        with pytest.raises(sogstream.ExistsError, match="cannot delete"):
            as_scene(SECOND).to_zarr(store, overwrite=True)
    unopened = ZipStore(tmp_path / "a.zip", mode="r")
    assert holds(sogstream.open(unopened), FIRST)
    assert errors_of(unopened, deep=True) == []
    unopened.close()


@pytest.mark.parametrize("kind", ["memory", "local", "icechunk"])
def test_a_failed_overwrite_of_a_store_object_leaves_the_old_scene(kind, repository, tmp_path):
    others = {"memory": MemoryStore(), "icechunk": repository.writable_session("main").store}
    store = others.get(kind, LocalStore(tmp_path / "a.zarr"))
    as_scene(FIRST).to_zarr(store)
    with pytest.raises(sogstream.SourceError, match=r"sh0\.webp"):
        failing_scene(tmp_path / "source").to_zarr(store, overwrite=True)
    assert holds(sogstream.open(store), FIRST)
    as_scene(SECOND).to_zarr(store, overwrite=True)
    assert holds(sogstream.open(store), SECOND)
