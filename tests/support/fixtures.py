"""The fixtures that tests of several folders share."""

from collections import Counter
from pathlib import PurePosixPath

import dask.config
import pytest

import sogstream
from sogstream.formats.sog import images
from tests.support.bucket import upload, write_bucket
from tests.support.kinds import KINDS, make_cases, make_parts
from tests.support.server import Server
from tests.support.stores import write_even_parts
from tests.support.synthetic import write_streamed


class Site(Server):
    """Serves `make_parts` as the streamed scene `lod-meta.json`, in the folders `0_0` to `0_3`."""

    def images(self):
        """How often each image was asked for since the last call, as `folder/stem`."""
        paths = [PurePosixPath(request.path) for request in self.requests]
        self.reset()
        return Counter(str(path.with_suffix("")) for path in paths if path.suffix == ".webp")


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return make_cases(tmp_path_factory.mktemp("kinds"))


@pytest.fixture(params=KINDS)
def case(request, cases):
    return cases[request.param]


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_streamed(folder, [make_parts()])
    return folder


@pytest.fixture
def site(served):
    with Site(served) as server:
        yield server


@pytest.fixture
def no_cache():
    with dask.config.set({"sogstream.cache-size": 0}):
        yield


@pytest.fixture
def decodes(monkeypatch):
    """The file names of the images as they are decoded."""
    names, decode = [], images.decode

    def spy(data, name, *arguments, **options):
        names.append(name.rpartition("/")[2].removesuffix(".webp"))
        return decode(data, name, *arguments, **options)

    monkeypatch.setattr(images, "decode", spy)
    return names


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """Four parts of 250 splats with one band, 3 apart along x."""
    return write_even_parts(tmp_path_factory.mktemp("parts"), 4, 250, bands=1)


@pytest.fixture
def scene(index):
    return sogstream.open(index, chunks=100)


@pytest.fixture
def remote(index):
    """That scene over HTTP with no cache, and a function that counts the images fetched since."""
    with Server(index.parent) as server, dask.config.set({"sogstream.cache-size": 0}):

        def fetched():
            paths = [request.path for request in server.requests if request.path.endswith(".webp")]
            server.reset()
            return Counter(paths)

        yield sogstream.open(server.url(index.name), chunks=100), fetched


@pytest.fixture
def root(tmp_path):
    return write_bucket(tmp_path / "in")


@pytest.fixture(scope="session")
def prefix(s3, tmp_path_factory):
    """The same bucket on S3, which no test changes."""
    return upload(s3, write_bucket(tmp_path_factory.mktemp("bucket")), "nested")
