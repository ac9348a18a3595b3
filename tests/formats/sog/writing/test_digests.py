"""The JSON changes whenever an image does, so a reader over HTTP notices a new scene."""

import pytest

import sogstream
from tests.support.server import Server
from tests.support.synthetic import make_scene

SCENE = sogstream.open(make_scene(60).bundle_bytes())
FAINTER = SCENE.assign(opacities=SCENE.opacities / 2)


@pytest.mark.parametrize("switches", [{}, {"etag": False, "last_modified": False}])
def test_a_folder_with_other_opacities_is_another_scene_over_http(switches, tmp_path):
    SCENE.to_sog(tmp_path / "site/scan")
    with Server(tmp_path / "site", **switches) as server:

        def batch():
            sources = [server.url("scan/meta.json")]
            [outcome] = sogstream.convert_many(sources, tmp_path / "out", to="ply", overwrite=True)
            return outcome.status

        opened = sogstream.open(server.url("scan/"))
        assert [batch(), batch()] == ["written", "skipped"]
        FAINTER.to_sog(tmp_path / "site/scan", overwrite=True)
        with pytest.raises(sogstream.ChangedError):
            opened.read("opacities")
        assert batch() == "written"
