import os
from contextlib import ExitStack

import pytest

import sogstream
from tests.io import sites
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, zip_bytes


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def files():
    """A scene's files. Each image of splats is larger than the tail that `open` fetches."""
    return make_scene(12_000, bands=1).files()


@pytest.fixture(scope="session")
def other_files():
    return make_scene(12_000, bands=1, seed=1).files()


@pytest.fixture(scope="session")
def expected(files):
    return sogstream.open(zip_bytes(files)).read()


@pytest.fixture
def site(tmp_path, files):
    """A folder with the scene as `scan.sog` and as `scan/`, published a day ago."""
    root = tmp_path / "site"
    for name, data in {"scan.sog": zip_bytes(files), **in_folder("scan", files)}.items():
        path = write_file(root / name, data)
        yesterday = path.stat().st_mtime - 86_400
        os.utime(path, (yesterday, yesterday))
    return root


@pytest.fixture
def server(site):
    with Server(site) as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, recorded instead of slept."""
    waits = []
    monkeypatch.setattr("sogstream.io.http_client.sleep", waits.append)
    return waits


@pytest.fixture(scope="session")
def site_of(request, tmp_path_factory):
    """Gives the one Site of a kind, started when first asked for. Each test has its own folder."""
    started = {}
    with ExitStack() as stack:

        def site_of(kind):
            if kind not in started:
                folder = tmp_path_factory.mktemp(f"site-{kind}")
                started[kind] = stack.enter_context(sites.start(kind, folder, request))
            return started[kind]

        yield site_of


def in_folder(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}
