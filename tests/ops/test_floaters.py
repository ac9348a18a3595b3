import numpy as np

import sogstream


def room(rng):
    """A finely covered floor, a wall of a few large splats, and small splats in the air."""
    floor = rng.uniform(-1, 1, (4000, 3)) * (1, 0, 1)
    wall = [(x, -y, 1) for x in np.arange(-1, 1.1, 0.5) for y in np.arange(0.5, 2.1, 0.5)]
    air = rng.uniform((-1, -2, -1), (1, -0.5, 0.5), (20, 3))
    sizes = np.repeat([0.02, 0.3, 0.02], [len(floor), len(wall), len(air)])
    return {
        "means": np.vstack([floor, wall, air]),
        "log_scales": np.log(sizes)[:, None].repeat(3, 1),
    }


def test_floaters_are_found_and_a_sparse_wall_is_not():
    arrays = room(np.random.default_rng(0))
    arrays["means"][0] = np.nan
    found = sogstream.from_arrays(arrays, chunks=1000).floaters()
    assert found.dtype == bool
    assert np.flatnonzero(found.compute()).tolist() == list(range(4020, 4040))


def test_a_few_splats_have_no_floaters():
    scene = sogstream.from_arrays(room(np.random.default_rng(0)))
    for count in 0, 1, 8:
        assert len(scene[:count][~scene[:count].floaters()]) == count


def test_one_very_far_splat_does_not_hide_the_floaters():
    arrays = room(np.random.default_rng(0))
    arrays["means"][0] = 1e6
    found = sogstream.from_arrays(arrays).floaters().compute()
    assert np.flatnonzero(found).tolist() == [0, *range(4020, 4040)]


def test_splats_at_one_point_are_no_floaters():
    arrays = {"means": np.zeros((20, 3)), "log_scales": np.zeros((20, 3))}
    assert not sogstream.from_arrays(arrays).floaters().any()
