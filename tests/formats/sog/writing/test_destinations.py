"""The same guarantees as the other writers: whole or not at all, and never another's files."""

import shutil

import pytest
from distributed import Client

import sogstream
from tests.formats.sog.writing.checks import files_of, random_arrays
from tests.support.assets import SINGLE, STREAMED
from tests.support.command import run
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.synthetic import make_scene, write_streamed

SMALL, OTHER = SINGLE["v2-sh0"], SINGLE["v2-sh2"]
NAMES = ["out.sog", "out/meta.json", "out/lod-meta.json"]


def source_for(name):
    return STREAMED if "lod" in name else OTHER


@pytest.mark.parametrize("name", NAMES)
def test_only_overwrite_replaces_a_result_and_nothing_of_it_stays(name, tmp_path):
    fresh, used = tmp_path / "fresh", tmp_path / "used"
    options = {"sh_bands": 0, "where": ["x<0"]}
    sogstream.convert(source_for(name), fresh / name, **options)
    sogstream.convert(source_for(name), used / name)
    with pytest.raises(sogstream.ExistsError, match="overwrite"):
        sogstream.convert(source_for(name), used / name, **options)
    told = []
    sogstream.convert(
        source_for(name), used / name, overwrite=True, progress=told.append, **options
    )
    assert files_of(used) == files_of(fresh)
    assert len(list(used.rglob("*"))) == len(list(fresh.rglob("*")))
    assert told == sorted(told) and told[-1] == 1 and len(told) > 2


@pytest.mark.parametrize("name", NAMES)
def test_an_interruption_leaves_what_was_there(name, tmp_path):
    def interrupt(fraction):
        if fraction > 0.6:
            raise KeyboardInterrupt

    for _ in range(2):  # first nothing, and then a result
        before = sorted(tmp_path.rglob("*")), files_of(tmp_path)
        with pytest.raises(KeyboardInterrupt):
            sogstream.convert(
                source_for(name), tmp_path / name, sh_bands=0, overwrite=True, progress=interrupt
            )
        assert (sorted(tmp_path.rglob("*")), files_of(tmp_path)) == before
        sogstream.convert(source_for(name), tmp_path / name, overwrite=True)


def test_a_broken_part_leaves_no_scene(tmp_path):
    shutil.copytree(STREAMED, tmp_path / "in")
    (tmp_path / "in/2_0/quats.webp").write_bytes(b"RIFF")
    with pytest.raises(sogstream.FormatError, match=r"quats\.webp"):
        sogstream.convert(tmp_path / "in", tmp_path / "out/lod-meta.json")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("name", ["notes.txt", "meta.json", "sh0.webp", "0_0/meta.json"])
def test_a_folder_with_other_files_is_left_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(sogstream.ExistsError, match="other files"):
        sogstream.open(SMALL).to_sog(tmp_path, overwrite=True)
    assert files_of(tmp_path) == {name: b"{}"}


def test_the_source_is_never_replaced(tmp_path):
    bundle = shutil.copy(SMALL, tmp_path / "a.sog")
    folder = make_scene(9).write_folder(tmp_path / "b")
    index = write_streamed(tmp_path / "c", [[make_scene(9)], [make_scene(5)]])
    bundled = write_streamed(tmp_path / "d", [[make_scene(9)], [make_scene(5)]], bundled=True)
    before = files_of(tmp_path)
    for source, target in [
        (bundle, bundle),
        (folder, folder),
        (index, index),
        (index, tmp_path / "c/1_0"),
        (tmp_path / "c/0_0", tmp_path / "c"),
        (bundled, tmp_path / "d/0_0.sog"),
        (bundled, tmp_path / "d/1_0.sog"),
    ]:
        with pytest.raises(sogstream.ExistsError, match="source"):
            sogstream.convert(source, target, to="sog", overwrite=True)
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("name", NAMES)
def test_on_s3_the_json_comes_last(name, s3, tmp_path):
    source = write_streamed(tmp_path, [[make_scene(30)], [make_scene(9)]])
    url = s3.url(f"publishing-{len(name)}/{name}")
    for overwrite in (False, True):
        s3.reset()
        sogstream.convert(source, url, overwrite=overwrite, dest_storage_options=s3.storage_options)
        last = [one for one in s3.requests if one.method in ("PUT", "POST")][-1]
        assert last.path.endswith(f"/publishing-{len(name)}/{name}")
    written = sogstream.open(url, storage_options=s3.storage_options)
    assert_same(written.read(), sogstream.open(source).read())
    assert not [key for key in s3.fs.find(s3.url(f"publishing-{len(name)}")) if "unfinished" in key]


def test_each_image_is_fetched_once_and_none_of_a_part_outside_the_crop(tmp_path):
    parts = [make_scene(200, bands=1, centre=(x, 0, 0), seed=x) for x in (0, 2, 9)]
    write_streamed(tmp_path / "in", [parts])
    options = {"crop": ((0, -9, -9), (2, 9, 9)), "where": ["opacity>0.2"]}
    with Server(tmp_path / "in") as server:
        for name in ("out.sog", "out/lod-meta.json"):
            server.reset()
            sogstream.convert(server.url("lod-meta.json"), tmp_path / name, **options)
            images = [one.path for one in server.requests if one.path.endswith(".webp")]
            assert len(images) == len(set(images)) == 2 * 7


def test_a_cluster_writes_the_same_files(tmp_path):
    def write(folder):
        sogstream.convert(STREAMED, folder / "site/lod-meta.json", where=["opacity>0.5"])
        sogstream.convert(STREAMED, folder / "level.sog", where=["opacity>0.5"])
        scene = sogstream.open(OTHER, chunks=400)
        moved = scene.assign(means=scene.means + 1, height=scene.means[:, 1])
        moved.to_sog(folder / "moved", version=3)
        sogstream.from_arrays(random_arrays(900, bands=1)).to_sog(folder / "clustered.sog")

    write(tmp_path / "here")
    with Client(
        host="127.0.0.1", protocol="tcp", processes=False, dashboard_address=None
    ) as client:
        write(tmp_path / "there")
        assert {"write-part", "fit", "assign"} <= set(client.cluster.scheduler.task_prefixes)
    assert files_of(tmp_path / "there") == files_of(tmp_path / "here")


def test_a_batch_skips_its_own_results_and_replaces_no_others(tmp_path):
    def statuses(**options):
        sources = [SMALL, STREAMED, OTHER]
        outcomes = sogstream.convert_many(sources, tmp_path, to="sog", **options)
        return [outcome.status for outcome in outcomes], outcomes[0].count

    theirs = shutil.copy(SMALL, tmp_path / OTHER.name)
    solid = int((sogstream.open(SMALL).opacities > 0.5).sum())
    where = {"where": ["opacity>0.5"]}
    assert statuses(**where) == (["written", "written", "failed"], solid)
    assert statuses(**where, overwrite=True) == (["skipped", "skipped", "failed"], solid)
    assert statuses(where=["opacity>0.6"])[0] == ["failed"] * 3
    assert statuses(**where, sog_version=3, overwrite=True)[0] == ["written", "written", "failed"]
    assert theirs.read_bytes() == SMALL.read_bytes()
    assert len(sogstream.open(tmp_path / SMALL.name)) == solid


def test_the_command(tmp_path):
    options = "--where", "opacity>0.5", "--sog-version", 3
    for arguments in (["site/lod-meta.json"], ["batch", "--to", "sog"]):
        assert run("convert", STREAMED, *arguments, *options, cwd=tmp_path).returncode == 0
    site, bundle = (sogstream.open(tmp_path / name) for name in ("site", "batch/streamed.sog"))
    assert len(site) == len(bundle) == int((sogstream.open(STREAMED).opacities > 0.5).sum())
    assert run("convert", SMALL, "out.ply", *options, cwd=tmp_path).returncode == 2
