"""A streamed scene stays streamed."""

import gc
import json
import shutil
import tracemalloc

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from tests.formats.sog.writing.checks import assert_near, decoded, files_of, rows_of
from tests.support import oracle
from tests.support.assets import STREAMED
from tests.support.reference import assert_same
from tests.support.synthetic import make_scene, write_streamed

WEST = (-30, -9, -30), (-17, 9, 30)


def index_of(folder):
    return json.loads((folder / "lod-meta.json").read_text())


def leaves(node):
    if "lods" in node:
        return [node]
    assert len(node["children"]) == 2
    for child in node["children"]:
        assert (np.array(node["bound"]["min"]) <= child["bound"]["min"]).all()
        assert (np.array(node["bound"]["max"]) >= child["bound"]["max"]).all()
    return [leaf for child in node["children"] for leaf in leaves(child)]


def run_of(parts, run):
    return rows_of(parts[run["file"]], slice(run["offset"], run["offset"] + run["count"]))


@settings(max_examples=15)
@given(
    west=st.floats(-1, 9),
    least=st.sampled_from([0, 0.5, 0.9]),
    bundled=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_every_leaf_keeps_its_own_rows(west, least, bundled, seed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaves")
    levels = [
        [
            make_scene(count, bands=1, version=2 + n % 2, seed=seed + n, centre=(5 * n, 0, 0))
            for n in range(3)
        ]
        for count in (300, 150)
    ]
    source = write_streamed(folder / "in", levels, bundled=bundled)
    crop = (west, -9, -9), (99, 9, 9)
    outcome = sogstream.convert(
        source, folder / "out/lod-meta.json", crop=crop, where=[f"opacity>={least}"]
    )

    before, after = index_of(folder / "in"), index_of(folder / "out")
    old = [oracle.decode(levels[int(name[0])][int(name[2])]) for name in before["filenames"]]
    new = [decoded((folder / "out" / name).parent) for name in after["filenames"]]
    wanted = []
    for leaf in leaves(before["tree"]):
        runs = {level: run_of(old, run) for level, run in leaf["lods"].items()}
        masks = {
            level: (run["means"][:, 0].astype(float) >= west) & (run["opacities"] >= least)
            for level, run in runs.items()
        }
        kept = {level: rows_of(runs[level], mask) for level, mask in masks.items() if mask.any()}
        wanted += [kept] if kept else []
    for leaf, runs in zip(leaves(after["tree"]), wanted, strict=True):
        assert list(leaf["lods"]) == list(runs)
        for level, run in leaf["lods"].items():
            found = run_of(new, run)
            assert_same(found, runs[level])
            assert (found["means"] >= np.float32(leaf["bound"]["min"]) - 1e-6).all()
            assert (found["means"] <= np.float32(leaf["bound"]["max"]) + 1e-6).all()
    counts = [sum(len(one[level]["means"]) for one in wanted if level in one) for level in "01"]
    assert (after["counts"], after["count"], outcome.count) == (counts, sum(counts), counts[0])
    assert sum(len(part["means"]) for part in new) == sum(counts)
    written = {name.partition("/")[0] for name in files_of(folder / "out") if name[0] != "."}
    assert written == {"lod-meta.json", *(name.partition("/")[0] for name in after["filenames"])}


@pytest.mark.parametrize("zipped", [False, True])
def test_levels_are_filtered_and_the_sky_only_loses_bands(zipped, tmp_path):
    source = shutil.make_archive(tmp_path / "in", "zip", STREAMED) if zipped else STREAMED
    out = tmp_path / "out/lod-meta.json"
    sogstream.convert(source, out, crop=WEST, where=["opacity>0.3"], sh_bands=0)
    for level in range(3):
        scene = sogstream.open(STREAMED, lod=level).crop(*WEST).select(sh_bands=0)
        assert_same(sogstream.open(out, lod=level).read(), scene[scene.opacities > 0.3].read())
    sky = sogstream.open(STREAMED, lod="environment").select(sh_bands=0)
    assert_same(sogstream.open(out, lod="environment").read(), sky.read())
    assert len(index_of(out.parent)["filenames"]) < len(index_of(STREAMED)["filenames"])
    assert sogstream.validate(out, deep=True) == []


def test_an_unfiltered_scene_keeps_its_tree(tmp_path):
    sogstream.convert(STREAMED, tmp_path / "lod-meta.json")
    pairs = zip(leaves(index_of(tmp_path)["tree"]), leaves(index_of(STREAMED)["tree"]), strict=True)
    for new, old in pairs:
        assert new["lods"] == old["lods"]
        for corner in ("min", "max"):
            assert new["bound"][corner] == pytest.approx(old["bound"][corner], abs=1e-3)


def test_the_indexs_own_model_extras_and_comments_are_kept(tmp_path):
    said = {"model": "antialiased", "extras": {"crs": "EPSG:32633"}, "comments": ["métres"]}
    source = write_streamed(tmp_path / "in", [[make_scene(50, version=3)]], **said)
    sogstream.convert(source, tmp_path / "out/lod-meta.json")
    assert said.items() <= index_of(tmp_path / "out").items()


def test_another_version_applies_to_every_part(tmp_path):
    levels = [[make_scene(200, seed=level)] for level in range(2)]
    source = write_streamed(tmp_path / "in", levels, environment=make_scene(20, version=1))
    sogstream.convert(source, tmp_path / "out/lod-meta.json", sog_version=3)
    for level in (0, 1, "environment"):
        scene = sogstream.open(tmp_path / "out", lod=level)
        assert scene.info.version == 3
        assert_near(scene.read(), sogstream.open(source, lod=level).read())


def test_a_level_with_nothing_left_goes(tmp_path):
    levels = [[make_scene(40, centre=(x, 0, 0), seed=x)] for x in (0, 9, 1)]
    source = write_streamed(tmp_path / "in", levels)
    sogstream.convert(source, tmp_path / "out/lod-meta.json", where=["x<5"])
    assert sogstream.open(tmp_path / "out").info.lod_counts == (40, 40)
    assert_same(
        sogstream.open(tmp_path / "out", lod=1).read(), sogstream.open(source, lod=2).read()
    )


def test_a_filter_that_leaves_no_splats_writes_nothing(tmp_path):
    with pytest.raises(sogstream.OptionError, match="no splats"):
        sogstream.convert(STREAMED, tmp_path / "out/lod-meta.json", where=["opacity>5"])
    assert not list(tmp_path.iterdir())


def test_leaves_that_overlap_are_refused(tmp_path):
    source = write_streamed(tmp_path / "in", [[make_scene(50)]])
    source.write_text(source.read_text().replace('"offset": 25', '"offset": 20'))
    with pytest.raises(sogstream.FormatError, match="overlap"):
        sogstream.convert(source, tmp_path / "out/lod-meta.json")


def test_parts_keep_their_own_bands_and_blind_fields(tmp_path):
    labelled = make_scene(60, version=3, bands=2, blind=[[("label", "u8")]])
    source = write_streamed(tmp_path / "in", [[labelled, make_scene(40)]])
    sogstream.convert(source, tmp_path / "out/lod-meta.json", where=["label<200"])
    assert_same(decoded(tmp_path / "out/0_1"), decoded(tmp_path / "in/0_1"))
    wanted = oracle.decode(labelled)
    assert_same(decoded(tmp_path / "out/0_0"), rows_of(wanted, wanted["label"] < 200))


def test_memory_does_not_grow_with_the_scene(tmp_path):
    source = write_streamed(tmp_path / "in", [[make_scene(40_000, seed=n) for n in range(8)]])
    held = []
    gc.disable()  # what only a collection would free counts as held
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="sync"):
            sogstream.convert(
                source,
                tmp_path / "out/lod-meta.json",
                where=["opacity>0.1"],
                progress=lambda _: held.append(tracemalloc.get_traced_memory()[0]),
            )
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[7] - held[1] < 40_000 * 17  # one part's codes
