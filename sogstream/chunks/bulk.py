"""Decoding in bulk: downloads, images and blocks overlap on all cores, in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from sogstream.chunks.prefetch import Load, Prefetcher, submitter
from sogstream.chunks.units import Block, Unit, block_size, by_field, by_row
from sogstream.chunks.view import View
from sogstream.errors import LimitError
from sogstream.sog.copying import Rows, scratch
from sogstream.sog.kernels import Arrays, Kernel
from sogstream.sog.tables import Array
from sogstream.threads import CORES, has_one_core, network_pool, result_of, wait_for_any

T = TypeVar("T")


def stream(
    units: Iterable[Unit],
    job: Callable[[Block], T],
    *,
    uploads: bool = False,
    load: Load | None = None,
) -> Generator[T, None, None]:
    """`job` of each block, in order.

    With `uploads`, jobs are taken to wait for a network. `load` replaces the inputs' own loading.
    """
    threads = not has_one_core()
    prefetcher = Prefetcher(units, threads, load)
    running: deque[Future[T]] = deque()
    submit, depth = submitter(threads), CORES + 1 if threads else 0
    if uploads:
        submit, depth, job = network_pool().submit, max(8, CORES), partial(_tidily, job)

    def oldest() -> T:
        result = result_of(running[0])
        running.popleft()  # only now: if waiting is interrupted, it must still be waited for
        return result

    def until_loaded(image: Future[Array]) -> Iterator[T]:
        """Meanwhile, hand over what is finished; and all that came before a failure."""
        while not image.done():
            wait_for_any(image, *islice(running, 1))
            if running and running[0].done():
                yield oldest()
        while running and image.exception():
            yield oldest()
        image.result()

    try:
        while loading := prefetcher.next_unit():
            unit, futures = loading
            for key in futures:
                yield from until_loaded(futures[key])
            ready = {key: future.result() for key, future in futures.items()}
            for start, rows in unit.blocks:
                running.append(submit(_run, job, unit, ready, start, rows))
                if len(running) > depth:
                    yield oldest()
            del ready  # or these images would live while the next ones load
        while running:
            yield oldest()
    except MemoryError:
        raise LimitError("out of memory: read fewer fields or rows, or use iter_chunks") from None
    finally:
        prefetcher.cancel()
        wait([future for future in running if not future.cancel()])  # they may be writing


def _run(job: Callable[[Block], T], unit: Unit, ready: Arrays, start: int, rows: Rows) -> T:
    arrays = {key: ready[key] if key in ready else one.load() for key, one in unit.inputs.items()}
    sources: dict[str, tuple[Kernel, Arrays]] = {
        name: (kernel, {role: arrays[one.key] for role, one in inputs.items()})
        for name, (kernel, inputs) in unit.recipes.items()
    }
    return job(Block(start, rows, sources))


def _tidily(job: Callable[[Block], T], block: Block) -> T:
    """The network's threads are too many for each to keep its scratch memory."""
    try:
        return job(block)
    finally:
        scratch.release()


def read(view: View, names: Sequence[str], load: Load | None = None) -> dict[str, Array]:
    fields = {name: view.field(name) for name in names}
    result: dict[str, Array] = {}

    def array(name: str) -> Array:
        # Allocated only now, when an image has shown that the stated count is true.
        if name not in result:
            result.setdefault(name, np.empty((len(view), *fields[name].shape), fields[name].dtype))
        return result[name]

    def fill(block: Block) -> None:
        for name in block.sources:
            block.fill(name, array(name)[block.start : block.start + len(block.rows)])

    deque(stream(by_field(view, names, block_size(view)), fill, load=load), maxlen=0)
    return {name: array(name) for name in names}


def iterate(view: View, names: Sequence[str]) -> Iterator[dict[str, Array]]:
    units = by_row(view, names, view.chunks)
    return stream(units, lambda block: {name: block.values(name) for name in names})
