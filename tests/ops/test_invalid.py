"""Flat splats are valid, and invalid ones are nobody's neighbours."""

import numpy as np
import pytest

import sogstream
from tests.support.quality import cameras, pictures, psnr
from tests.support.surfaces import ground


def flat(thickness=-np.inf, count=2000):
    arrays = ground(count)
    arrays["log_scales"][np.arange(count), np.arange(count) % 3] = thickness
    return sogstream.from_arrays(arrays)


@pytest.mark.parametrize("name", ["a.sog", "a/lod-meta.json", "a.ply", "a.zarr"])
@pytest.mark.parametrize("simplify", [None, 0.8])
def test_flat_splats_reach_every_writer(name, simplify, tmp_path):
    outcome = sogstream.convert(flat(), tmp_path / name, drop_invalid=True, simplify=simplify)
    assert outcome.count == 2000 * (simplify or 1)
    views = cameras(flat(), each=1)
    drawn = [
        pictures(scene, views, (96, 96)) for scene in (flat(-14), sogstream.open(tmp_path / name))
    ]
    assert psnr(*drawn) > (22 if simplify else 38)


def test_flat_splats_are_previewed_as_very_thin_ones():
    found, expected = (
        np.array(flat(thickness).preview(size=64), int) for thickness in (-np.inf, -14)
    )
    assert abs(found - expected).max() <= 1


@pytest.mark.parametrize("fault", ["zeros", "a colour of NaN"])
def test_invalid_rows_do_not_change_which_splats_are_floaters(fault, tmp_path):
    arrays = ground(600)
    arrays["means"][:3] += (0, 40, 0) * np.arange(1, 4)[:, None]
    if fault == "zeros":
        padding = {
            name: np.zeros_like(values[:1]).repeat(3000, 0) for name, values in arrays.items()
        }
    else:  # a crowd around a floater would hide it
        padding = {name: values[:1].repeat(20, 0) for name, values in arrays.items()}
        padding["sh0"][:] = np.nan
    padded = sogstream.from_arrays(
        {name: np.concatenate([arrays[name], padding[name]]) for name in arrays}
    )
    np.testing.assert_array_equal(np.flatnonzero(padded.floaters()), [0, 1, 2])
    outcome = sogstream.convert(padded, tmp_path / "a.ply", drop_invalid=True, remove_floaters=True)
    assert outcome.count == 597


def test_a_splat_without_a_rotation_has_no_neighbours_and_is_none():
    means, quats = np.outer([0, 1, 5, 0.1], [1.0, 0, 0]), np.eye(4) * [1, 1, 1, 0]
    distances = sogstream.from_arrays({"means": means, "quats": quats}).knn_distances(1)
    np.testing.assert_array_equal(distances, [1, 1, 4, np.nan])
