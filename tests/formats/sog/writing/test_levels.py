"""Any scene becomes a streamed one, with new levels of detail."""

import dask
import numpy as np
import pytest
from distributed import get_task_stream

import sogstream
from sogstream.formats.sog.writing import levels
from sogstream.ops.simplifying import spilling
from tests.formats.sog.writing.checks import decoded, files_of
from tests.formats.sog.writing.test_streamed import index_of, leaves, run_of
from tests.support.assets import SINGLE, STREAMED
from tests.support.cluster import local_client
from tests.support.reference import assert_same
from tests.support.surfaces import ground, with_sky


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(spilling, "CELL_ROWS", 500)
    monkeypatch.setattr(levels, "_FILE_ROWS", 2000)
    monkeypatch.setattr(levels, "_SMALL_FILE_ROWS", 2000)
    monkeypatch.setattr(levels, "_LEAF_ROWS", (200, 200))


def sides(node):
    return np.subtract(node["bound"]["max"], node["bound"]["min"])


def test_by_default_levels_halve_down_to_about_100_000(tmp_path):
    sogstream.from_arrays(ground(150_000)).to_sog(tmp_path / "lod-meta.json")
    index = index_of(tmp_path)
    assert index["counts"] == pytest.approx([150_000, 75_000], abs=1)
    assert index["filenames"] == [
        f"{name}/meta.json" for name in ["0_0", "0_1", "0_2", "0_3", "0_4", "1_0", "1_1"]
    ]
    assert np.median([sides(leaf).max() for leaf in leaves(index["tree"])]) < 3
    assert sogstream.validate(tmp_path / "lod-meta.json", deep=True) == []


def test_the_index_describes_the_files(small_files, tmp_path):
    arrays = with_sky(ground(7900, bands=1), 100)
    source = sogstream.from_arrays(arrays).assign(row=np.arange(8000, dtype=np.uint32))
    source.to_sog(tmp_path / "lod-meta.json", levels=4, version=3, palette=64)
    index = index_of(tmp_path)
    assert index["counts"] == pytest.approx([8000, 4000, 2000, 1000], abs=8)
    assert [name[0] for name in index["filenames"]] == [*"00001123"]
    parts = [decoded((tmp_path / name).parent) for name in index["filenames"]]
    assert max(len(np.unique(part["shN"], axis=0)) for part in parts) <= 64

    ends, rows, widths = [0] * len(parts), [], []
    for leaf in leaves(index["tree"]):
        assert list(leaf["lods"]) == [*"0123"]
        finest = run_of(parts, leaf["lods"]["0"])
        rows += finest["row"].tolist()
        widths += [sides(leaf).max()] * len(finest["row"])
        for run in leaf["lods"].values():
            assert run["offset"] == ends[run["file"]]
            ends[run["file"]] += run["count"]
            splats = run_of(parts, run)
            assert set(splats["row"]) <= set(finest["row"])
            covariances = sogstream.from_arrays(splats).read("covariances")["covariances"]
            reach = 2.99 * np.sqrt(np.einsum("nii->ni", covariances))
            assert (splats["means"] - reach >= leaf["bound"]["min"]).all()
            assert (splats["means"] + reach <= leaf["bound"]["max"]).all()
    assert ends == [len(part["means"]) for part in parts]
    assert sorted(rows) == list(range(8000))
    assert np.quantile(widths, 0.95) < 6  # the sky stretches only its own leaves

    finest = sogstream.open(tmp_path).read()
    np.testing.assert_allclose(finest["means"], arrays["means"][finest["row"]], 2e-4, 2e-4)


def test_metadata_is_kept(tmp_path):
    said = {"model": "antialiased", "extras": {"crs": "EPSG:32633"}, "comments": ("métres",)}
    scene = sogstream.from_arrays(ground(100)).with_info(**said)
    scene.to_sog(tmp_path / "lod-meta.json", levels=2)
    info = sogstream.open(tmp_path, lod=1).info
    assert said.items() <= vars(info).items() and info.version == 2


def test_new_levels_of_a_streamed_scene_keep_its_sky(tmp_path):
    sogstream.convert(STREAMED, tmp_path / "lod-meta.json", levels=2)
    count = len(sogstream.open(STREAMED))
    assert sogstream.open(tmp_path).info.lod_counts == pytest.approx((count, count / 2), abs=1)
    skies = (sogstream.open(one, lod="environment").read() for one in (tmp_path, STREAMED))
    assert_same(*skies)


def test_invalid_splats_are_refused_or_dropped(tmp_path):
    arrays = ground(500)
    arrays["log_scales"][[4, 400], 1] = np.inf
    scene = sogstream.from_arrays(arrays)
    with pytest.raises(sogstream.OptionError, match=r"2 of 500 splats.*drop_invalid"):
        scene.to_sog(tmp_path / "out/lod-meta.json", levels=2)
    assert not list(tmp_path.iterdir())
    scene.to_sog(tmp_path / "out/lod-meta.json", levels=2, drop_invalid=True)
    assert index_of(tmp_path / "out")["counts"] == [498, 249]


@pytest.mark.parametrize(
    ("count", "wanted", "pattern"),
    [(9, 0, "1 to 16"), (9, 2.5, "1 to 16"), (9, 5, "at most 4 levels"), (0, None, "no splats")],
)
def test_refusals_leave_nothing(count, wanted, pattern, tmp_path):
    with pytest.raises(sogstream.OptionError, match=pattern):
        sogstream.from_arrays(ground(9))[:count].to_sog(tmp_path / "a/lod-meta.json", levels=wanted)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [0.1, 0.5, 0.9])
def test_a_failure_midway_leaves_the_old_scene(stop, small_files, tmp_path):
    sogstream.from_arrays(ground(100)).to_sog(tmp_path / "lod-meta.json", levels=2)
    before = files_of(tmp_path)

    def fail(fraction):
        if fraction >= stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scene = sogstream.from_arrays(ground(3000))
        scene.to_sog(tmp_path / "lod-meta.json", levels=3, overwrite=True, progress=fail)
    assert files_of(tmp_path) == before


def test_threads_and_a_cluster_write_the_same_bytes_to_a_bucket(s3, small_files, tmp_path):
    sogstream.from_arrays(ground(2500, bands=1)).to_ply(tmp_path / "a.ply")
    scene = sogstream.open(tmp_path / "a.ply")
    with dask.config.set(scheduler="sync"):
        scene.to_sog(tmp_path / "wanted/lod-meta.json", levels=2)
    options = {"levels": 2, "storage_options": s3.storage_options}
    s3.reset()
    scene.to_sog(s3.url("levels/threads/lod-meta.json"), **options)
    assert not any("/scratch/" in request.path for request in s3.requests)

    with local_client(), get_task_stream() as stream:
        scene.to_sog(s3.url("levels/cluster/lod-meta.json"), **options)
        assert len(scene.simplify(0.5).means.compute()) == 1250
    for step in ("scatter", "merge-cell", "write-part"):
        assert any(step in str(task["key"]) for task in stream.data)
    for name in ("threads", "cluster"):
        found = s3.fs.cat(s3.url(f"levels/{name}/"), recursive=True, on_error="omit")
        files = {path.partition(f"/{name}/")[2]: data for path, data in found.items()}
        assert files == files_of(tmp_path / "wanted")


def test_a_batch_skips_finished_scenes(tmp_path):
    def statuses(**options):
        sources = [SINGLE["v2-sh0"], SINGLE["v3-sh1"], STREAMED]
        outcomes = sogstream.convert_many(sources, tmp_path, to="streamed", **options)
        return {outcome.status for outcome in outcomes}, [outcome.count for outcome in outcomes]

    written, counts = statuses()
    assert written == {"written"} and statuses() == ({"skipped"}, counts)
    assert statuses(levels=2, overwrite=True) == ({"written"}, counts)


@pytest.mark.parametrize("name", ["meta.json", "lod-meta.json"])
def test_a_batch_never_replaces_a_users_own_scene(name, tmp_path):
    sogstream.from_arrays(ground(50)).to_sog(tmp_path / "v2-sh0" / name)
    before = files_of(tmp_path)
    [outcome] = sogstream.convert_many([SINGLE["v2-sh0"]], tmp_path, to="streamed", overwrite=True)
    assert "no batch wrote it" in str(outcome.error) and files_of(tmp_path) == before


def test_opacities_above_one_are_refused_before_the_merging(small_files, tmp_path):
    arrays, done = ground(2000), []
    arrays["opacities"][1234] = 1.25
    with pytest.raises(sogstream.OptionError, match="cannot hold opacities above 1"):
        scene = sogstream.from_arrays(arrays)
        scene.to_sog(tmp_path / "a/lod-meta.json", levels=3, progress=done.append)
    assert max(done) < 0.2 and not list(tmp_path.iterdir())


def test_merged_harmonics_get_a_palette_of_half_the_splats(tmp_path):
    sogstream.from_arrays(ground(800, bands=1)).to_sog(tmp_path / "a.sog", palette=800)
    turned = sogstream.open(tmp_path / "a.sog").transform(rotation=(0.8, 0.6, 0, 0))
    turned.to_sog(tmp_path / "streamed/lod-meta.json", levels=2)
    turned.simplify(400).to_sog(tmp_path / "simplified")
    folders = ("streamed/0_0", "streamed/1_0", "simplified")
    finest, *merged = (len(np.unique(decoded(tmp_path / one)["shN"], axis=0)) for one in folders)
    assert finest == 800 and max(merged) <= 200
