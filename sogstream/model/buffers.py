"""A Buffer is what is fetched and decoded once, and then serves many blocks of rows.

A buffer is only a description. The engine decides when it is loaded, and how long its array lives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from sogstream.io.changes import Snapshot
from sogstream.io.location import Location
from sogstream.model.arrays import Array

if TYPE_CHECKING:
    import dask.array as da

Key: TypeAlias = Any  # of a dask task


class Buffer:
    def __init__(self, key: Key, nbytes: int) -> None:
        """`key` is `(label, token)`, and names the decoded array in graphs and in the cache."""
        self.key, self.nbytes = key, nbytes


class FileBuffer(Buffer):
    """Bytes of a file: an image, a store's chunk, a range of a PLY file."""

    is_costly = False  # decoding takes far longer than copying the bytes would

    def __init__(
        self, key: Key, nbytes: int, location: Location, part: str, document: Snapshot | None = None
    ) -> None:
        """`part` is the token of the part that the buffer belongs to.

        If no checksum or stamp tells whether the file was replaced, give the scene's JSON as
        `document`. The part's buffers then download together, and the JSON is checked afterwards.
        """
        super().__init__(key, nbytes)
        self.location, self.part, self.document = location, part, document

    def fetch(self) -> Any:
        """Get the bytes. This may run ahead of the tasks, on a thread that does no computing."""
        raise NotImplementedError

    def decode(self, data: Any) -> Array:
        """Turn what `fetch` gave into the array that decoders read. This runs in a task."""
        raise NotImplementedError


class DerivedBuffer(Buffer):
    """A function of another buffer, such as a palette's values, which are made from its codes."""

    def __init__(
        self, key: Key, nbytes: int, source: Buffer, function: Callable[[Array], Array]
    ) -> None:
        super().__init__(key, nbytes)
        self.source, self.function = source, function


class MemoryBuffer(Buffer):
    """Rows that need no fetching: an array, or whatever `np.asarray` turns into one."""

    def __init__(self, key: Key, values: ArrayLike) -> None:
        super().__init__(key, 0)
        self.values = values


class DaskBuffer(Buffer):
    """One block of a dask array that is cut along its rows only. The array's graph computes it."""

    def __init__(self, graph: ArrayGraph, index: int) -> None:
        array = graph.array
        nbytes = array.chunks[0][index] * array.itemsize * math.prod(array.shape[1:])
        super().__init__((array.name, index, *[0] * (array.ndim - 1)), nbytes)
        self.graph = graph


class ArrayGraph:
    """The tasks of a dask array, listed only once, because many small jobs may each use a few."""

    def __init__(self, array: da.Array) -> None:
        self.array = array
        self._tasks: dict[Key, Any] | None = None

    def __reduce__(self) -> tuple[type[ArrayGraph], tuple[da.Array]]:
        return ArrayGraph, (self.array,)

    def tasks(self) -> dict[Key, Any]:
        if self._tasks is None:
            self._tasks = dict(self.array.__dask_graph__())
        return self._tasks
