"""An error travels between processes, and takes nothing of other libraries' errors along."""

import pickle

import numpy as np
import pytest
from tblib import pickling_support

import sogstream
from tests.support.command import run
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


def test_a_remedy_is_in_the_callers_terms_and_a_path_stays_as_it_is(tmp_path):
    folder = tmp_path / "packed=True/ version=2 overwrite=True"
    labelled = sogstream.open(make_scene(50).bundle_bytes()).assign(label=np.ones(50, "f4"))
    labelled.to_ply(folder / "a.ply")
    with pytest.raises(sogstream.OptionError) as of_scene:
        sogstream.open(folder / "a.ply").to_sog(folder / "a.sog")
    with pytest.raises(sogstream.OptionError) as of_convert:
        sogstream.convert(folder / "a.ply", folder / "a.sog")
    [outcome] = sogstream.convert_many([folder / "a.ply"], folder, to="sog")
    messages = {
        "for version=3": [str(of_scene.value)],
        "for sog_version=3": [
            str(of_convert.value),
            str(pickle.loads(pickle.dumps(outcome)).error),
        ],
        "for --sog-version 3": [
            run("convert", folder / "a.ply", folder / "a.sog").stderr,
            run("convert", folder / "a.ply", f"{folder}/", "--to", "sog").stderr,
        ],
    }
    for remedy, texts in messages.items():
        assert all(remedy in text and str(folder / "a.ply") in text for text in texts)
