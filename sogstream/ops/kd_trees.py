"""Asking a k-d tree for neighbours on one thread, since dask already runs a task on each core."""

from functools import cache

from pykdtree.kdtree import KDTree
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from sogstream.model.arrays import Array


def nearest(tree: KDTree, points: Array, k: int) -> tuple[Array, Array]:
    """The distances to each point's `k` nearest in the tree, and their indices; both (n, k)."""
    with _openmp().limit(limits=1):
        distances, indices = tree.query(points, k)
    return distances.reshape(len(points), -1), indices.reshape(len(points), -1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
