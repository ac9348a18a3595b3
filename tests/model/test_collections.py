"""`open_many` keeps scenes apart, and an id leads back to its scene."""

import os
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import sogstream
from tests.support.assets import ASSETS
from tests.support.server import Server
from tests.support.synthetic import make_scene


@pytest.fixture
def paths(tmp_path):
    return [str(make_scene(n, seed=n).write_bundle(tmp_path / f"{n}.sog")) for n in (2, 3, 4, 5)]


def counts(scene):
    return np.bincount(scene.read(["scene_id"])["scene_id"]).tolist()


@pytest.mark.parametrize("packed", [False, True], ids=["float", "packed"])
def test_a_stored_collection_keeps_its_scenes_apart(paths, tmp_path, packed):
    store = tmp_path / "three.zarr"
    sogstream.open_many(paths[:3]).to_zarr(store, packed=packed)
    names = [os.path.basename(path) for path in paths[:3]]
    assert list(sogstream.open(store).sources) == names
    after, before = sogstream.open_many([store, paths[3]]), sogstream.open_many([paths[3], store])
    assert (counts(after), list(after.sources)) == ([2, 3, 4, 5], [*names, paths[3]])
    assert (counts(before), list(before.sources)) == ([5, 2, 3, 4], [paths[3], *names])
    before.to_zarr(tmp_path / "four.zarr", packed=packed)
    assert counts(sogstream.open(tmp_path / "four.zarr")) == [5, 2, 3, 4]


def test_scenes_and_selections_of_them(paths):
    two = sogstream.open_many(paths[:2])
    many = sogstream.open_many([sogstream.open(paths[2])[:1], two[two.scene_id == 0], paths[3]])
    assert counts(many) == [1, 2, 0, 5]
    assert list(many.sources) == [paths[2], *paths[:2], paths[3]]
    np.testing.assert_array_equal(many.means[1:3], sogstream.open(paths[0]).means)
    assert pickle.loads(pickle.dumps(many[::2])).sources == many.sources


def test_one_scene_is_its_own_source(paths):
    assert list(sogstream.open(paths[0]).sources) == paths[:1]


def test_stores_and_parquet_keep_the_sources_without_secrets(paths, tmp_path):
    with Server(tmp_path) as server:
        urls = [server.url("2.sog"), server.url("3.sog")]
        many = sogstream.open_many([f"{url}?token=hunter2" for url in urls])
        many.to_zarr(tmp_path / "a.zarr")
        many.to_parquet(tmp_path / "a.parquet")
    assert list(many.sources) == list(sogstream.open(tmp_path / "a.zarr").sources) == urls
    metadata = b"".join(pq.read_metadata(tmp_path / "a.parquet").metadata.values()).decode()
    assert all(url in metadata for url in urls)
    assert "hunter2" not in metadata + (tmp_path / "a.zarr/zarr.json").read_text()


@pytest.mark.parametrize(
    ("pattern", "index"),
    [
        ("acme/city/**/meta.json", "city/lod-meta.json"),
        ("**/meta.json", "city/lod-meta.json"),
        ("acme/city/*_0", "city/lod-meta.json"),
        ("zenith/tower/*.sog", "tower/lod-meta.json"),
        ("zenith/xgrids/**/*.sog", "xgrids/scan.lcc2"),
    ],
)
def test_a_glob_over_several_levels_is_refused(root, tmp_path, pattern, index):
    with pytest.raises(sogstream.OptionError, match=index):
        sogstream.open_many(root / pattern)
    with pytest.raises(sogstream.OptionError, match=index):
        sogstream.convert_many(root / pattern, tmp_path / "out")


def test_a_glob_over_several_levels_on_s3(s3, prefix):
    with pytest.raises(sogstream.OptionError, match=r"city/lod-meta\.json"):
        sogstream.open_many(f"{prefix}/**/meta.json", storage_options=s3.storage_options)


def test_the_parts_of_one_level_or_a_list_of_any_are_meant(root):
    city = root / "acme/city"
    assert counts(sogstream.open_many(city / "0_*/meta.json")) == [12, 14]
    assert counts(sogstream.open_many([city / "0_0", city / "1_0"])) == [12, 5]


def test_scenes_can_be_joined_one_at_a_time():
    one = sogstream.open(ASSETS / "fixtures/v2-sh0.sog")[:2]
    first_to_last = last_to_first = one
    for _ in range(400):
        first_to_last = sogstream.open_many([first_to_last, one])
        last_to_first = sogstream.open_many([one, last_to_first])
    for joined in first_to_last, pickle.loads(pickle.dumps(last_to_first)):
        assert joined.read("scene_id")["scene_id"].tolist() == [n // 2 for n in range(802)]


def test_a_field_that_a_join_left_out_stays_out():
    plain = sogstream.open(ASSETS / "fixtures/v2-sh0.sog")[:2]
    joined = sogstream.open_many([plain.assign(label=[7.5, 7.5]).select(plain.fields), plain])
    again = sogstream.open_many([joined, plain.assign(label=np.uint8([1, 1]))])
    assert again["label"].compute().tolist() == [0, 0, 0, 0, 1, 1]


def test_fields_that_differ_only_in_case_are_not_joined():
    plain = sogstream.open(ASSETS / "fixtures/v2-sh0.sog")[:2]
    with pytest.raises(sogstream.FormatError, match="rename one"):
        sogstream.open_many([plain.assign(Label=[1, 2]), plain.assign(label=[1, 2])])
