from collections import Counter

import dask
import pytest

import sogstream
from tests.scene.kinds import KINDS, make_cases
from tests.store.scenes import write_even_parts
from tests.support.server import Server


@pytest.fixture(scope="package")
def cases(tmp_path_factory):
    return make_cases(tmp_path_factory.mktemp("kinds"))


@pytest.fixture(params=KINDS)
def case(request, cases):
    return cases[request.param]


@pytest.fixture(scope="package")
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
