"""What each cloud does differently, on moto and on mocks."""

import gzip
import uuid
from contextlib import ExitStack

import pytest
from werkzeug import Response

import sogstream
from tests.io.scenes import FIRST, LARGE, SECOND, as_scene, holds, in_folder
from tests.io.sites import files_in
from tests.support import cloud_mocks, command
from tests.support.cloud_mocks import ACCOUNT, CONTAINER, REPOSITORY
from tests.support.synthetic import make_scene, write_streamed


@pytest.fixture
def cloud(tmp_path):
    """Starts a mock over a dict of files, and gives its root's URL and its storage options."""
    with ExitStack() as stack:

        def start(kind, files, **switches):
            if kind == "az":
                connection = stack.enter_context(cloud_mocks.azure_server(files, **switches))
                return f"az://{CONTAINER}", {"connection_string": connection}
            if kind == "gs":
                options = stack.enter_context(cloud_mocks.gcs_server(files, **switches))
                return f"gs://{CONTAINER}", options
            hub = cloud_mocks.hugging_face_server(files, tmp_path / "home", **switches)
            return f"hf://{REPOSITORY}", {"endpoint": stack.enter_context(hub), "token": "dummy"}

        yield start


@pytest.fixture
def unconditional(s3, monkeypatch):
    """An S3 that, like Backblaze B2, answers 501 to If-None-Match."""
    monkeypatch.setattr(s3, "before", lambda asked: 501 if asked.if_none_match else None)
    return s3


@pytest.mark.parametrize("name", ["a.zarr", "a.sog", "folder"])
def test_an_s3_without_conditional_writes(unconditional, name):
    url, options = unconditional.url(f"501/{name}"), unconditional.storage_options

    def write(synthetic, **how):
        scene = sogstream.open(synthetic.bundle_bytes())
        (scene.to_zarr if ".zarr" in name else scene.to_sog)(url, storage_options=options, **how)

    write(FIRST)
    with pytest.raises(sogstream.ExistsError):
        write(SECOND)
    assert holds(sogstream.open(url, storage_options=options), FIRST)


def test_without_conditional_writes_a_file_that_appears_meanwhile_stays(s3, monkeypatch):
    def before(asked):
        if asked.if_none_match:
            s3.put("501/raced.ply", b"theirs")
            return 501
        return None

    monkeypatch.setattr(s3, "before", before)
    with pytest.raises(sogstream.ExistsError):
        as_scene(FIRST).to_ply(s3.url("501/raced.ply"), storage_options=s3.storage_options)
    assert s3.fs.cat_file(s3.url("501/raced.ply")) == b"theirs"


def test_all_parts_of_an_upload_but_the_last_have_one_size(unconditional, tmp_path):
    s3, block = unconditional, 5 * 2**20  # the least that S3 allows
    scene = sogstream.open(make_scene(50_000, bands=3).bundle_bytes(), chunks=7_001)
    scene.to_ply(tmp_path / "a.ply")
    options = s3.storage_options | {"default_block_size": block}
    scene.to_ply(s3.url("parts.ply"), storage_options=options)
    assert s3.fs.cat_file(s3.url("parts.ply")) == (tmp_path / "a.ply").read_bytes()
    sizes = [
        s3.fs.call_s3("head_object", Bucket=s3.bucket, Key="parts.ply", PartNumber=number)
        for number in (1, 2)
    ]
    assert [part["ContentLength"] for part in sizes] == [block, block]


@pytest.mark.parametrize("name", ["a.sog", "meta.json"])
@pytest.mark.parametrize("encode", [gzip.compress, bytes], ids=["gzip", "labelled only"])
def test_s3_objects_uploaded_with_content_encoding_gzip(s3, name, encode):
    folder = s3.url(uuid.uuid4().hex)
    for path, data in ({name: LARGE.bundle_bytes()} if name == "a.sog" else LARGE.files()).items():
        s3.fs.pipe_file(f"{folder}/{path}", encode(data), ContentEncoding="gzip")
    assert holds(sogstream.open(f"{folder}/{name}", storage_options=s3.storage_options), LARGE)


def test_gzip_on_s3_counts_against_the_limit_once_it_is_undone(s3):
    url = s3.url("swollen/meta.json")
    s3.fs.pipe_file(url, gzip.compress(b"{" + b" " * 2**20), ContentEncoding="gzip")
    with pytest.raises(sogstream.LimitError):
        limits = sogstream.Limits(meta_bytes=2**16)
        sogstream.open(url, storage_options=s3.storage_options, limits=limits)


@pytest.mark.parametrize("kind", ["az", "gs", "hf"])
@pytest.mark.parametrize("name", ["a.sog", "folder"])
def test_a_403_is_an_access_error(cloud, kind, name):
    refusals = []
    files = {"a.sog": LARGE.bundle_bytes(), **in_folder("folder", LARGE.files())}
    root, options = cloud(kind, files, before=lambda _: refusals and Response(status=403))
    scene = sogstream.open(f"{root}/{name}", storage_options=options)
    assert holds(scene, LARGE)
    refusals.append(403)
    with pytest.raises(sogstream.AccessError):
        scene.read()
    with pytest.raises(sogstream.AccessError):
        sogstream.open(f"{root}/{name}", storage_options=options)


def test_an_azure_url_keeps_its_container_and_account(cloud):
    _, options = cloud("az", {"in/a.sog": FIRST.bundle_bytes()})
    root = f"abfss://{CONTAINER}@{ACCOUNT}.dfs.core.windows.net"
    assert sogstream.find(f"{root}/in", storage_options=options) == [f"{root}/in/a.sog"]
    assert holds(sogstream.open(f"{root}/in/a.sog", storage_options=options), FIRST)
    with pytest.raises(sogstream.NotFoundError, match=f"{root}/b.sog"):
        sogstream.open(f"{root}/b.sog", storage_options=options)


def test_a_pending_azure_copy_is_waited_for(cloud):
    files = in_folder("scan", FIRST.files())
    root, options = cloud("az", files, copy_states=["pending", "pending", "success"])
    scene = sogstream.open(SECOND.bundle_bytes())
    scene.to_sog(f"{root}/scan", overwrite=True, storage_options=options)
    assert holds(sogstream.open(f"{root}/scan", storage_options=options), SECOND)


def test_an_azure_copy_that_fails_leaves_the_old_scene(cloud):
    files = in_folder("scan", FIRST.files())
    root, options = cloud("az", files, copy_states=["pending", "failed"])
    scene = sogstream.open(SECOND.bundle_bytes())
    with pytest.raises(sogstream.DestinationError, match=r"did not finish \(failed\)"):
        scene.to_sog(f"{root}/scan", overwrite=True, storage_options=options)
    assert holds(sogstream.open(f"{root}/scan", storage_options=options), FIRST)


@pytest.mark.parametrize("name", ["a.sog", "a.zarr"])
def test_a_zonal_bucket_is_refused_before_anything_changes(cloud, name):
    methods = set()
    root, options = cloud(
        "gs", {}, location_type="zone", before=lambda asked: methods.add(asked.method)
    )
    with pytest.raises(sogstream.DestinationError, match="zonal"):
        sogstream.convert(FIRST.bundle_bytes(), f"{root}/{name}", dest_storage_options=options)
    assert methods == {"GET"}


def test_a_regional_bucket_is_written(cloud, tmp_path):
    root, options = cloud("gs", objects := {})
    as_scene(FIRST).to_ply(f"{root}/a.ply", overwrite=True, storage_options=options)
    as_scene(FIRST).to_ply(tmp_path / "a.ply")
    assert objects == {"a.ply": (tmp_path / "a.ply").read_bytes()}


@pytest.mark.parametrize("bundled", [False, True])
def test_a_streamed_scene_costs_the_hubs_api_nothing_for_each_part(cloud, tmp_path, bundled):
    parts, paths = [make_scene(10, seed=seed) for seed in range(8)], []
    write_streamed(tmp_path / "city", [parts], bundled=bundled)
    files = files_in(tmp_path / "city", "city/")
    root, options = cloud("hf", files, before=lambda asked: paths.append(asked.path))
    assert holds(sogstream.open(f"{root}/city", storage_options=options), *parts)
    assert sum(path.startswith("/api/") for path in paths) <= 4


def test_a_folder_replaced_on_the_hub_is_no_mixture(cloud):
    root, options = cloud("hf", files := in_folder("scan", FIRST.files()))
    scene = sogstream.open(f"{root}/scan", storage_options=options)
    files |= in_folder("scan", SECOND.files())
    with pytest.raises(sogstream.ChangedError):
        scene.read()
    assert holds(sogstream.open(f"{root}/scan", storage_options=options), SECOND)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["a/meta.json", "a/lod-meta.json", "a.zarr"])
def test_a_folder_on_the_hub_is_not_replaced(cloud, tmp_path, name, overwrite):
    sogstream.convert(FIRST.bundle_bytes(), tmp_path / "made" / name)
    files = files_in(tmp_path / "made", "")
    root, options = cloud("hf", now := dict(files))
    how = {"overwrite": overwrite, "dest_storage_options": options}
    with pytest.raises(sogstream.ExistsError, match="never replaced"):
        sogstream.convert(SECOND.bundle_bytes(), f"{root}/{name}", **how)
    assert now == files


def test_options_that_were_meant_for_the_other_side_are_refused(s3, tmp_path):
    source, options = FIRST.write_bundle(tmp_path / "a.sog"), s3.storage_options
    remote, folder = s3.put("sides/b.sog", FIRST.bundle_bytes()), s3.url("sides/out")
    s3.reset()
    for local in (
        source,
        sogstream.open(source),
        f"zip://meta.json::{source}",
        "http://127.0.0.1:9/a.sog",
    ):
        with pytest.raises(sogstream.OptionError, match="pass dest_storage_options"):
            sogstream.convert(local, f"{folder}/a.ply", storage_options=options)
    with pytest.raises(sogstream.OptionError, match="pass dest_storage_options"):
        sogstream.convert_many([source], folder, storage_options=options)
    with pytest.raises(sogstream.OptionError, match="pass storage_options"):
        sogstream.convert(remote, tmp_path / "b.ply", dest_storage_options=options)
    for name in "convert", "preview":
        done = command.run(name, source, f"{folder}/a.png", "--storage-options", '{"anon": true}')
        assert done.returncode and "pass --dest-storage-options" in done.stderr
    assert not s3.requests
    outcomes = sogstream.convert_many([source, remote], folder, to="ply", storage_options=options)
    assert [outcome.status for outcome in outcomes] == ["written", "written"]
