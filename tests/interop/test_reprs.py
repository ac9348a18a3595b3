"""A scene's text stays text when another library shows it."""

import pytest

import sogstream
from tests.support.synthetic import make_scene

HOSTILE = "\x1b[2J\x9b\u202e<script>"


@pytest.mark.parametrize("extras", [HOSTILE, {HOSTILE: [HOSTILE]}])
def test_reprs_escape_names_comments_and_extras(extras, tmp_path):
    made = make_scene(20, version=3, blind=[[(HOSTILE, "u8")]])
    made.meta |= {"extras": extras, "comments": [HOSTILE], "asset": {"generator": HOSTILE}}
    scene = sogstream.open(made.write_bundle(tmp_path / f"{HOSTILE}.sog"))
    for one in scene, sogstream.open_many([scene, scene]):
        table = one.to_dataframe()
        for shown in one.to_xarray(), table, table.x:
            page = shown._repr_html_() if hasattr(shown, "_repr_html_") else ""
            assert not set("\x1b\x9b\u202e") & set(repr(shown) + page)
            assert "<script>" not in page
    sogstream.from_arrays(scene.to_xarray()).to_zarr(tmp_path / "a.zarr")
    info = sogstream.open(tmp_path / "a.zarr").info
    assert (info.extras, info.generator, info.comments) == (extras, HOSTILE, (HOSTILE,))
