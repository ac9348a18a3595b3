"""A scene simplified to a number of splats. Memory follows a cell, and not the scene."""

from __future__ import annotations

import math
import os
import threading
import weakref
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share, unreported
from sogstream.errors import OptionError
from sogstream.fingerprints import fingerprint
from sogstream.io.scratch import scratch_error, scratch_file
from sogstream.model.arrays import Array
from sogstream.model.boxes import as_box, box_of
from sogstream.model.buffers import MemoryBuffer
from sogstream.model.view import View
from sogstream.ops.simplifying import spilling
from sogstream.ops.simplifying.merging import merged_levels
from sogstream.ops.simplifying.spilling import Spilled
from sogstream.ops.simplifying.structured import StructuredPart, row_type, view_of_parts
from sogstream.text import brief

_MOST_BYTES_IN_MEMORY = 2**26  # a larger result waits in a temporary file


def check_target(target: float) -> None:
    if isinstance(target, bool) or not isinstance(target, Real) or not 0 < target < math.inf:
        raise OptionError(
            f"the target to simplify to is {brief(target)}; "
            "expected a number of splats, or a fraction between 0 and 1"
        )
    if target == 1 and not isinstance(target, Integral):
        raise OptionError(
            "the target to simplify to is 1.0, which may mean every splat or a single one; "
            "give a fraction below 1 or a number of splats, or do not simplify"
        )


def simplified(view: View, target: float, progress: Progress = unreported) -> View:
    """So many splats, or that fraction of them if it is below 1.

    The work is done now, on this machine's threads: a cluster's workers need share no scratch.
    """
    check_target(target)
    names = spilling.carried_fields(view)
    count = max(1, round(target * len(view) if target < 1 else target))
    if count >= len(view):
        return view
    is_small = count * row_type(view, names).itemsize <= _MOST_BYTES_IN_MEMORY
    shelf = None if is_small else _Shelf()

    def simplify(number: int, cell: Spilled, wanted: int) -> StructuredPart:
        splats = spilling.in_morton_order(cell.read(), [np.arange(len(cell))])
        [(splats, _)] = merged_levels(splats, np.array([len(cell)]), [wanted], view.info.model)
        buffer = MemoryBuffer(
            ("splats", os.urandom(16).hex()), shelf.put(splats) if shelf else splats
        )
        part = StructuredPart(
            view, buffer, len(splats), cell.dtype, as_box(box_of(splats["means"]))
        )
        part.fingerprint, part.is_merged = fingerprint(source, count, number), True
        return part

    source = view.fingerprint
    with spilling.local_scratch() as scratch:
        found, _ = spilling.cut_into_cells(view, scratch, share(progress, 0, 0.2), here=True)
        ends = np.cumsum([0, *map(len, found)]).tolist()
        wanted = np.diff([end * count // len(view) for end in ends]).tolist()
        job = Job(view, here=True)
        keys = [
            job.add("simplify", partial(simplify, number, cell, wanted[number]), weight=len(cell))
            for number, cell in enumerate(found)
        ]
        parts = job.run(keys, share(progress, 0.2, 1))
    # Each cell keeps at least one splat, which may be too many for a tiny target.
    return simplified(view_of_parts(view, parts), count)


class _Shelf:
    """A scratch file that holds a large result for as long as its Scene lives."""

    def __init__(self) -> None:
        self.file = scratch_file()
        self._lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def put(self, splats: Array) -> _Shelved:
        try:
            with self._lock:
                offset = self.file.tell()
                self.file.write(splats.view(np.uint8).data)
                self.file.flush()
        except OSError as error:
            raise scratch_error(error) from None
        return _Shelved(self, splats.dtype, offset, len(splats))


@dataclass(frozen=True)
class _Shelved:
    shelf: _Shelf
    dtype: np.dtype[Any]
    offset: int
    count: int

    def __array__(self, *_: object, **__: object) -> Array:
        """A map of the file needs no position in it, which forked processes would share."""
        return np.asarray(np.memmap(self.shelf.file, self.dtype, "r", self.offset, self.count))

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.__array__(),)  # another process gets the values
