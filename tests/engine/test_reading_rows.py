"""`read(rows=)` gives any rows in any order, from only the buffers that hold them."""

import numpy as np
import pytest

import sogstream
from tests.support.reference import assert_same


def test_rows_come_in_the_order_asked_for(case):
    scene = case.scene.select([*case.scene.fields, "splat_id"])
    whole = scene.read()
    picked = np.random.default_rng(0).integers(-len(scene), len(scene), 60)
    for rows in picked, [3, 3, 0], np.uint8([5]), range(9, 2, -2), slice(None, None, -7), []:
        assert_same(scene.read(rows=rows), {name: values[rows] for name, values in whole.items()})


def test_only_the_parts_that_hold_the_rows_are_fetched(remote):
    scene, fetched = remote
    scene.read("opacities", rows=[999, 3, 750, 3])
    assert fetched() == {"0_0/sh0.webp": 1, "0_3/sh0.webp": 1}


def test_one_batch_after_another_decodes_each_image_once(scene, decodes):
    for rows in [1, 900], [901, 2]:
        scene.read("opacities", rows=rows)
    assert len(decodes) <= 2


@pytest.mark.parametrize("rows", [[1000], [-1001], [0.5], [[1]], 3, [True] * 1000])
def test_what_names_no_rows_is_refused(scene, rows):
    with pytest.raises(sogstream.OptionError, match="row"):
        scene.read(rows=rows)
