"""What the tests of stores and conversions share."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.support.synthetic import make_scene, write_streamed

LAYOUTS = {"float": {}, "compressed": {"compress": True}, "packed": {"packed": True}}


def mixed_parts():
    """Parts side by side along x that differ in count, version, bands, palette and blind data."""
    blind = [[("label", "u8"), ("depth", "f16")]]
    return [
        make_scene(130, version=1, bands=2, seed=1, palette=64),
        make_scene(7, version=2, bands=0, seed=2, centre=(3, 0, 0)),
        make_scene(90, version=3, bands=1, seed=3, centre=(6, 0, 0), palette=10, blind=blind),
        make_scene(73, version=2, bands=2, seed=4, centre=(9, 0, 0), palette=70),
    ]


def write_even_parts(folder, parts, count, **options):
    """A streamed scene whose parts lie side by side along x, 3 apart."""
    scenes = [make_scene(count, seed=i, centre=(3 * i, 0, 0), **options) for i in range(parts)]
    return write_streamed(folder, [scenes])


def assert_same_values(found, expected):
    """Bit for bit."""
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype), name
        np.testing.assert_array_equal(found[name].view("u4"), values.view("u4"), name)


def assert_same_scene(found, expected):
    assert (len(found), found.fields) == (len(expected), expected.fields)
    assert replace(found.info, extras=None) == replace(expected.info, extras=None)
    assert repr(found.info.extras) == repr(expected.info.extras)  # NaN is not equal to itself
    assert_same_values(found.read(), expected.read())


def tree(folder):
    """Every file below a folder with its bytes, and every folder with None."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in Path(folder).rglob("*")
    }
