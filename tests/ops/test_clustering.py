"""Harmonics that are floats get a palette when they are written as SOG."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import sogstream
from sogstream.ops.clustering import harmonics, kmeans
from tests.formats.sog.writing.checks import decoded, load, random_arrays

BLAS = ThreadpoolController().select(user_api="blas")


def blas_threads():
    return {library["num_threads"] for library in BLAS.info()}


USUAL_BLAS_THREADS = blas_threads()  # before any test has run


@pytest.fixture
def written(tmp_path):
    """Write arrays, and give the size of the palette and the harmonics as they are read back."""

    def write(arrays, **options):
        sogstream.from_arrays(arrays).to_sog(tmp_path / "out.sog", overwrite=True, **options)
        return load(tmp_path / "out.sog").meta["shN"]["count"], decoded(tmp_path / "out.sog")["shN"]

    return write


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(harmonics, "_RUN_ROWS", 4000)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(("count", "groups"), [(3000, 5), (3000, 400), (40_000, 60)])
def test_planted_groups_are_found(count, groups, written, short_runs):
    rng, arrays = np.random.default_rng(1), random_arrays(count)
    planted = rng.normal(0, 0.3, (groups, 8, 3))[rng.integers(groups, size=count)]
    arrays["shN"] = np.float32(planted + rng.normal(0, 0.01, planted.shape))
    entries, found = written(arrays, palette=2 * groups)
    assert groups <= entries <= 2 * groups
    assert rms(found - arrays["shN"]) < 0.015


@pytest.mark.parametrize(("count", "bands"), [(2, 1), (3, 3), (41, 2), (1500, 4)])
def test_the_default_is_half_the_splats(count, bands, written):
    arrays = random_arrays(count, bands=bands)
    entries, found = written(arrays, version=3)
    assert 0.98 * (count // 2) <= entries <= max(count // 2, count * (count < 4))
    assert rms(found - arrays["shN"]) < 0.75 * rms(arrays["shN"])


def test_splats_that_show_get_the_smaller_error(written):
    arrays = random_arrays(2000, bands=1)
    arrays["opacities"][:100], arrays["opacities"][100:] = 1, 0.01
    errors = written(arrays, palette=200)[1] - arrays["shN"]
    assert rms(errors[:100]) < 0.3 * rms(errors[100:])


def test_extreme_values_spoil_no_other_splat(written):
    arrays = random_arrays(2000, bands=1)
    usual = rms(written(arrays)[1] - arrays["shN"])
    arrays["shN"][0], arrays["log_scales"][1], arrays["log_scales"][2] = 1e30, 80, -1e30
    arrays["opacities"][3] = 0
    assert rms((written(arrays)[1] - arrays["shN"])[4:]) < 1.3 * usual


def test_mostly_equal_rows(written):
    arrays = random_arrays(5000, bands=2)
    arrays["shN"][300:] = 0
    entries, found = written(arrays, palette=280)
    assert 250 < entries <= 280 and not found[300:].any()
    assert rms((found - arrays["shN"])[:300]) < 0.3 * rms(arrays["shN"][:300])


def test_threads_and_chunks_never_change_the_bytes(tmp_path, short_runs):
    arrays, results = random_arrays(36_000, bands=1), set()
    for threads, chunks in (1, 36_000), (2, 7001):
        lazy = {
            name: da.from_array(values, chunks=(chunks, *values.shape[1:]))
            for name, values in arrays.items()
        }
        with dask.config.set(num_workers=threads):
            sogstream.from_arrays(lazy, chunks=chunks).to_sog(
                tmp_path / f"{threads}.sog", palette=250, reorder=True
            )
        results.add((tmp_path / f"{threads}.sog").read_bytes())
    assert len(results) == 1


@pytest.mark.skipif({1} >= USUAL_BLAS_THREADS, reason="this BLAS has no threads to limit")
def test_blas_has_one_thread_only_meanwhile(written, monkeypatch):
    def watched(*arguments):
        seen.update(blas_threads())
        return nearest(*arguments)

    seen, nearest = set(), kmeans.nearest
    monkeypatch.setattr(kmeans, "nearest", watched)
    with dask.config.set(num_workers=4):
        written(random_arrays(4000, bands=1))
    assert (seen, blas_threads()) == ({1}, USUAL_BLAS_THREADS)


def test_the_floats_are_never_all_held(tmp_path, monkeypatch):
    def peak(scene):
        tracemalloc.reset_peak()
        scene.to_sog(tmp_path / "out.sog", palette=16, overwrite=True)
        return tracemalloc.get_traced_memory()[1]

    monkeypatch.setattr(harmonics, "_RUN_ROWS", 20_000)
    arrays = random_arrays(140_000, bands=3)
    scene = sogstream.from_arrays(arrays)
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=1):
            assert peak(scene) - peak(scene[:40_000]) < 0.3 * arrays["shN"][40_000:].nbytes
    finally:
        tracemalloc.stop()
