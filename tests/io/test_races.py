"""Two writers to one name on S3, where nothing can be locked."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, holds


def race(s3, monkeypatch, write, head_start):
    """The error, or None, of two writers. The second runs whole during a request of the first."""
    changes, held, released = itertools.count(), threading.Event(), threading.Event()

    def hold(request):
        if request.method in ("PUT", "POST") and next(changes) == head_start:
            held.set()
            released.wait(60)

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(s3, "before", hold)
        first = pool.submit(write, FIRST)
        first.add_done_callback(lambda _: held.set())
        held.wait(60)
        patch.setattr(s3, "before", None)
        try:
            second = pool.submit(write, SECOND).exception()
        finally:
            released.set()
        errors = [first.exception(), second]
    assert all(error is None or isinstance(error, sogstream.DestinationError) for error in errors)
    return errors


@pytest.mark.parametrize("head_start", [0, 1, 2, 4])
def test_one_store_is_whole_and_the_loser_is_told(s3, monkeypatch, head_start, tmp_path):
    url, options = s3.url(f"{tmp_path.name}/a.zarr"), {"storage_options": s3.storage_options}

    def write(synthetic):
        as_scene(synthetic, ["opacities"]).to_zarr(url, **options)

    errors = race(s3, monkeypatch, write, head_start)
    assert errors.count(None) == 1
    assert holds(sogstream.open(url, **options), (FIRST, SECOND)[errors.index(None)])


@pytest.mark.parametrize("head_start", [0, 2, 6, 7, 10])
def test_two_overwrites_leave_no_mixture_that_reads(s3, monkeypatch, head_start, tmp_path):
    url, options = s3.url(f"{tmp_path.name}/a.zarr"), {"storage_options": s3.storage_options}

    def write(synthetic):
        as_scene(synthetic, ["opacities"]).to_zarr(url, overwrite=True, **options)

    write(FIRST)
    errors = race(s3, monkeypatch, write, head_start)
    try:
        scene = sogstream.open(url, **options)
        assert holds(scene, FIRST) or holds(scene, SECOND)
    except sogstream.SogError:
        assert head_start > 7 or None not in errors  # the first was not moving its files in yet
        write(SECOND)  # whatever the race left, one more overwrite mends
        assert holds(sogstream.open(url, **options), SECOND)


def test_the_loser_of_a_file_is_told(s3, monkeypatch, tmp_path):
    url = s3.url(f"{tmp_path.name}/a.ply")

    def write(synthetic):
        as_scene(synthetic).to_ply(url, storage_options=s3.storage_options)

    errors = race(s3, monkeypatch, write, 0)
    assert errors.count(None) == 1
    as_scene((FIRST, SECOND)[errors.index(None)]).to_ply(tmp_path / "a.ply")
    assert s3.fs.cat_file(url) == (tmp_path / "a.ply").read_bytes()


def test_a_resumed_takeover_keeps_no_chunk_of_the_displaced_writer(tmp_path):
    url = f"memory://{tmp_path.name}/a.zarr"

    def interrupt(_):
        raise KeyboardInterrupt

    def displace(_):
        if not displaced:
            displaced.append(True)
            with pytest.raises(KeyboardInterrupt):
                as_scene(SECOND).to_zarr(url, overwrite=True, progress=interrupt)

    displaced = []
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(sogstream.DestinationError, match="taken over"):
            as_scene(FIRST).to_zarr(url, progress=displace)
        as_scene(SECOND).to_zarr(url)
    assert holds(sogstream.open(url), SECOND)


@pytest.mark.parametrize("head_start", [0, 6, 7, 11, 12])
def test_one_sog_folder_is_whole_and_the_loser_is_told(s3, monkeypatch, head_start, tmp_path):
    url, options = s3.url(f"{tmp_path.name}/scene"), {"storage_options": s3.storage_options}

    def write(synthetic):
        sogstream.open(synthetic.bundle_bytes()).to_sog(url, **options)

    errors = race(s3, monkeypatch, write, head_start)
    assert errors.count(None) == 1
    assert holds(sogstream.open(url, **options), (FIRST, SECOND)[errors.index(None)])
