"""A selection remembers which rows it holds."""

import numpy as np

import sogstream
from tests.support.centres import inside
from tests.support.synthetic import make_scene


def test_it_is_a_derived_row_number_that_costs_no_image(remote):
    scene, fetched = remote
    assert "splat_id" in scene and "splat_id" not in scene.fields
    np.testing.assert_array_equal(scene.splat_id.compute(), np.arange(1000), strict=True)
    assert not fetched()


def test_it_survives_selections(scene):
    means, box = scene.read(["means"])["means"], ((2.5, -1, -1), (9, 0.5, 1))
    chosen = scene.crop(*box)[::-2].assign(tag=np.zeros(len(scene.crop(*box)[::-2])))[3:]
    expected = np.flatnonzero(inside(means, *box))[::-2][3:]
    np.testing.assert_array_equal(chosen.select(["splat_id"]).read()["splat_id"], expected)


def test_it_counts_through_many_scenes_and_stores(cases):
    for kind in "many", "float store", "packed store":
        scene = cases[kind].scene
        np.testing.assert_array_equal(scene[7:].splat_id.compute(), np.arange(7, len(scene)))


def test_a_store_keeps_it_only_if_it_was_selected(scene, tmp_path):
    scene[500::5].select(["means", "splat_id"]).to_zarr(tmp_path / "kept.zarr")
    scene[500::5].to_zarr(tmp_path / "new.zarr")
    kept, new = (sogstream.open(tmp_path / name).splat_id for name in ("kept.zarr", "new.zarr"))
    np.testing.assert_array_equal(kept.compute(), np.arange(500, 1000, 5), strict=True)
    np.testing.assert_array_equal(new.compute(), np.arange(100))


def test_a_files_own_field_wins():
    source = make_scene(50, version=3, blind=[[("splat_id", "u8")]])
    scene = sogstream.open(source.bundle_bytes())
    np.testing.assert_array_equal(scene.splat_id.compute(), source.texels("blind_0.webp")[:, 0])
