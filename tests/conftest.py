import os

import dask
import pytest
from hypothesis import HealthCheck, settings

from tests.support.s3 import s3_server

pytest_plugins = ["tests.support.fixtures"]

# On Python 3.11, the profiler of a dask worker now and then freezes it.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
dask.config.refresh()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def s3():
    """One bucket for all tests, so each keeps to keys of its own."""
    with s3_server() as server:
        yield server
