"""Decoding in bulk: downloads, images and blocks overlap on all cores, in bounded memory."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from sogstream.chunks.inputs import Loaded
from sogstream.chunks.parts import Recipe
from sogstream.chunks.prefetch import Load, Prefetcher, Submit, submitter
from sogstream.chunks.prefetch import Unit as Unit
from sogstream.chunks.view import View
from sogstream.errors import LimitError
from sogstream.format.kernels import Arrays, Kernel, Rows, Tally
from sogstream.format.tables import Array
from sogstream.threads import CORES, has_one_core, network_pool, result_of, wait_for_any

T = TypeVar("T")

_SLICE_BYTES = 2**21


class Block(NamedTuple):
    """Some rows, with all that is needed to make their fields."""

    start: int  # in the scene
    rows: Rows  # of the part
    sources: dict[str, tuple[Kernel, Arrays]]

    def fill(self, name: str, out: Array) -> None:
        kernel, arrays = self.sources[name]
        kernel.fill(out, arrays, self.rows)

    def values(self, name: str) -> Array:
        kernel, arrays = self.sources[name]
        return kernel.evaluate(arrays, self.rows)

    def columns(self, name: str) -> Array:
        """The values with a contiguous row for each column."""
        kernel, arrays = self.sources[name]
        out = np.empty((math.prod(kernel.shape), len(self.rows)), kernel.dtype)
        kernel.fill(out.T.reshape(len(self.rows), *kernel.shape, copy=False), arrays, self.rows)
        return out

    def slices(self, name: str) -> Iterator[Array]:
        """The values in arrays of a few MB, whose memory the allocator can use again."""
        kernel, arrays = self.sources[name]
        step = -(-_SLICE_BYTES // (np.dtype(kernel.dtype).itemsize * math.prod(kernel.shape)))
        for start in range(0, len(self.rows), step):
            yield kernel.evaluate(arrays, self.rows[start : start + step])

    def tally(self, name: str) -> Iterator[Tally]:
        kernel, arrays = self.sources[name]
        return kernel.tally(arrays, self.rows)


def block_size(view: View) -> int:
    """Large blocks pass the interpreter's lock around less, but all cores should get some."""
    return min(max(2**16, len(view) // (4 * CORES)), 2**17)


def group_by_image(roles: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """The smallest groups of fields such that no image serves two groups."""
    groups: list[tuple[list[str], set[str]]] = []
    for name, needed in roles.items():
        names, images = [name], set(needed)
        for group in [group for group in groups if group[1] & images]:
            groups.remove(group)
            names, images = group[0] + names, group[1] | images
        groups.append((names, images))
    return [names for names, _ in groups]


def piece_units(view: View, index: int, names: Sequence[str], size: int) -> Iterator[Unit]:
    recipes = {name: view.recipe(view.pieces[index], name) for name in names}
    roles = {  # all that is light counts as one image
        name: ["" if one.light else role for role, one in recipe.inputs.items()]
        for name, recipe in recipes.items()
    }
    for group in group_by_image(roles):
        yield Unit({name: recipes[name] for name in group}, view.blocks(index, size))


def by_field(view: View, names: Sequence[str], size: int) -> Iterator[Unit]:
    """Units of as few fields as possible, for jobs that take each field on its own."""
    for index in range(len(view.pieces)):
        yield from piece_units(view, index, names, size)


def by_row(view: View, names: Sequence[str], size: int) -> Iterator[Unit]:
    """Units of all the fields, for jobs that need whole rows."""
    for index, piece in enumerate(view.pieces):
        yield Unit({name: view.recipe(piece, name) for name in names}, view.blocks(index, size))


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
    depth = max(8, CORES) if uploads else CORES + 1 if threads else 0
    running: deque[Future[T]] = deque()
    submit: Submit = network_pool().submit if uploads else submitter(threads)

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


def loaded(units: Sequence[Unit]) -> list[Unit]:
    """The same units with all of their images in memory, so that they can be streamed twice."""
    firsts = (unit._replace(blocks=unit.blocks[:1]) for unit in units)
    kept = []
    for unit, block in zip(units, stream(firsts, lambda block: block), strict=True):
        recipes = {
            name: Recipe(kernel, {role: Loaded(role, array) for role, array in arrays.items()})
            for name, (kernel, arrays) in block.sources.items()
        }
        kept.append(Unit(recipes, unit.blocks))
    return kept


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
