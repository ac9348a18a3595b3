"""Asking a k-d tree for neighbours on one thread, since dask already runs a task on each core."""

from functools import cache

from pykdtree.kdtree import KDTree
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from sogstream.model.arrays import Array


def nearest(tree: KDTree, points: Array, k: int, reach: float | None = None) -> tuple[Array, Array]:
    """The distances to each point's `k` nearest in the tree, and their indices; both (n, k).

    Beyond any `reach`, a distance is infinite and its index is past the end.
    """
    with _openmp().limit(limits=1):
        distances, indices = tree.query(points, k, distance_upper_bound=reach)
    return distances.reshape(-1, k), indices.reshape(-1, k)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
