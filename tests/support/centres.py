"""Scenes whose centres are chosen, and what the tests of analytics share."""

import numpy as np

from tests.support.synthetic import make_scene


def clustered(count, rng, *, strays=0.005):
    """Unordered centres in flat and round clusters within about ±5, with a few strays far out."""
    clusters = max(3, count // 20_000)
    middles, spreads = rng.uniform(-4, 4, (clusters, 3)), np.exp(rng.uniform(-3, 0, (clusters, 3)))
    cluster = rng.choice(clusters, count, p=rng.dirichlet(np.ones(clusters)))
    centres = middles[cluster] + rng.normal(size=(count, 3)) * spreads[cluster]
    stray = rng.random(count) < strays
    centres[stray] = rng.normal(0, 30, (stray.sum(), 3))
    return centres.astype(np.float32)


def scene_at(centres, **options):
    """A synthetic scene with these centres, as nearly as SOG can hold them."""
    scene = make_scene(len(centres), **options)
    logs = np.sign(centres) * np.log1p(np.abs(centres.astype(np.float64)))
    low, high = logs.min(axis=0), logs.max(axis=0)
    codes = np.rint((logs - low) / (high - low) * 65_535).astype(np.uint16)
    scene.meta["means"].update(mins=low.tolist(), maxs=high.tolist())
    scene.texels("means_l.webp")[:, :3] = codes & 255
    scene.texels("means_u.webp")[:, :3] = codes >> 8
    return scene


def boxes_of(centres, splats, count, rng):
    """Cubes about random centres that each hold about this many splats."""
    boxes = []
    for middle in centres[rng.choice(len(centres), count)].astype(np.float64):
        near = np.abs(centres[::5] - middle).max(axis=1)
        radius = np.partition(near, splats // 5)[splats // 5]
        boxes.append((middle - radius, middle + radius))
    return boxes


def inside(centres, low, high):
    return ((low <= centres) & (centres <= high)).all(axis=1)


def assert_equal_fields(found, expected):
    assert set(found) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, name, strict=True)
