"""What holds for PLY, compressed PLY, SPZ and .splat alike."""

import gzip
import os
import pickle
import struct
import zipfile

import dask
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import sogstream
from sogstream import Limits
from tests.formats.sog.test_mutations import outcome
from tests.formats.sog.test_refusals import assert_refused
from tests.support.cluster import local_client
from tests.support.reference import assert_same
from tests.support.server import Server
from tests.support.splat_files import (
    KINDS,
    assert_close,
    compressed_file,
    ply_bytes,
    splat_file,
    spz_file,
    spz_frame,
    trainer_columns,
    trainer_file,
)
from tests.support.synthetic import write_file, zip_bytes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

COUNT = 66_000  # past one range of rows
FORMATS = dict(zip(KINDS, ("ply", "compressed-ply", "spz", "spz", "splat"), strict=True))
BY_RANGES = ["trainer.ply", "packed.compressed.ply", "plain.splat"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The path and the fields of a file of each kind."""
    folder, made = tmp_path_factory.mktemp("large"), {k: make(COUNT) for k, make in KINDS.items()}
    return {
        name: (write_file(folder / name, data), fields) for name, (data, fields) in made.items()
    }


def rows_of(fields, rows):
    return {name: values[rows] for name, values in fields.items()}


@pytest.mark.parametrize("name", KINDS)
def test_any_source(tmp_path, s3, name):
    data, fields = KINDS[name](700)
    path = write_file(tmp_path / name, data)
    s3.put(f"splat-files/{name}", data)
    sources = [path, write_file(tmp_path / name.upper(), data)]
    sources.append(write_file(tmp_path / f"{name}.gz", gzip.compress(data)))
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        sources.append(
            zip_bytes({name: data, "cameras.json": b"[]"}, compression=method, prefix="a/")
        )
    if name != "plain.splat":
        sources += [data, *(write_file(tmp_path / one, data) for one in ("x", "x.sog", "x.splat"))]
    if name == "three.spz":
        del sources[2]  # gzip twice over
    with Server(tmp_path) as server, Server(tmp_path, ranges=False) as plain:
        for source in (*sources, server.url(name) + "?token=1", plain.url(name)):
            assert sogstream.open(source).info.format == FORMATS[name]
            assert_close(sogstream.open(source)[5:].read(), rows_of(fields, np.s_[5:]))
    remote = sogstream.open(s3.url(f"splat-files/{name}"), storage_options=s3.storage_options)
    assert_close(pickle.loads(pickle.dumps(remote)).read(), fields)


@pytest.mark.parametrize("name", KINDS)
def test_selections(large, name):
    path, fields = large[name]
    scene = sogstream.open(path)
    whole = scene.read()
    assert_close(whole, fields)
    for rows in np.s_[65_000:65_900], np.s_[::-7], np.s_[-300::-5000], fields["opacities"] > 0.8:
        assert_same(scene[rows].read(), rows_of(whole, rows))
    low, high = (0.2, 0.2, 0.2), (9, 9, 0.7)
    inside = ((whole["means"] >= low) & (whole["means"] <= high)).all(axis=1)
    assert_same(scene.crop(low, high).read(), rows_of(whole, inside))
    np.testing.assert_array_equal(scene.quats[65_530:65_540], whole["quats"][65_530:65_540])
    low, high = scene.info.bounds
    assert (whole["means"] >= low).all() and (whole["means"] <= high).all()
    assert scene[-1:].read("splat_id")["splat_id"].tolist() == [COUNT - 1]


@pytest.mark.parametrize("name", KINDS)
def test_writers_and_xarray(tmp_path, name):
    data, fields = KINDS[name](300)
    scene = sogstream.open(path := write_file(tmp_path / name, data))
    scene.to_zarr(tmp_path / "out.zarr")
    assert_same(sogstream.open(tmp_path / "out.zarr").read(), scene.read())
    scene.to_ply(tmp_path / "out.ply")
    for field, values in sogstream.open(tmp_path / "out.ply").read().items():
        np.testing.assert_allclose(values, fields[field], 1e-6, 1.1e-6)
    np.testing.assert_array_equal(xarray.open_dataset(path)["sh0"], scene.sh0)
    with pytest.raises(sogstream.SogError, match=r"source|another kind of file"):
        scene.to_ply(path, overwrite=True)


@pytest.mark.parametrize("name", BY_RANGES)
def test_only_the_wanted_rows_are_fetched_and_each_once(large, tmp_path, no_cache, name):
    path, _ = large[name]
    size = path.stat().st_size
    with Server(path.parent) as server:
        scene = sogstream.open(server.url(name))
        assert server.bytes_sent < 40_000 and len(server.requests) <= 2
        server.reset()
        scene[65_000:65_900].read()
        assert server.bytes_sent < 910 * size / COUNT
        jobs = (
            scene.read,
            scene.stats,
            lambda: scene.to_zarr(tmp_path / "out.zarr"),
            lambda: dask.compute(scene.means, scene.sh0, scene.opacities),
        )
        for job in jobs:
            server.reset()
            job()
            assert size / 2 < server.bytes_sent <= size


@pytest.mark.parametrize("name", BY_RANGES)
def test_shuffled_rows_are_fetched_alone_or_else_cached(large, name):
    path, fields = large[name]
    with Server(path.parent) as server:
        scene = sogstream.open(server.url(name))
        rows = [40_000, 7, 65_999, 7, 20_000]
        assert_close(scene.read(rows=rows), rows_of(fields, rows))
        assert server.bytes_sent < 30_000
        for seed in range(2):
            server.reset()
            rows = np.random.default_rng(seed).integers(65_536, size=200)
            assert_close(scene.read(rows=rows), rows_of(fields, rows))
        assert not server.requests


def test_a_crop_of_a_compressed_file_skips_the_ranges_outside_it(large):
    path, fields = large["packed.compressed.ply"]
    with Server(path.parent) as server:
        found = sogstream.open(server.url(path.name)).crop((257, 0, 0), (258, 1, 1)).read()
        assert_close(found, rows_of(fields, np.s_[257 * 256 :]))
        assert server.bytes_sent < path.stat().st_size / 10


def test_a_compressed_files_bounds_are_exact_and_spare_its_inner_ranges(tmp_path, no_cache):
    count = 3 * 65_536
    ends = {
        f"{end}_{name}": np.full(count // 256, sign, "f4")
        for end, sign in (("min", -1), ("max", 1))
        for name in ("x", "y", "z", "scale_x", "scale_y", "scale_z")
    }
    ends["max_x"][-1], ends["min_y"][0] = 5, -9
    words = np.random.default_rng(0).integers(2**32, size=count, dtype="u4")
    vertex = {f"packed_{name}": words for name in ("position", "rotation", "scale", "color")}
    path = write_file(tmp_path / "a.ply", ply_bytes({"chunk": ends, "vertex": vertex}))
    with Server(tmp_path) as server:
        scene = sogstream.open(server.url(path.name))
        assert 4 < scene.info.bounds[1][0] <= 5
        assert server.bytes_sent < 0.7 * path.stat().st_size
        for one in scene, scene[5::1000], scene.transform((1, 2, 3, 4)):
            means = one.read("means")["means"]
            np.testing.assert_array_equal(one.info.bounds, [means.min(0), means.max(0)])


def test_a_cluster_reads_the_ranges(large):
    with local_client(workers=1, threads=2):
        for path, fields in large.values():
            np.testing.assert_allclose(sogstream.open(path).quats, fields["quats"], atol=1e-6)


def test_a_file_of_17_gb_opens_and_gives_its_last_rows(tmp_path):
    columns, fields = trainer_columns(3, bands=0)
    count, data = 250_000_000, ply_bytes({"vertex": columns})
    with open(path := tmp_path / "sparse.ply", "wb") as file:
        file.write(data[: -3 * 68].replace(b"vertex 3", b"vertex %d" % count))
        file.seek((count - 3) * 68, os.SEEK_CUR)
        file.write(data[-3 * 68 :])
    assert_close(sogstream.open(path)[-3:].read(), fields)
    path.unlink()


@pytest.mark.parametrize("name", KINDS)
def test_a_replaced_file_is_never_mixed_with_the_opened_one(tmp_path, name):
    path = write_file(tmp_path / name, KINDS[name](3000)[0])
    with Server(tmp_path) as server:
        scenes = [sogstream.open(path), sogstream.open(server.url(name))]
        write_file(tmp_path / "new", path.read_bytes()[:-4] + b"1234").replace(path)
        for scene in scenes:
            with pytest.raises(sogstream.ChangedError):
                scene.read()


@pytest.mark.parametrize("name", ["a.ply", "a.zip"])
def test_a_batch_skips_a_file_until_its_rows_change(tmp_path, name):
    def run():
        [result] = sogstream.convert_many([tmp_path / name], tmp_path / "out", overwrite=False)
        return result.status

    def save(data):
        data = zip_bytes({"a.ply": data}) if name == "a.zip" else data
        write_file(tmp_path / "new", data).replace(tmp_path / name)

    save(data := trainer_file(300)[0])
    assert [run(), run()] == ["written", "skipped"]
    save(data[:-4] + bytes(4))
    assert run() != "skipped"


@pytest.mark.parametrize("name", KINDS)
def test_the_limit_of_splats(large, name):
    with pytest.raises(sogstream.LimitError, match="66,000 splats"):
        sogstream.open(large[name][0], limits=Limits(splats=COUNT - 1))


def zeros_spz(count, version):
    header = b"NGSP" + struct.pack("<IIBBB", version, count, 0, 12, 0)
    if version < 4:
        return gzip.compress(header + bytes(1 + 20 * count), 1)
    table = b"".join(struct.pack("<QQ", 1, count * width) for width in (9, 1, 3, 3, 4))
    return header + struct.pack("<BI12x", 5, 32) + table + bytes(5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: zeros_spz(10**6, 3),
        lambda: zeros_spz(10**6, 4),
        lambda: gzip.compress(trainer_file(2, encoding="ascii")[0] + b" " * 2 * 10**7, 1),
    ],
    ids=["gzip", "zstd", "gzipped text"],
)
def test_the_limit_of_inflation(make):
    with pytest.raises(sogstream.LimitError, match="inflation"):
        sogstream.open(make())


def test_the_limits_of_a_ply_header():
    columns = trainer_columns(2)[0] | {name: np.zeros(2) for name in "abc"}
    data = ply_bytes({"vertex": columns}, ["x" * 10**5, "sogstream extras [[[0]]]"])
    for limit, value in {"meta_bytes": 50_000, "blind_fields": 2, "extras_depth": 2}.items():
        with pytest.raises(sogstream.LimitError, match=limit):
            sogstream.open(data, limits=Limits(**{limit: value}))


@pytest.mark.parametrize("start", [b"PK\0\0", b"{\0\0\0", b"<\0\0\0", b"\x1f\x8b\x08\0", b"ply?"])
def test_a_splat_file_may_start_like_another_kind(tmp_path, start):
    scene = sogstream.open(write_file(tmp_path / "a.splat", start + splat_file(9)[0][4:]))
    assert scene.read()["means"].tobytes()[:4] == start


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (splat_file(9)[0][:-1], "truncated.*287 bytes"),
        (b"<!DOCTYPE html><title>Not found</title>".ljust(96), "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n".ljust(128), "Git LFS"),
        (b"", "empty"),
    ],
    ids=range(4),
)
def test_what_is_no_splat_file(tmp_path, data, said):
    assert_refused(write_file(tmp_path / "a.splat", data), said)


def test_a_ksplat_is_called_what_it_is(tmp_path):
    assert_refused(write_file(tmp_path / "a.ksplat", b"\0\1" + bytes(5118)), "GaussianSplats3D")
    assert_refused(write_file(tmp_path / "b.ksplat", b"<html>Not found</html>"), "HTML page")


def test_a_size_of_zero_in_a_splat_file_is_a_log_scale_of_minus_infinity(tmp_path):
    data, fields = splat_file(9)
    fields["log_scales"][0, 1] = -np.inf
    path = write_file(tmp_path / "a.splat", data[:16] + bytes(4) + data[20:])
    assert_close(sogstream.open(path).read(), fields)


SMALL = [
    trainer_file(3, comments=['sogstream extras {"a":1}', "sogstream scenes 2"])[0],
    trainer_file(3, 0, encoding="ascii")[0],
    gzip.compress(trainer_file(3)[0], mtime=0),
    compressed_file(3)[0],
    *(spz_file(3, version=n, extensions=spz_frame(12), gzipped=False)[0] for n in (1, 2, 3, 4)),
    spz_file(3)[0],
]
WORDS = b"0 1 -1 99999999999999999999 nan list uchar half ascii vertex chunk sh x f_rest_9".split()
WORDS += [b"", b"\n", b"\xff\xff\xff\xff", b"element", b"property", b"comment", b"end_header\n"]


@settings(max_examples=250)
@given(st.sampled_from(SMALL), st.randoms(use_true_random=True))
def test_any_mutation_gives_a_scene_or_a_sog_error(data, random):
    outcome(mutated(data, random))


def mutated(data, random):
    for _ in range(random.randint(1, 3)):
        at, words = random.randint(0, min(len(data), random.choice([48, 9999]))), data.split(b" ")
        word = random.randrange(len(words))
        words[word] = b"\n".join([random.choice(WORDS), *words[word].split(b"\n")[1:]])
        flipped = data[:at] + random.randbytes(1) + data[at + 1 :]
        data = random.choice([flipped, flipped, b" ".join(words), b" ".join(words), data[:at]])
    return data


def test_a_search_finds_gzipped_files(tmp_path):
    for name in "trainer.ply", "packed.compressed.ply", "plain.splat":
        write_file(tmp_path / f"{name}.gz", gzip.compress(KINDS[name](5)[0]))
    sogstream.convert_many(tmp_path, tmp_path / "out", recursive=True, formats=["ply", "splat"])
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["packed.zarr", "plain.zarr", "trainer.zarr"]
