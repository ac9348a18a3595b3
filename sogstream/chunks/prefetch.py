"""Fetching and decoding ahead of need, by no more than one part's images or 16 MB a core."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

from sogstream.chunks.inputs import Input, Palette
from sogstream.chunks.units import Unit
from sogstream.sog.tables import Array
from sogstream.threads import (
    CORES,
    HUGE_BYTES,
    abandonable,
    compute_pool,
    network_pool,
    run_now,
    with_room,
)

Submit = Callable[..., Future[Any]]
Load = Callable[[str, Input], Array]  # given the role too
Loads = dict[str, Future[Array]]  # by the inputs' keys

_LOOKAHEAD_BYTES = 16 * 2**20 * CORES
_LOOKAHEAD_UNITS = 64
_IMAGES_OF_A_PART = 7


class Prefetcher:
    def __init__(self, units: Iterable[Unit], threads: bool, load: Load | None) -> None:
        self._units, self._threads, self._other_load = iter(units), threads, load
        self._waiting = next(self._units, None)
        self._loading: deque[tuple[Unit, Loads, int]] = deque()
        self._current: Loads = {}
        self._cancelled = threading.Event()
        self._shared: dict[str, tuple[str, Future[Array]]] = {}  # the latest, by role

    def next_unit(self) -> tuple[Unit, Loads] | None:
        """The caller must be done with the unit before, whose images are let go."""
        self._current.clear()
        # Largest first: a palette started last would keep every other core waiting.
        for role, one, loads in sorted(self._admit(), key=lambda needed: -needed[1].nbytes):
            if one.key not in loads:
                loads[one.key] = self._start(role, one)
        if not self._loading:
            return None
        unit, self._current, _ = self._loading.popleft()
        return unit, self._current

    def cancel(self) -> None:
        self._cancelled.set()
        for loads in (self._current, *(ahead for _, ahead, _ in self._loading)):
            for future in loads.values():
                future.cancel()

    def _admit(self) -> Iterator[tuple[str, Input, Loads]]:
        """Take on the units that fit, and list what they need."""
        held = sum(cost for *_, cost in self._loading)
        while (unit := self._waiting) and len(self._loading) < _LOOKAHEAD_UNITS:
            held += (cost := unit.nbytes)
            if self._loading and held > (_budget(unit) if self._threads else 0):
                return
            loads: Loads = {}
            self._loading.append((unit, loads, cost))
            left_to_job = len(unit.blocks) == 1 and self._other_load is None
            for recipe in unit.recipes.values():
                for role, one in recipe.inputs.items():
                    if not (one.light and left_to_job):
                        yield role, one, loads
            self._waiting = next(self._units, None)

    def _start(self, role: str, one: Input) -> Future[Array]:
        key, future = self._shared.get(role, (None, None))
        if future is None or key != one.key:
            future = self._load(role, one)
        if one.shared:
            self._shared[role] = one.key, future
        return future

    def _load(self, role: str, one: Input) -> Future[Array]:
        submit: Submit = submitter(self._threads)

        def download() -> Array:
            decoded: Array = submit(with_room, one.nbytes, one.decode, one.fetch()).result()
            return decoded

        own = partial(self._other_load, role, one) if self._other_load else one.load
        load = partial(with_room, one.nbytes, own)
        if not one.remote:
            return submit(load)
        return network_pool().submit(
            abandonable, self._cancelled, load if self._other_load else download
        )


def _budget(unit: Unit) -> int:
    """A part's images, or of huge ones only enough to keep the cores busy."""
    sizes = (one.nbytes for one in unit.inputs.values() if not isinstance(one, Palette))
    image_bytes = max(sizes, default=0)  # a palette's size says nothing of its part's
    images = min(_IMAGES_OF_A_PART, CORES + 1) if image_bytes > HUGE_BYTES else _IMAGES_OF_A_PART
    return max(_LOOKAHEAD_BYTES, images * image_bytes)


def submitter(threads: bool) -> Submit:
    return compute_pool().submit if threads else run_now
