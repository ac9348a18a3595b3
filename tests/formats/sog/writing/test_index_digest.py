"""A streamed scene's index changes whenever one of its images does, and only then."""

import sogstream
from tests.support.synthetic import make_scene, write_streamed


def test_other_rotations_give_another_index(tmp_path):
    def index_of(name, part):
        source = write_streamed(tmp_path / name, [[part]])
        sogstream.convert(source, tmp_path / f"{name}-out/lod-meta.json")
        return (tmp_path / f"{name}-out/lod-meta.json").read_bytes()

    turned = make_scene(50)
    turned.texels("quats.webp")[0, 0] ^= 1
    assert index_of("a", make_scene(50)) == index_of("b", make_scene(50)) != index_of("c", turned)
