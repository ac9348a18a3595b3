"""No writer replaces what its source is read from, however the two are named."""

import os
import shutil
import sys
import tarfile
import zipfile

import pytest

import sogstream
from tests.io.scenes import FIRST, SECOND, as_scene, holds
from tests.support.stores import tree
from tests.support.synthetic import write_streamed

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="needs links")


def assert_refused(source, target, folder, **options):
    before = tree(folder)
    with pytest.raises(sogstream.ExistsError, match="the source"):
        sogstream.convert(source, target, overwrite=True, **options)
    assert tree(folder) == before


@pytest.mark.parametrize(
    "chain",
    ["tar://a.sog::{}", "tar://a.sog::file://{}", "zip://meta.json::tar://a.sog::{}"],
)
def test_a_tar_that_holds_the_source_stays(chain, tmp_path):
    with tarfile.open(archive := tmp_path / "scans.ply", "w") as tar:
        tar.add(FIRST.write_bundle(tmp_path / "in/a.sog"), "a.sog")
    assert_refused(chain.format(archive), archive, tmp_path)
    sogstream.convert(chain.format(archive), tmp_path / "a.zarr")
    assert holds(sogstream.open(tmp_path / "a.zarr"), FIRST)


def test_a_zip_that_is_read_through_a_cache_stays(tmp_path):
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(archive := tmp_path / "in/scans.sog", "w") as opened:
        opened.writestr("a.sog", FIRST.bundle_bytes())
    options = {"storage_options": {"cache_storage": str(tmp_path / "cache")}}
    assert_refused(f"zip://a.sog::simplecache::{archive}", archive, tmp_path / "in", **options)


def test_a_tar_in_a_bucket_stays(s3, tmp_path):
    with tarfile.open(tmp_path / "scans.tar", "w") as tar:
        tar.add(FIRST.write_bundle(tmp_path / "a.sog"), "a.sog")
    url = s3.put("origins/scans.ply", data := (tmp_path / "scans.tar").read_bytes())
    scene = sogstream.open(f"tar://a.sog::{url}", storage_options={"s3": s3.storage_options})
    with pytest.raises(sogstream.ExistsError, match="the source"):
        scene.to_ply(url, overwrite=True, storage_options=s3.storage_options)
    assert s3.fs.cat_file(url) == data


@needs_links
@pytest.mark.parametrize("part", ["0_0", "1_0"], ids=["the level read", "another level"])
@pytest.mark.parametrize("suffix", ["", ".sog"], ids=["folder", "bundle"])
def test_a_linked_part_stays(part, suffix, tmp_path):
    index = write_streamed(tmp_path / "site", [[FIRST], [SECOND]], bundled=bool(suffix))
    link, real = index.parent / f"{part}{suffix}", tmp_path / f"real{suffix}"
    link.rename(real)
    link.symlink_to(real)
    assert_refused(index, real, tmp_path, to="sog")


@needs_links
@pytest.mark.parametrize("name", ["real/meta.json", "real/lod-meta.json", "real/a.zarr"])
def test_a_result_that_the_source_links_to_file_by_file_stays(name, tmp_path):
    sogstream.convert(write_streamed(tmp_path / "in", [[FIRST]]), tmp_path / name)
    shutil.copytree(
        tmp_path / "real",
        tmp_path / "links",
        copy_function=lambda old, new: (shutil.copy if old.endswith(".json") else os.symlink)(
            old, new
        ),
    )
    assert_refused(tmp_path / name.replace("real", "links"), tmp_path / name, tmp_path)


def test_another_name_of_the_same_file_is_the_source(tmp_path):
    source = FIRST.write_bundle(tmp_path / "scan.sog")
    if not (other := tmp_path / "Scan.sog").exists():
        other.hardlink_to(source)  # which is how a disk that ignores case shows the file
    assert_refused(source, other, tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.ply", "b.sog", "a.zarr", "b/meta.json"])
@pytest.mark.parametrize("source", ["a.sog", "meta.json"])
def test_results_beside_the_source_are_written_and_replaced(source, name, tmp_path):
    FIRST.write_folder(tmp_path)
    SECOND.write_bundle(tmp_path / "a.sog")
    for _ in range(2):
        assert sogstream.convert(tmp_path / source, tmp_path / name, overwrite=True).count == 60


def test_each_of_joined_scenes_stays(tmp_path):
    as_scene(FIRST).to_zarr(tmp_path / "a.zarr")
    joined = sogstream.open_many([as_scene(SECOND), tmp_path / "a.zarr"])
    with pytest.raises(sogstream.ExistsError, match="the source"):
        joined.to_zarr(tmp_path / "a.zarr", overwrite=True)
    assert holds(sogstream.open(tmp_path / "a.zarr"), FIRST)
