"""An error travels between processes, and takes nothing of other libraries' errors along."""

import pickle

import pytest
from tblib import pickling_support

import sogstream
from tests.support.synthetic import make_scene


def as_a_worker_sends(error):
    """dask has tblib pickle the error classes that it has met, along with their contexts."""
    pickling_support.install(type(error))
    return pickle.dumps(error)


def test_the_error_for_a_truncated_image_survives_a_clusters_pickling(tmp_path):
    sogstream.open(make_scene(500).bundle_bytes()).to_sog(tmp_path / "scan")
    image = tmp_path / "scan/quats.webp"
    image.write_bytes(image.read_bytes()[:200])
    with pytest.raises(sogstream.FormatError) as caught:
        sogstream.open(tmp_path / "scan").read("quats")
    arrived = pickle.loads(as_a_worker_sends(caught.value))
    assert (type(arrived), str(arrived)) == (sogstream.FormatError, str(caught.value))


@pytest.mark.parametrize("name", [name for name in sogstream.__all__ if name.endswith("Error")])
def test_no_error_has_a_context(name):
    kind = getattr(sogstream, name)
    with pytest.raises(kind) as caught:
        try:
            raise RuntimeError("Authorization: hunter2")
        except RuntimeError:
            raise kind("refused") from None
    assert caught.value.__context__ is None
    assert b"hunter2" not in as_a_worker_sends(caught.value)


def test_a_clusters_failure_can_be_caught_by_name():
    assert issubclass(sogstream.ClusterError, sogstream.SogError)
