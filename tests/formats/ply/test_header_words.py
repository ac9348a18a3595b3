"""No field's name puts a word into a PLY header that readers search the whole header for."""

import numpy as np
import pytest

import sogstream
from tests.support.synthetic import make_scene


@pytest.mark.parametrize("name", ["end_header", "my_End_Header_2", "packed_position"])
def test_such_a_field_is_refused_wherever_it_comes_from(name, tmp_path):
    assigned = sogstream.open(make_scene(9).bundle_bytes()).assign(**{name: np.zeros(9)})
    blind = sogstream.open(make_scene(9, version=3, blind=[[(name, "u8")]]).bundle_bytes())
    blind.to_zarr(tmp_path / "a.zarr")
    for scene in assigned, blind, sogstream.open(tmp_path / "a.zarr"):
        with pytest.raises(sogstream.OptionError, match=f"{name}.*leave it out"):
            scene.to_ply(tmp_path / "a.ply")
    assert not (tmp_path / "a.ply").exists()
