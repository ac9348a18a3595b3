"""Fixtures for the tests of the Scene and of its ways out."""

from collections import Counter
from pathlib import PurePosixPath

import dask.config
import pytest

from sogstream.formats.sog import images
from tests.scene.kinds import KINDS, make_cases, make_parts
from tests.support.server import Server
from tests.support.synthetic import write_streamed

__all__ = ["case", "cases", "decodes", "no_cache", "served", "site"]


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
