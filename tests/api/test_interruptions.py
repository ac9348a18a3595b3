"""After a real kill or fault nothing looks finished, and the same command finishes the work."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import fsspec
import pytest
import xarray as xr
import zarr

import sogstream
from tests.support import command
from tests.support.server import Server
from tests.support.stores import assert_same_scene, tree, write_even_parts
from tests.support.synthetic import make_scene

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and rlimits")

# Two parts of four chunks each.
OPTIONS = {"chunks": 25, "fields": ["means", "quats"]}
FLAGS = ["--chunks", "25", "--fields", "means,quats"]
LATE_IMAGE = "sog/0_1/quats.webp"


class Destination:
    """A folder of its own, on disk or on S3, with a store's name in it."""

    def __init__(self, folder, options):
        self.folder, self.store, self.options = folder, f"{folder}/a.zarr", options
        self.flags = ["--dest-storage-options", json.dumps(options)]
        self.fs, self._root = fsspec.url_to_fs(folder, **options, use_listings_cache=False)

    def files(self):
        return {path.removeprefix(f"{self._root}/") for path in self.fs.find(self._root)}

    def has_first_part(self):
        folders = ["means/c/{}/0", "quats/c/{}/0"]
        wanted = {f"a.zarr/{key.format(index)}" for key in folders for index in range(4)}
        return wanted <= self.files()

    def convert(self, source, **options):
        sogstream.convert(
            source, self.store, dest_storage_options=self.options, **{**OPTIONS, **options}
        )

    def open(self):
        return sogstream.open(self.store, storage_options=self.options)

    def assert_unfinished(self):
        with pytest.raises(sogstream.FormatError, match="unfinished store"):
            self.open()
        options = {"storage_options": self.options} if self.options else {}
        with pytest.raises(FileNotFoundError):
            zarr.open_group(self.store, mode="r", **options)
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(self.store, **options)

    def assert_holds(self, source):
        """The scene's values, and no file but the store's."""
        assert_same_scene(self.open(), sogstream.open(source).select(OPTIONS["fields"]))
        arrays = {"zarr.json", "means", "quats", "block-bounds"}
        assert {"/".join(key.split("/")[:2]) for key in self.files()} == {
            f"a.zarr/{name}" for name in arrays
        }
        assert len(self.files()) == 22
        assert not self.fs.exists(f"{self._root}/a.zarr/sogstream-unfinished")


@pytest.fixture(params=["disk", "s3"])
def destination(request, tmp_path):
    if request.param == "disk":
        return Destination(str(tmp_path / "out"), {})
    s3 = request.getfixturevalue("s3")
    return Destination(s3.url(tmp_path.name), s3.storage_options)


@pytest.fixture
def source(tmp_path):
    return write_even_parts(tmp_path / "sog", 2, 100)


@pytest.fixture
def server(source, tmp_path):
    with Server(tmp_path) as server:
        yield server


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def stalled_on(server, path, *arguments):
    """A conversion in a process of its own, once it waits for this file for ever."""
    asked, released = threading.Event(), threading.Event()

    def hold(request):
        if request.path == path:
            asked.set()
            released.wait()

    server.switches.before = hold
    process = subprocess.Popen(
        # Each image of the stalled part may hold up a thread.
        [*command.COMMAND, "convert", *map(str, arguments), "--threads", "8"],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        try:
            wait_until(lambda: asked.is_set() or process.poll() is not None)
            assert asked.is_set(), process.stderr.read()
            yield process
        finally:
            process.kill()
            server.switches.before = None
            released.set()


def end(process, how):
    process.send_signal(how)
    errors = process.communicate(timeout=60)[1]
    if how == signal.SIGINT:
        assert process.returncode == 130
        assert errors.strip() == "Interrupted. The same command finishes the work."


def images_asked(server):
    return [request.path for request in server.requests if request.path.endswith(".webp")]


def fail_midway(server, destination):
    """The source is lost after its first part was written."""

    def lose(request):
        if request.path == LATE_IMAGE:
            wait_until(destination.has_first_part)

    image = server.folder / LATE_IMAGE
    image.rename(image.with_suffix(".lost"))
    server.switches.before = lose
    with pytest.raises(sogstream.NotFoundError, match=LATE_IMAGE):
        destination.convert(server.url("sog/lod-meta.json"))
    server.switches.before = None
    image.with_suffix(".lost").rename(image)


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "lost source"])
def test_the_same_command_finishes_the_store(fault, source, server, destination):
    url = server.url("sog/lod-meta.json")
    if fault == "lost source":
        fail_midway(server, destination)
    else:
        arguments = url, destination.store, *FLAGS, *destination.flags
        with stalled_on(server, LATE_IMAGE, *arguments) as process:
            wait_until(destination.has_first_part)
            end(process, signal.Signals[fault])
        assert images_asked(server).count(LATE_IMAGE) == 1  # it did not sit out the retries
    destination.assert_unfinished()

    server.reset()
    destination.convert(url)
    assert {path.split("/")[1] for path in images_asked(server)} == {"0_1"}
    destination.assert_holds(source)


@pytest.mark.parametrize("name", ["a.zarr", "a.ply", "a.parquet"])
def test_a_full_disk(name, tmp_path):
    import resource

    source = make_scene(2000, bands=2).write_bundle(tmp_path / "a.sog")
    result = command.run(
        *("convert", source, tmp_path / "out" / name),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"{name} cannot be written" in line
    assert "File too large" in line
    assert os.listdir(tmp_path / "out") == ([name] if name == "a.zarr" else [])
    assert not (tmp_path / "out" / name / "zarr.json").exists()

    for folder in "out", "clean":
        sogstream.convert(source, tmp_path / folder / name)
    assert tree(tmp_path / "out") == tree(tmp_path / "clean")


@pytest.mark.parametrize(
    ("method", "key"),
    [("PUT", "quats/c/5/0"), ("PUT", "a.zarr/zarr.json"), ("DELETE", "job.json")],
    ids=["a chunk", "the root", "cleaning up"],
)
@pytest.mark.parametrize("destination", ["s3"], indirect=True)
def test_a_full_bucket(method, key, source, destination, s3, monkeypatch):
    def full(request):
        return 507 if request.method == method and request.path.endswith(key) else None

    with monkeypatch.context() as patch:
        patch.setattr(s3, "before", full)
        with pytest.raises(sogstream.DestinationError, match=r"a\.zarr cannot be written"):
            destination.convert(source)
    assert ("a.zarr/zarr.json" in destination.files()) == (method == "DELETE")
    destination.convert(source)
    destination.assert_holds(source)


def test_another_request_never_mixes_in(source, server, destination, tmp_path):
    fail_midway(server, destination)
    other = write_even_parts(tmp_path / "other", 2, 100, version=3)
    url = server.url("sog/lod-meta.json")
    for address, options in (other, {}), (url, {"compress": True}), (url, {"chunks": 26}):
        with pytest.raises(sogstream.ExistsError, match="another source or other options"):
            destination.convert(address, **options)
    destination.convert(other, overwrite=True)
    destination.assert_holds(other)


@pytest.mark.parametrize("destination", ["disk"], indirect=True)
def test_a_part_that_changed_meanwhile_is_written_again(source, server, destination):
    fail_midway(server, destination)
    make_scene(100, seed=99).write_folder(source.parent / "0_0")
    zarr.open_group(destination.store)  # a curious user; this leaves an empty root
    destination.convert(server.url("sog/lod-meta.json"))
    destination.assert_holds(source)


@pytest.mark.parametrize("destination", ["disk"], indirect=True)
def test_a_killed_overwrite_leaves_the_old_store_whole(source, server, destination):
    destination.convert(source, fields=["opacities"])
    before, url = tree(destination.store), server.url("sog/lod-meta.json")
    with stalled_on(server, LATE_IMAGE, url, destination.store, *FLAGS, "--overwrite") as process:
        end(process, signal.SIGKILL)
    assert tree(destination.store) == before
    destination.convert(url, overwrite=True)
    destination.assert_holds(source)


@pytest.mark.parametrize(
    ("stalled", "how"),
    [
        ("sog/lod-meta.json", signal.SIGINT),
        (LATE_IMAGE, signal.SIGINT),
        (LATE_IMAGE, signal.SIGKILL),
    ],
    ids=["Ctrl-C while opening", "Ctrl-C while writing", "SIGKILL"],
)
def test_an_interrupted_batch_of_files(stalled, how, server, tmp_path):
    url, out = server.url("sog/lod-meta.json"), tmp_path / "out"
    out.mkdir()
    with stalled_on(server, stalled, url, out, "--to", "ply") as process:
        end(process, how)
    assert [request.path for request in server.requests].count(stalled) == 1
    assert not list(out.glob("*" if how == signal.SIGINT else "*.ply"))
    assert [outcome.status for outcome in sogstream.convert_many(url, out, to="ply")] == ["written"]
    assert os.listdir(out) == ["sog.ply"]


def test_the_pieces_of_a_killed_upload_are_cleared_away(source, s3):
    def uploads():
        listed = s3.fs.call_s3("list_multipart_uploads", Bucket=s3.bucket, Prefix="killed/")
        return [upload["Key"] for upload in listed.get("Uploads", ())]

    for key in "killed/a.ply", "killed/a.ply.mine":
        s3.fs.call_s3("create_multipart_upload", Bucket=s3.bucket, Key=key)
    sogstream.convert(source, s3.url("killed/a.ply"), dest_storage_options=s3.storage_options)
    assert uploads() == ["killed/a.ply.mine"]
