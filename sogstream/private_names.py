"""Every private name of another library that sogstream uses, and why no public one serves.

Check these when dask, zarr, fsspec or xarray changes. Each function imports what it needs, so
that importing this module costs nothing.

Two modules subclass private classes, which cannot be moved here. `interop/dataframe.py` defines a
dask expression, because no public builder both drops unused columns and shares a buffer.
`interop/dataset.py` uses `xarray.core.indexing`, as xarray's guide to backends prescribes, and
reads `Variable._data`, because `data` would load the values.
"""

import sys
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def graph_nodes(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """A dask graph with a `GraphNode` for every task. A user's graph may still hold tuples, and
    dask exports the node classes but not its converter."""
    from dask._task_spec import convert_legacy_graph

    nodes: dict[Any, Any] = convert_legacy_graph(dict(graph))
    return nodes


def start_in_order(keys: Iterable[Any], state: dict[str, Any]) -> None:
    """Make dask's local scheduler start its ready tasks in this order. The scheduler takes no
    priorities, but it shows its state to callbacks, and pops tasks from the end of this list."""
    places = {key: place for place, key in enumerate(keys)}
    state["ready"].sort(key=places.__getitem__, reverse=True)


def active_callbacks() -> list[Any]:
    """The user's dask callbacks, such as a progress bar. dask's `local_callbacks` also takes them
    away from every other thread, which a job in the background must not do."""
    from dask.callbacks import Callback

    return list(Callback.active)


def is_row_by_row(column: Any) -> bool:
    """Whether each step of a dask column reads a source, maps its partitions or makes a scalar.

    dask has no public way to tell that a table without divisions keeps its rows in order.
    """
    from dask.dataframe.dask_expr._expr import Elemwise, MapPartitions
    from dask.dataframe.dask_expr.io.io import BlockwiseIO

    steps = Elemwise | MapPartitions | BlockwiseIO
    return all(isinstance(step, steps) or step.ndim == 0 for step in column.expr.walk())


def run_on_zarrs_loop(call: Coroutine[Any, Any, T]) -> T:
    """A Zarr store may be bound to zarr's event loop, and no public call runs on that loop."""
    from zarr.core.sync import sync

    return sync(call)


def wrapped_store(wrapper: Any) -> Any:
    """The store inside a zarr `WrapperStore`, which does not tell whether it lives in memory."""
    return wrapper._store


def reset_fsspec_loop() -> None:
    """The thread of fsspec's event loop does not survive a fork. Only newer versions of fsspec
    start another by themselves."""
    if module := sys.modules.get("fsspec.asyn"):
        module.reset_lock()
