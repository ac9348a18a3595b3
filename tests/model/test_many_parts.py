"""Streamed scenes and `open_many`."""

import threading

import pytest

import sogstream
from tests.support.assets import STREAMED
from tests.support.kinds import LABEL, joined, make_parts
from tests.support.reference import assert_matches_reference, assert_same
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_file, write_streamed, zip_bytes


@pytest.fixture(scope="module")
def levels():
    return [make_parts(), [make_scene(count, bands=1, seed=count) for count in (40, 9)]]


@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
@pytest.mark.parametrize("form", ["index", "folder", "zipped"])
@pytest.mark.parametrize(("bundled", "versioned"), [(False, True), (True, False)])
def test_every_level_and_the_environment(tmp_path, levels, form, bundled, versioned, remote):
    sky, folder = make_scene(17, seed=9), tmp_path / "scan"
    write_streamed(folder, levels, environment=sky, bundled=bundled, versioned=versioned)
    files = {str(path.relative_to(tmp_path)): path.read_bytes() for path in folder.rglob("*.*")}
    write_file(tmp_path / "scan.ssog", zip_bytes(files))
    name = {"index": "scan/lod-meta.json", "folder": "scan", "zipped": "scan.ssog"}[form]
    with Server(tmp_path) as server:
        for lod, level in [(0, 0), (-1, 1), ("environment", "environment")]:
            scene = sogstream.open(server.url(name) if remote else tmp_path / name, lod=lod)
            assert (scene.lod, scene.info.lod_counts) == (level, (502, 49))
            parts = [sky] if lod == "environment" else levels[level]
            assert_matches_reference(scene.read(), joined(parts))


def test_opening_a_level_reads_nothing_of_the_others():
    with Server(STREAMED) as server:
        sogstream.open(server.url("lod-meta.json"), lod=1).read()
    assert {request.path.split("/")[0] for request in server.requests} == {
        "lod-meta.json",
        "1_0",
        "1_1",
    }


@pytest.mark.parametrize(
    ("kind", "lod", "message"),
    [
        ("streamed", 2, "levels 0 to 1"),
        ("streamed", -3, "levels 0 to 1"),
        ("streamed", "environment", "no environment"),
        ("streamed", "sky", "'environment'"),
        ("bundle", 1, "not a streamed scene"),
    ],
)
def test_a_level_that_is_not_there_is_refused(cases, kind, lod, message):
    with pytest.raises(sogstream.OptionError, match=message):
        sogstream.open(cases[kind].source, lod=lod)


def test_the_index_wins_over_the_parts(tmp_path):
    parts = [make_scene(5, version=3, extras={"own": 1}, comments=["own"])]
    remarks = {"model": "antialiased", "extras": {"crs": 4326}, "comments": ["whole"]}
    info = sogstream.open(write_streamed(tmp_path, [parts], **remarks)).info
    assert (info.model, info.extras, info.comments) == ("antialiased", {"crs": 4326}, ("whole",))


def test_a_list_keeps_its_order_and_a_glob_is_sorted(tmp_path):
    parts = make_parts()
    paths = [
        part.write_bundle(tmp_path / f"{n}.sog") for n, part in zip("dcba", parts, strict=True)
    ]
    listed, globbed = sogstream.open_many(paths), sogstream.open_many(str(tmp_path / "*.sog"))
    assert_matches_reference(listed.read(), joined(parts, numbered=True))
    assert_matches_reference(globbed.read(), joined(parts[::-1], numbered=True))
    assert globbed.fields == listed.fields


def test_many_scenes_list_their_extras():
    scenes = [make_scene(2, version=3, extras={"site": 1}), make_scene(3, bands=2)]
    info = sogstream.open_many(scene.bundle_bytes() for scene in scenes).info
    assert (info.count, info.version, info.sh_bands) == (5, 3, 2)
    assert (info.extras, info.lod_counts) == ([{"site": 1}, None], None)


def test_scenes_of_any_kind_join_and_may_repeat(cases):
    chosen = [
        cases[kind] for kind in ("packed store", "bundle", "streamed", "float store", "bundle")
    ]
    many = sogstream.open_many([case.source for case in chosen])
    first = 0
    for case in chosen:
        ids = range(first, first := first + len(case.scene.sources))
        one = many[(ids.start <= many.scene_id) & (many.scene_id < ids.stop)]
        assert_same(
            one.read(cases["bundle"].scene.fields), case.scene.read(cases["bundle"].scene.fields)
        )


@pytest.mark.parametrize("packed", [False, True])
def test_stores_of_derived_fields_join_with_those_fields(cases, tmp_path, packed):
    scene = cases["bundle"].scene.select(["means", "colors"])
    scene.to_zarr(tmp_path / "colours.zarr", packed=packed)
    many = sogstream.open_many([tmp_path / "colours.zarr"] * 2)
    assert many.fields == ("means", "colors", "scene_id")
    assert_same(many[len(scene) :].read(scene.fields), scene.read())


@pytest.mark.parametrize(
    ("other", "message"),
    [({"model": "2dgs"}, "different models"), ({"blind": [[("label", "f32")]]}, "one type")],
)
def test_scenes_that_cannot_be_one_are_refused(other, message):
    scenes = [make_scene(2, version=3, blind=LABEL), make_scene(2, version=3, **other)]
    with pytest.raises(sogstream.FormatError, match=message):
        sogstream.open_many([scene.bundle_bytes() for scene in scenes])


def test_no_scene_at_all_is_an_error(tmp_path):
    for sources in ([], str(tmp_path / "*.sog")):
        with pytest.raises(sogstream.SogError):
            sogstream.open_many(sources)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_parts_metadata_is_fetched_side_by_side(site, streamed):
    together = threading.Barrier(4, timeout=20)
    site.switches.before = lambda request: request.path.endswith("/meta.json") and together.wait()
    if streamed:
        scene = sogstream.open(site.url("lod-meta.json"))
    else:
        scene = sogstream.open_many([site.url(f"0_{part}/meta.json") for part in range(4)])
    assert len(scene) == 502 and not together.broken


def test_a_graph_has_a_task_for_each_image_and_each_block(cases):
    assert len(cases["many"].scene.opacities.dask) == 4 + (3 + 1 + 2 + 2)
