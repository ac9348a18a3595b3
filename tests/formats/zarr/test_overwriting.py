"""`overwrite` replaces only what sogstream wrote, and two writers cannot mix."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
import zarr
from zarr.storage import FsspecStore

import sogstream
from tests.support.server import Server
from tests.support.stores import assert_same_scene, tree
from tests.support.synthetic import make_scene, write_file


@pytest.fixture
def small(mixed):
    return mixed[:40].select(["means", "opacities"])


@pytest.mark.parametrize("key", ["notes.txt", "means/notes.txt", "mine/c/0", "mine/zarr.json"])
@pytest.mark.parametrize("in_a_store", [False, True])
def test_other_files_are_never_removed(small, key, in_a_store, tmp_path):
    if in_a_store:
        small.to_zarr(tmp_path / "a.zarr")
    write_file(tmp_path / "a.zarr" / key, b"mine")
    before = tree(tmp_path)
    with pytest.raises(sogstream.ExistsError, match=f"did not write.*{key}"):
        small.to_zarr(tmp_path / "a.zarr", overwrite=True)
    assert tree(tmp_path) == before


def test_another_programs_store_is_kept(small, tmp_path):
    zarr.create_group(tmp_path / "a.zarr").create_array("means", shape=(1,), dtype="f4")[0] = 1
    before = tree(tmp_path)
    with pytest.raises(sogstream.ExistsError, match="did not write"):
        small.to_zarr(tmp_path / "a.zarr", overwrite=True)
    assert tree(tmp_path) == before


def test_on_s3_other_files_and_neighbours_stay(small, s3):
    options = {"storage_options": s3.storage_options, "overwrite": True}
    neighbour = s3.put("keep/a.zarr2/means/c/0/0", b"mine")
    small.to_zarr(s3.url("keep/a.zarr"), **options)
    small.select("opacities").to_zarr(s3.url("keep/a.zarr"), **options)
    notes = s3.put("keep/a.zarr/notes.txt", b"mine")
    with pytest.raises(sogstream.ExistsError, match="did not write"):
        small.to_zarr(s3.url("keep/a.zarr"), **options)
    assert s3.fs.cat_file(neighbour) == s3.fs.cat_file(notes) == b"mine"
    assert len(s3.fs.find(s3.url("keep"))) == 5


@pytest.mark.parametrize(
    ("source", "destination"),
    [("a.zarr", "a.zarr"), ("a.zarr", "link"), ("sog", "sog"), ("b", "b"), ("b", ".")],
)
def test_the_source_is_never_replaced(small, source, destination, tmp_path):
    small.to_zarr(tmp_path / "a.zarr")
    (tmp_path / "link").symlink_to("a.zarr")
    make_scene(5).write_folder(tmp_path / "sog")
    make_scene(5).write_bundle(tmp_path / "b")
    before = tree(tmp_path)
    with pytest.raises(sogstream.ExistsError, match="is the source"):
        sogstream.open(tmp_path / source)[:3].to_zarr(tmp_path / destination, overwrite=True)
    assert tree(tmp_path) == before


def test_a_source_under_another_address_is_never_replaced(small, s3):
    url, options = s3.url("alias.zarr"), {"storage_options": s3.storage_options}
    small.to_zarr(url, **options)
    alias = FsspecStore.from_url(url, s3.storage_options)
    with pytest.raises(sogstream.ExistsError, match="is the source"):
        sogstream.open(alias)[:3].to_zarr(url, overwrite=True, **options)
    assert_same_scene(sogstream.open(url, **options), small)


def test_a_failed_overwrite_leaves_the_old_store_whole(small, tmp_path):
    source = make_scene(50).write_folder(tmp_path / "sog")
    store = tmp_path / "out/a.zarr"
    small.to_zarr(store)
    before = tree(store)
    (source / "quats.webp").rename(tmp_path / "lost")
    with pytest.raises(sogstream.SogError, match=r"quats\.webp"):
        sogstream.open(source).to_zarr(store, overwrite=True)
    assert tree(store) == before
    (tmp_path / "lost").rename(source / "quats.webp")
    sogstream.open(source).to_zarr(store, overwrite=True)
    assert_same_scene(sogstream.open(store), sogstream.open(source))
    assert os.listdir(store.parent) == ["a.zarr"]


@pytest.mark.parametrize("name", ["a.zarr", "a.ply"])
def test_a_second_writer_is_turned_away(name, tmp_path):
    source = make_scene(50).write_folder(tmp_path / "sog")
    writing, go_on = threading.Event(), threading.Event()

    def hold(request):
        if request.path.endswith(".webp"):
            writing.set()
            go_on.wait(60)

    with Server(tmp_path, before=hold) as server, ThreadPoolExecutor(1) as pool:
        first = pool.submit(sogstream.convert, server.url("sog/meta.json"), tmp_path / "out" / name)
        try:
            assert writing.wait(60)
            with pytest.raises(sogstream.DestinationError, match="another conversion"):
                sogstream.convert(source, tmp_path / "out" / name, fields="means", overwrite=True)
        finally:
            go_on.set()
        assert first.result().count == 50
    assert os.listdir(tmp_path / "out") == [name]


def test_tasks_that_outlive_their_run_cannot_write_into_the_next(mixed, tmp_path):
    """As on a cluster, whose running tasks go on after their client has gone."""
    store, late = tmp_path / "a.zarr", []

    def interrupted(graph, keys, **_):
        late.append((graph, keys))
        raise KeyboardInterrupt

    def then_the_late_ones(graph, keys, **_):
        results = dask.get(graph, keys)
        with pytest.raises(sogstream.DestinationError):
            dask.get(*late[0])
        return results

    with dask.config.set(scheduler=interrupted), pytest.raises(KeyboardInterrupt):
        mixed[:100].to_zarr(store)
    with dask.config.set(scheduler=then_the_late_ones):
        mixed[100:200].to_zarr(store)
    assert_same_scene(sogstream.open(store), mixed[100:200])


def test_on_s3_a_writer_that_was_displaced_does_not_finish(small, s3):
    url, options = s3.url("displaced.zarr"), {"storage_options": s3.storage_options}

    def displaced(graph, keys, **_):
        with dask.config.set(scheduler="sync"):
            small.select("quats").to_zarr(url, overwrite=True, **options)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=displaced), pytest.raises(sogstream.SogError, match="taken"):
        small.to_zarr(url, **options)
    assert_same_scene(sogstream.open(url, **options), small.select("quats"))


def test_an_overwrite_that_was_cut_while_moving_in_trusts_no_chunk(mixed, tmp_path, monkeypatch):
    store, rename = tmp_path / "a.zarr", os.replace
    mixed[:100].to_zarr(store)
    monkeypatch.setattr(os.path, "ismount", lambda path: path == str(store))

    def cut(source, target):
        if target == str(store / "sh0/c/0/0"):
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", cut)
        mixed[100:200].to_zarr(store, overwrite=True)
    (store / "means/c/0/0").write_bytes(b"")
    mixed[100:200].to_zarr(store, overwrite=True)
    assert_same_scene(sogstream.open(store), mixed[100:200])
    assert os.listdir(tmp_path) == ["a.zarr"]


@pytest.mark.parametrize("killed", [False, True], ids=["interrupted", "killed"])
def test_a_swap_that_was_cut_gives_the_old_store_back(mixed, killed, tmp_path, monkeypatch):
    store, rename, cuts = tmp_path / "a.zarr", os.rename, []
    mixed[:100].to_zarr(store)

    def cut(source, target):
        if target == str(store) and (killed or not cuts):
            cuts.append(source)
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", cut)
        mixed[100:200].to_zarr(store, overwrite=True)
    assert store.exists() != killed
    with pytest.raises(sogstream.ExistsError):
        mixed[200:300].to_zarr(store)
    assert_same_scene(sogstream.open(store), mixed[:100])
    mixed[100:200].to_zarr(store, overwrite=True)
    assert_same_scene(sogstream.open(store), mixed[100:200])
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_a_root_that_a_power_cut_emptied_is_written_again(small, tmp_path):
    small.to_zarr(store := tmp_path / "a.zarr", spatial=1)
    before = tree(store)
    (store / "zarr.json").write_bytes(b"")
    small.to_zarr(store, spatial=1)
    assert tree(store) == before


def test_an_error_in_a_users_array_leaves_no_staging_folder(small, tmp_path):
    small.to_zarr(tmp_path / "a.zarr")
    before = tree(tmp_path)
    broken = small.assign(label=small.opacities.map_blocks(lambda _: 1 / 0, dtype="f4"))
    with pytest.raises(ZeroDivisionError):
        broken.to_zarr(tmp_path / "a.zarr", overwrite=True)
    assert tree(tmp_path) == before
