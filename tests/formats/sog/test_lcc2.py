"""An LCC2 index is a streamed scene with other keys."""

import json
import re

import numpy as np
import pytest

import sogstream
from tests.formats.sog.editing import REMOVE, put
from tests.formats.sog.test_refusals import assert_refused
from tests.support import oracle
from tests.support.lcc2 import write_lcc2
from tests.support.reference import assert_matches_reference
from tests.support.server import Server
from tests.support.splat_files import assert_close, compressed_file, spz_file, trainer_file
from tests.support.synthetic import make_scene, zip_bytes

LEVELS = [
    [make_scene(40, seed=1), make_scene(30, seed=2, centre=(10, 0, 0))],
    [make_scene(12, seed=3)],
]
SKY = make_scene(7, seed=4, radius=100)


def joined(scenes):
    decoded = [oracle.decode(scene) for scene in scenes]
    return {name: np.concatenate([one[name] for one in decoded]) for name in decoded[0]}


def edited(index, path, value):
    document = json.loads(index.read_text())
    put(document, path, value)
    index.write_text(json.dumps(document))
    return index


@pytest.mark.parametrize("listed", [False, True], ids=["children by key", "children in a list"])
def test_levels_and_the_sky(tmp_path, listed):
    index = write_lcc2(tmp_path, LEVELS, environment=SKY, listed=listed)
    files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.rglob("*.*")}
    with Server(tmp_path) as server:
        for source in (index, tmp_path, server.url(index.name), zip_bytes(files, prefix="top/")):
            assert sogstream.open(source).info.lod_counts == (70, 12)
            for lod, scenes in (0, LEVELS[0]), (-1, LEVELS[1]), ("environment", [SKY]):
                assert_matches_reference(sogstream.open(source, lod=lod).read(), joined(scenes))
            assert sogstream.validate(source, deep=True) == []


@pytest.mark.parametrize(
    ("kind", "make"), [(".spz", spz_file), (".ply", trainer_file), (".ply", compressed_file)]
)
def test_parts_of_other_formats(tmp_path, kind, make):
    levels, sky = [[make(40, seed=1), make(300, seed=2)], [make(12, seed=3)]], make(7, seed=4)
    index = write_lcc2(tmp_path / "scan", levels, environment=sky, kind=kind)
    for lod, parts in (0, levels[0]), (1, levels[1]), ("environment", [sky]):
        fields = {name: np.concatenate([own[name] for _, own in parts]) for name in sky[1]}
        assert_close(sogstream.open(index.parent, lod=lod).read(), fields)
    assert [one for one in sogstream.validate(index, deep=True) if one.severity == "error"] == []
    with pytest.raises(sogstream.SogError, match=r"source|another kind of file"):
        sogstream.open(index).to_ply(index.parent / f"data/3dgs/3{kind}", overwrite=True)
    (index.parent / f"data/3dgs/1{kind}").write_bytes(make(41)[0])
    assert_refused(index, "count of 41, but the tree .* gives it 40")


def without_counts(index, most=0):
    index.write_text(re.sub(r', "count": \d+', "", index.read_text(), count=most))
    return index


@pytest.mark.parametrize("most", [0, 1], ids=["every node", "one node"])
@pytest.mark.parametrize("totals", [[70, 12], REMOVE], ids=["lodSplats", "no lodSplats"])
def test_nodes_without_counts(tmp_path, most, totals):
    index = write_lcc2(tmp_path, LEVELS, environment=SKY)
    edited(without_counts(index, most), "lodSplats", totals)
    for lod, scenes in (0, LEVELS[0]), (1, LEVELS[1]), ("environment", [SKY]):
        scene = sogstream.open(index, lod=lod)
        assert scene.info.lod_counts == (70, 12)
        assert_matches_reference(scene.read(), joined(scenes))
    assert sogstream.validate(index, deep=True) == []


def test_an_index_without_counts_is_one_scene_and_converts_to_a_streamed_one(tmp_path):
    index = without_counts(write_lcc2(tmp_path / "scan", LEVELS, environment=SKY))
    assert len(sogstream.find(tmp_path)) == 1
    sogstream.convert(index, result := tmp_path / "out/lod-meta.json")
    assert [len(sogstream.open(result, lod=lod)) for lod in (0, "environment")] == [70, 7]


def test_parts_without_counts_are_still_checked(tmp_path):
    index = without_counts(write_lcc2(tmp_path, LEVELS, listed=True))
    assert_refused(edited(index, "lodSplats.0", 71), "hold 70 splats at level 0, but lodSplats")
    assert_refused(edited(index, "root.child.0.data.3dgs.name", 0), "depths 1 and 2 name file 0")


def test_trailing_commas(tmp_path):
    index = write_lcc2(tmp_path, LEVELS)
    text = edited(index, "name", "kept: ,}").read_text()
    index.write_text(re.sub(r'(?<=[\d"\]}])(?=[\]}])', ",\r\n", text), "utf-8-sig")
    assert_matches_reference(sogstream.open(tmp_path).read(), joined(LEVELS[0]))
    index.write_text(text[:-1])
    assert_refused(index, "not valid JSON")


def test_the_older_form(tmp_path):
    index = write_lcc2(tmp_path, LEVELS, environment=SKY)
    root = json.loads(index.read_text())["root"]
    root["files"] = [f"/{path.removesuffix('.sog')}" for path in root.pop("splatFiles")]
    index.write_text(json.dumps({"total_splats": 82, "lod_3dgs_info": [12, 70], "root": root}))
    for lod, scenes in (0, LEVELS[0]), (1, LEVELS[1]), ("environment", [SKY]):
        assert_matches_reference(sogstream.open(tmp_path, lod=lod).read(), joined(scenes))
    assert_refused(edited(index, "lod_3dgs_info.1", 71), "but lod_3dgs_info says 71")
    assert_refused(edited(index, "root.files.1", "//etc/scene"), "leaves the scene's folder")


def test_a_crop_reads_only_its_parts(tmp_path):
    scene = sogstream.open(write_lcc2(tmp_path, LEVELS))
    (tmp_path / "data/3dgs/0.sog").unlink()
    assert_matches_reference(scene.crop((8, -2, -2), (12, 2, 2)).read(), joined(LEVELS[0][1:]))


@pytest.mark.parametrize("key", ["splatType", "lodSplats", "root.data"])
def test_optional_keys(tmp_path, key):
    assert len(sogstream.open(edited(write_lcc2(tmp_path, LEVELS), key, REMOVE))) == 70


def test_the_sky_is_part_of_no_level(tmp_path):
    index = write_lcc2(tmp_path, LEVELS, environment=SKY)
    edited(index, "root.child.sky", {"data": {"3dgs": {"name": 0, "start": 0, "count": 7}}})
    assert sogstream.open(index).info.lod_counts == (70, 12)


def test_validate_covers_every_level_and_the_sky(tmp_path):
    index = write_lcc2(tmp_path, LEVELS, environment=SKY)
    for part in ("0.sog", "3.sog"):
        (tmp_path / "data/3dgs" / part).unlink()
    coarse, sky = sogstream.validate(index)
    assert "3.sog" in coarse.message and "0.sog" in sky.message


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("totalLevels", 0, "totalLevels is 0"),
        ("totalLevels", 1, "node at depth 2 holds splats"),
        ("lodSplats.0", 71, "70 splats at level 0, but lodSplats says 71"),
        ("root.splatFiles", REMOVE, "missing required field `splatFiles`"),
        ("root.splatFiles.2", REMOVE, "name is 2, but there are 2 splatFiles"),
        ("root.splatFiles.0", "../other.sog", "leaves the scene's folder"),
        ("root.data", {"env": {"name": 9}}, "sky's name is 9"),
        ("root.child.0", 5, "got `int`"),
    ],
    ids=lambda value: "remove" if value is REMOVE else str(value)[:20],
)
def test_refusals(tmp_path, path, value, said):
    index = edited(write_lcc2(tmp_path, LEVELS, listed=True), path, value)
    assert_refused(index, rf"scan\.lcc2.*{said}")
