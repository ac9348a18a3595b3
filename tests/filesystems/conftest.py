import os
from contextlib import ExitStack

import pytest

from tests.filesystems import sites


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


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
