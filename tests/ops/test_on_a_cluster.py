"""Assigned arrays and the search for neighbours run on the workers."""

import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import sogstream
from sogstream.ops.neighbours import graph, groups
from tests.support.centres import assert_equal_fields
from tests.support.cluster import local_client
from tests.support.kinds import rows_of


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
