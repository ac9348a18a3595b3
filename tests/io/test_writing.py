"""The same writes and failed overwrites on every filesystem."""

import gc
import io

import numpy as np
import pyarrow.parquet
import pytest
from plyfile import PlyData

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, failing_scene, holds, in_folder
from tests.io.sites import WRITABLE, files_in
from tests.support import oracle
from tests.support.synthetic import make_scene


@pytest.fixture(params=WRITABLE)
def site(request, site_of):
    return site_of(request.param)


@pytest.fixture
def folder(tmp_path):
    """A name for the test's own folder on the site. fsspec could take it for a pattern."""
    return f"{tmp_path.name}/scans [1]"


def x_column(suffix, data):
    if suffix == "ply":
        return PlyData.read(io.BytesIO(data))["vertex"]["x"]
    return pyarrow.parquet.read_table(io.BytesIO(data))["x"].to_numpy()


@pytest.mark.parametrize("suffix", ["ply", "parquet"])
def test_a_file_is_written_kept_and_replaced(site, folder, suffix, tmp_path):
    def write(scene, **options):
        url = site.url(f"{folder}/new/a.{suffix}")
        getattr(scene, f"to_{suffix}")(url, storage_options=site.options, **options)

    def assert_holds(synthetic):
        [(name, data)] = site.files(folder).items()
        assert name == f"new/a.{suffix}"
        expected = oracle.decode(synthetic)["means"][:, 0]
        np.testing.assert_allclose(x_column(suffix, data), expected, 1e-5, 1e-6)

    write(as_scene(FIRST))
    assert_holds(FIRST)
    with pytest.raises(sogstream.ExistsError):
        write(as_scene(SECOND))
    with pytest.raises(sogstream.SourceError, match=r"sh0\.webp"):
        write(failing_scene(tmp_path), overwrite=True)
    assert_holds(FIRST)
    write(as_scene(SECOND), overwrite=True)
    assert_holds(SECOND)


def test_a_file_that_fails_never_appears(site, folder, tmp_path):
    with pytest.raises(sogstream.SourceError, match=r"sh0\.webp"):
        url = site.url(f"{folder}/a.parquet")
        failing_scene(tmp_path).to_parquet(url, storage_options=site.options)
    assert site.files(folder) == {}


def test_a_store_is_written_kept_and_replaced(site, folder, tmp_path):
    url, options = site.url(f"{folder}/new/a.zarr"), {"storage_options": site.options}
    as_scene(FIRST).to_zarr(url, **options)
    assert holds(sogstream.open(url, **options), FIRST)
    with pytest.raises(sogstream.ExistsError):
        as_scene(SECOND).to_zarr(url, **options)
    if url.startswith("hf:"):  # the hub's folders are never replaced
        return

    with pytest.raises(sogstream.SourceError, match=r"sh0\.webp"):
        failing_scene(tmp_path / "source").to_zarr(url, overwrite=True, **options)
    assert holds(sogstream.open(url, **options), FIRST)

    # With fewer arrays and chunks than before, so that what is left of the old store shows.
    smaller = as_scene(SECOND, ["opacities"], chunks=60)
    smaller.to_zarr(url, overwrite=True, **options)
    assert holds(sogstream.open(url, **options), SECOND)
    smaller.to_zarr(tmp_path / "clean/new/a.zarr")
    assert site.files(folder).keys() == files_in(tmp_path / "clean").keys()


def test_other_files_and_the_source_are_never_replaced(site, folder, tmp_path):
    as_scene(FIRST, ["opacities"], chunks=60).to_zarr(tmp_path / "a.zarr")
    files = files_in(tmp_path) | {"mine/notes": b"mine"}
    site.put(in_folder(folder, files))
    options = {"storage_options": site.options}
    scene = sogstream.open(site.url(f"{folder}/a.zarr"), **options)[:10]
    reasons = {"a.zarr": "is the source", "mine": "did not write", "mine/notes": "file"}
    for name, reason in reasons.items():
        with pytest.raises(sogstream.ExistsError, match=reason):
            scene.to_zarr(site.url(f"{folder}/{name}"), overwrite=True, **options)
    assert site.files(folder) == files


def test_a_batch_within_one_filesystem_is_skipped_when_run_again(site, tmp_path):
    folder = tmp_path.name
    site.put({f"{folder}/a.sog": FIRST.bundle_bytes(), f"{folder}/b.sog": SECOND.bundle_bytes()})
    options = {"storage_options": site.options, "dest_storage_options": site.options}
    for status in "written", "skipped":
        outcomes = sogstream.convert_many(
            site.url(f"{folder}/*.sog"), site.url(f"{folder}/out"), to="ply", **options
        )
        assert [(outcome.status, outcome.error) for outcome in outcomes] == [(status, None)] * 2
    assert sorted(site.files(f"{folder}/out")) == ["a.ply", "b.ply"]


def test_a_file_of_several_pieces_on_s3(s3, tmp_path):
    scene = sogstream.open(make_scene(30_000, bands=3).bundle_bytes(), chunks=10_000)
    options = {"storage_options": s3.storage_options | {"default_block_size": 5 * 2**20}}
    url = s3.put("pieces/a.ply", b"old")

    def interrupt(fraction):
        if fraction > 0.9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scene.to_ply(url, overwrite=True, progress=interrupt, **options)
    gc.collect()  # a file that is collected open would be sent
    assert s3.fs.cat_file(url) == b"old"
    assert "Uploads" not in s3.fs.call_s3(
        "list_multipart_uploads", Bucket=s3.bucket, Prefix="pieces"
    )
    scene.to_ply(url, overwrite=True, **options)
    scene.to_ply(tmp_path / "a.ply")
    assert s3.fs.cat_file(url) == (tmp_path / "a.ply").read_bytes()
