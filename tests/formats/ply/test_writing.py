import gsply
import numpy as np
import pytest
from plyfile import PlyData

import sogstream
from tests.support.assets import FIXTURES, SINGLE
from tests.support.reference import assert_same, read_ply_fields
from tests.support.synthetic import make_scene


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.ply"


def written(scene, path):
    scene.to_ply(path)
    return PlyData.read(path)


def numbered(prefix, count):
    return [f"{prefix}_{index}" for index in range(count)]


def test_plyfile_reads_back_every_kind_of_scene(case, path):
    vertices = written(case.scene, path)["vertex"]
    assert_same(read_ply_fields(path), case.scene.read())
    np.testing.assert_array_equal(vertices["opacity"], case.scene.opacity_logits)
    assert not any(vertices[normal].any() for normal in ("nx", "ny", "nz"))


@pytest.mark.parametrize("name", SINGLE)
def test_the_columns_are_those_of_the_reference(name, path):
    ours = written(sogstream.open(SINGLE[name]), path)["vertex"].data
    theirs = PlyData.read(FIXTURES / f"{name}.ply")["vertex"].data
    assert set(ours.dtype.names) == {*theirs.dtype.names, "nx", "ny", "nz", "opacity"}
    assert np.isfinite(ours["opacity"]).all()
    for column in set(theirs.dtype.names) - {"opacity"}:
        assert ours[column].dtype == theirs[column].dtype
        np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["v1-sh0", "v2-sh1", "v3-sh3", "v3-sh4"])
def test_three_bands_give_the_62_floats_of_the_trainer(name, path):
    scene = sogstream.open(SINGLE[name]).select(sh_bands=3)
    dtype = written(scene, path)["vertex"].data.dtype
    names = ["x", "y", "z", "nx", "ny", "nz", *numbered("f_dc", 3), *numbered("f_rest", 45)]
    names += ["opacity", *numbered("scale", 3), *numbered("rot", 4)]
    assert dtype == np.dtype([(name, "<f4") for name in names]) and len(names) == 62
    np.testing.assert_array_equal(read_ply_fields(path)["shN"], scene.shN)


@pytest.mark.parametrize("bands", [1, 4])
def test_other_band_counts_from_every_kind_of_scene(case, path, bands):
    scene = case.scene.select(sh_bands=bands)
    scene.to_ply(path)
    assert_same(read_ply_fields(path), scene.read())


@pytest.mark.parametrize("name", ["v1-sh0", "v2-sh1", "v3-sh2", "v2-sh3", "opacity-above-one"])
def test_gsply_reads_it_back(name, path):
    scene = sogstream.open(SINGLE[name])
    scene.to_ply(path)
    data = gsply.plyread(path)
    found = {"means": data.means, "quats": data.quats, "log_scales": data.scales}
    found |= {"opacity_logits": data.opacities, "sh0": data.sh0, "shN": data.shN}
    assert_same(found, scene.read(found))


def test_opacity_above_1_is_kept_even_without_the_hint(path):
    synthetic = make_scene(300, version=3)
    del synthetic.meta["opacity"]
    scene, fractions = sogstream.open(synthetic.bundle_bytes()), []
    scene.to_ply(path, progress=fractions.append)
    np.testing.assert_array_equal(PlyData.read(path)["vertex"]["opacity_linear"], scene.opacities)
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.parametrize(
    ("name", "comments"),
    [
        ("v2-sh0", []),
        ("2dgs", ["SplatRenderMode: 2dgs"]),
        ("antialiased", ["SplatRenderMode: mip", "procedural test scene", "units: metres"]),
    ],
)
def test_the_model_and_the_comments_are_header_comments(name, comments, path):
    found = written(sogstream.open(SINGLE[name]), path).comments
    assert [line for line in found if not line.startswith("sogstream extras ")] == comments


@pytest.mark.parametrize(
    "comment",
    ["a\nproperty float b", "a\rb\x0bc\x85d\u2028e", "end_header", "SplatRenderMode: 2dgs", "Île"],
)
def test_a_comment_cannot_change_the_header(comment, path):
    scene = sogstream.open(make_scene(4, version=3, comments=[comment]).bundle_bytes())
    assert len(written(scene, path).comments) == 1
    lines = path.read_bytes().partition(b"end_header")[0].decode("ascii").splitlines()
    assert lines[3] == "element vertex 4" and "SplatRenderMode" not in lines[2]
    assert_same(read_ply_fields(path), scene.read())


def test_selected_fields_are_what_is_written(cases, path):
    scene = cases["many"].scene.select(["colors", "scene_id", "means"])
    vertices = written(scene, path)["vertex"].data
    assert " ".join(vertices.dtype.names) == "x y z nx ny nz color_r color_g color_b scene_id"
    np.testing.assert_array_equal(vertices["color_g"], scene.colors[:, 1])


def test_a_batchs_header_has_only_lines_that_splat_transform_knows(tmp_path):
    sogstream.convert_many([SINGLE["antialiased"]], tmp_path, to="ply")
    header = (tmp_path / "antialiased.ply").read_bytes().partition(b"end_header")[0]
    keywords = {line.split()[0] for line in header.decode().splitlines()}
    assert keywords == {"ply", "format", "comment", "element", "property"}
