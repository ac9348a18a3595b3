"""A PLY file that sogstream wrote opens as the scene that it was written from."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sogstream
from tests.support.reference import assert_same
from tests.support.splat_files import trainer_file
from tests.support.synthetic import make_scene

DATA, FIELDS = trainer_file(12)
WORDS = ["end_header", "\n", "\\", "x0a", "u0041", " ", "é", "sogstream job ", "sogstream extras "]
WORDS += ["SplatRenderMode: mip", "postshot.anti_aliasing=1", "sogstream fields ", "\U0001f600"]
TEXT = st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=5).map("".join)


def reopened(scene, folder):
    scene.to_ply(folder / "scene.ply", overwrite=True)
    return sogstream.open(folder / "scene.ply")


@settings(max_examples=40)
@given(comments=st.lists(TEXT, max_size=3), extras=st.none() | st.dictionaries(TEXT, TEXT))
@example(comments=[], extras=["long " * 1000, 1e-7, None, {"big": 2**70}])
def test_comments_and_extras(tmp_path_factory, comments, extras):
    source = make_scene(2, version=3, comments=comments, extras=extras).bundle_bytes()
    folder = tmp_path_factory.getbasetemp()
    info = reopened(sogstream.open(source), folder).info
    assert (info.model, list(info.comments)) == ("default", comments)
    assert json.dumps(info.extras) == json.dumps(extras)
    header = (folder / "scene.ply").read_bytes().partition(b"end_header")[0].decode("ascii")
    assert (
        header.count("element vertex") == 1
        and "float rot_3\n" in header
        and max(map(len, header.splitlines())) < 1024
    )


@pytest.mark.parametrize("model", ["default", "antialiased", "2dgs"])
def test_the_model_is_no_comment(tmp_path, model):
    info = reopened(sogstream.from_arrays(FIELDS, model=model), tmp_path).info
    assert (info.model, info.comments) == (model, ())


def test_own_fields_and_opacities_above_one(tmp_path):
    own = {"label": np.arange(-6, 6, dtype="i1"), "scalar_time": np.linspace(0, 1, 12)}
    fields = FIELDS | {"opacities": FIELDS["opacities"] * 3} | own
    assert_same(reopened(sogstream.from_arrays(fields), tmp_path).read(), fields)


@pytest.mark.parametrize(
    "fields",
    [
        ["means"],
        ["sh0", "shN"],
        ["means", "opacities", "ny"],
        ["normals", "nx", "means"],
        ["means", "scales", "colors", "covariances", "splat_id"],
        [*FIELDS, "colors"],
    ],
    ids=" ".join,
)
def test_some_fields(tmp_path, fields):
    scene = sogstream.open(DATA).select(fields)
    again = reopened(scene, tmp_path)
    assert set(again.fields) == set(fields) - {"normals", "nx", "ny"}
    for name, values in scene.read().items():
        np.testing.assert_allclose(again.read(name)[name], values, 1e-6, err_msg=name)


@pytest.mark.parametrize("fields", [[*FIELDS], ["means", "opacities"]], ids=["all", "some"])
def test_a_field_with_the_name_of_mip_splattings_filter_is_not_fused(tmp_path, fields):
    scene = sogstream.open(DATA).select(fields).assign(filter_3D=np.ones(12, "f4"))
    again = reopened(scene, tmp_path)
    assert again.fields == scene.fields
    for name, values in scene.read().items():
        np.testing.assert_allclose(again.read(name)[name], values, 1e-6, err_msg=name)
    assert "is not fused" in sogstream.validate(tmp_path / "scene.ply")[0].message


def test_no_splats(tmp_path):
    empty = reopened(sogstream.open(DATA)[:0], tmp_path)
    assert_same(empty.read(), {name: values[:0] for name, values in FIELDS.items()})


def test_joined_scenes_stay_apart(tmp_path):
    joined = reopened(sogstream.open_many([DATA, DATA]), tmp_path)
    ids = sogstream.open_many([joined, DATA]).read("scene_id")["scene_id"]
    assert ids.tolist() == [0] * 12 + [1] * 12 + [2] * 12


def test_a_batchs_record_is_no_comment(tmp_path):
    (tmp_path / "a.ply").write_bytes(DATA)
    sogstream.convert_many([tmp_path / "a.ply"], tmp_path / "out", to="ply")
    assert b"sogstream job" in (tmp_path / "out/a.ply").read_bytes()
    assert sogstream.open(tmp_path / "out/a.ply").info.comments == ()
