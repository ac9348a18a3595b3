import pytest

from tests.buckets.layout import upload, write_bucket


@pytest.fixture
def root(tmp_path):
    return write_bucket(tmp_path / "in")


@pytest.fixture(scope="session")
def prefix(s3, tmp_path_factory):
    """The same bucket on S3, which no test changes."""
    return upload(s3, write_bucket(tmp_path_factory.mktemp("bucket")), "nested")
