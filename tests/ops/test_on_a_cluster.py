"""Assigned arrays and the search for neighbours run on the workers."""

import os

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest

import sogstream
from sogstream.ops.neighbours import graph, groups
from tests.support.centres import assert_equal_fields
from tests.support.cluster import local_client
from tests.support.kinds import rows_of
from tests.support.places import room, splats


@pytest.fixture(scope="module")
def client():
    with local_client() as client:
        yield client


@pytest.mark.parametrize("job", ["read", "iter_chunks", "to_zarr", "to_parquet"])
def test_an_assigned_array_is_computed_by_the_workers(client, scene, job, tmp_path):
    process = scene.opacities.map_blocks(lambda block: np.full(len(block), os.getpid()), dtype=int)
    scene = scene.assign(process=process)
    if job == "read":
        found = scene.read()["process"]
    elif job == "iter_chunks":
        found = np.concatenate([block["process"] for block in scene.iter_chunks()])
    elif job == "to_zarr":
        scene.to_zarr(tmp_path / "a.zarr")
        found = sogstream.open(tmp_path / "a.zarr").read()["process"]
    else:
        scene.to_parquet(tmp_path / "a.parquet")
        found = pq.read_table(tmp_path / "a.parquet")["process"].to_numpy()
    assert len(found) == 1000 and set(found) <= set(client.run(os.getpid).values())


def test_persisted_neighbours_go_into_a_spatial_store(client, scene, monkeypatch, tmp_path):
    expected = {"gap": scene.knn_distances().compute(scheduler="sync"), "splat_id": np.arange(1000)}
    monkeypatch.setattr(graph, "CELL_ROWS", 150)
    monkeypatch.setattr(groups, "GROUP_ROWS", 500)
    scene = scene.assign(gap=scene.knn_distances().persist())
    scene.select(["gap", "splat_id"]).to_zarr(tmp_path / "a.zarr", spatial=True)
    found = sogstream.open(tmp_path / "a.zarr").read()
    assert_equal_fields(rows_of(found, np.argsort(found["splat_id"])), expected)
    assert sum(map(len, scene.tiles(2).values())) == 1000


def test_two_scans_give_the_same_answers_as_on_one_thread(client, monkeypatch, tmp_path):
    monkeypatch.setattr(graph, "CELL_ROWS", 2000)
    monkeypatch.setattr(groups, "GROUP_ROWS", 4000)
    sogstream.from_arrays(splats(room, 12_000)).with_info(up="z").save(tmp_path / "room.ply")
    whole = sogstream.open(tmp_path / "room.ply", chunks=2000)
    first, second = whole[::2].transform((0, 0, 70)), whole[1::2]
    with dask.config.set(scheduler="sync"):
        matrix, distances = first.align(second).matrix, first.distances_to(second).compute()
    np.testing.assert_array_equal(first.align(second).matrix, matrix)
    np.testing.assert_array_equal(first.distances_to(second).compute(), distances)
