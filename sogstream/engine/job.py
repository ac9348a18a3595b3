"""A job is a dask graph: a task for each run of rows, and one for each buffer that tasks share.

A buffer that only one task needs is loaded in that task, so it never travels.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dask.core import get_dependencies
from dask.task_spec import DataNode

from sogstream.engine import running, sharing
from sogstream.engine.blocks import Block, Plan, blocks_of, field_groups
from sogstream.engine.cache import Keep, held_buffers, keep_nothing
from sogstream.engine.loading import Loader, load
from sogstream.engine.progress import Progress
from sogstream.engine.running import Graph, call
from sogstream.errors import LimitError
from sogstream.io.background import cancelled_on_exit
from sogstream.model.arrays import Array
from sogstream.model.buffers import ArrayGraph, Buffer, DaskBuffer, DerivedBuffer, Key
from sogstream.model.parts import MakeDecoder
from sogstream.model.view import CHUNK_ROWS, Run, View

T = TypeVar("T")

_FAN_IN = 4  # how many results one task of `merge` combines


class _Task(NamedTuple):
    function: Callable[..., Any]
    plans: list[Plan] | None  # None unless the function takes blocks
    needed: Sequence[Key]  # the other tasks whose results the function takes


def scheduler_for(view: View) -> Any:
    """The user's scheduler, if there is one and it can reach the scene."""
    return None if view.in_process else running.chosen_scheduler()


class Job:
    """Either `map` a function, or add tasks with `over`, `by_buffer` and `add`, and `run` them.

    The job runs on the user's cluster, if there is one, unless it has to stay `here`. `keep`
    chooses the buffers that go into the cache. With `hold`, and inside `cache.holding`, the job's
    buffers are held for the jobs that follow.
    """

    def __init__(
        self, view: View, *, here: bool = False, keep: Keep = keep_nothing, hold: bool = False
    ) -> None:
        self._view, self._keep, self._hold, self._held = view, keep, hold, held_buffers()
        self.scheduler = None if here else scheduler_for(view)
        self.threads = running.thread_count(self.scheduler)
        self._sources = sharing.source_paths(view.origins) if self.scheduler else ()
        self._token = os.urandom(8).hex()  # a task may write, so its result is never reused
        self._buffers: dict[Key, Buffer] = {}
        self._tasks: dict[Key, _Task] = {}
        self._after: dict[Key, Key] = {}
        self._weights: dict[Key, float] = {}  # each task's share of the progress

    def run_rows(self, count: int) -> int:
        """Return the rows for one task: few enough to keep all threads busy to the end."""
        if self.scheduler is None:
            return min(2**19, count // (8 * self.threads) + 1)
        return min(2**21, count // (4 * self.threads) + 1)

    def runs(self) -> Iterator[Run]:
        """The whole scene, in runs that suit one task each."""
        return self._view.runs_of_about(max(CHUNK_ROWS, self.run_rows(len(self._view))))

    def use(self, buffer: Buffer) -> Key:
        """Make a buffer part of the job, and return the key by which a task can ask for it."""
        if buffer.key not in self._buffers:
            if isinstance(buffer, DerivedBuffer):
                self.use(buffer.source)
            self._buffers[buffer.key] = buffer
        return buffer.key

    def postpone(self, buffer: Buffer, until: Key) -> None:
        """To save memory, load a buffer only after the task `until`, unless it is in use."""
        if isinstance(buffer, DerivedBuffer):
            self.postpone(buffer.source, until)
        elif buffer.key not in self._buffers:
            self._after[buffer.key] = until

    def add(self, label: str, function: Callable[..., Any], *needed: Key, weight: float = 0) -> Key:
        """Add a task that gets the results of other tasks, or buffers that were given to `use`."""
        return self._add(label, function, None, needed, weight)

    def over(
        self,
        label: str,
        function: Callable[..., Any],
        run: Run,
        decoders: Mapping[str, MakeDecoder],
        *needed: Key,
    ) -> Key:
        """Add a task that gets an iterator over a run's blocks, and then the `needed` results."""
        plans = self._plan(run, decoders)
        return self._add(label, function, plans, needed, _weight(plans))

    def map(
        self,
        label: str,
        function: Callable[[Iterator[Block]], T],
        decoders: Mapping[str, MakeDecoder],
        progress: Progress | None = None,
    ) -> list[T]:
        """Run a task over each run of the whole scene, and return their results in order."""
        keys = [self.over(label, function, run, decoders) for run in self.runs()]
        return self.run(keys, progress)

    def by_buffer(
        self,
        label: str,
        function: Callable[..., Any],
        run: Run,
        decoders: Mapping[str, MakeDecoder],
        *needed: Key,
    ) -> dict[tuple[str, ...], Key]:
        """As `over`, with a task for each group of fields that share buffers."""
        plans = self._plan(run, decoders)
        keys = {}
        for names in field_groups(plans):
            narrow = [plan.only(names) for plan in plans]
            keys[names] = self._add(label, function, narrow, needed, _weight(narrow))
        return keys

    def groups(self, decoders: Mapping[str, MakeDecoder]) -> list[tuple[str, ...]]:
        """The groups of these fields that share buffers anywhere in the scene."""
        run = list(zip(self._view.starts, self._view.pieces, strict=False))
        return field_groups(self._plan(run, decoders)) if run else [(name,) for name in decoders]

    def merge(self, label: str, function: Callable[..., Any], keys: list[Key]) -> list[Key]:
        """Combine results a few at a time, until only a few are left."""
        while len(keys) > _FAN_IN:
            groups = (keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN))
            keys = [self.add(label, function, *group) for group in groups]
        return keys

    def run(self, keys: Sequence[Key], progress: Progress | None = None) -> list[Any]:
        if not keys:
            return []
        held = self._held.admit(self._buffers.values()) if self._hold and self._held else []
        graph, weights = self.graph(held), self._weights
        if self.scheduler is not None:  # a cluster reports only the results that were asked for
            weights = dict.fromkeys(keys, 1.0)
        elif self._view.has_graphs:  # a user's tasks may be most of the work
            weights = dict.fromkeys(graph, 1.0)
        total, done = sum(weights.values()), 0.0

        def advance(key: Key, _: object) -> None:
            nonlocal done
            if progress and weights.get(key):
                done += weights[key]
                progress(done / total)

        try:
            with cancelled_on_exit():
                if self.scheduler is None:
                    in_order = not self._view.has_graphs  # dask orders a user's own tasks best
                    results = running.run_here(graph, [*keys, *held], advance, in_order=in_order)
                else:
                    results = running.run_there(self.scheduler, graph, keys, advance, held)
        except MemoryError:
            raise LimitError(
                "out of memory: read fewer fields or rows, or use iter_chunks"
            ) from None
        if self._held:
            self._held.arrays.update(zip(held, results[len(keys) :], strict=True))
        return results[: len(keys)]

    def graph(self, also_wanted: Iterable[Key] = (), *, lazy: bool = False) -> Graph:
        """Return the graph. Tasks are in the order of adding, each after its shared buffers.

        A `lazy` graph downloads nothing ahead, so that any scheduler can run any part of it.
        """
        held = self._held.arrays if self._held else {}
        users_tasks = self._users_tasks()  # these may load some of the job's buffers too
        shared = {*also_wanted, *held, *users_tasks, *self._shared_buffers()}
        # On a cluster, each task makes a separate loader.
        to_load = (buffer for key, buffer in self._buffers.items() if key not in held)
        loader = Loader(self._keep, to_load) if self.scheduler is None and not lazy else None

        graph: Graph = {}
        paths = (*self._sources, *sharing.required()) if self.scheduler else ()
        for key, (function, plans, needed) in self._tasks.items():
            keys = {need: None for plan in plans or () for need in plan.keys}
            inputs = [need for need in keys if need in shared]
            for need in (*inputs, *needed):
                if need in self._buffers and need not in graph:
                    graph.update(
                        tasks_of(self._buffers[need], partial(self._loading, held, loader))
                    )
            if plans is not None:
                unshared = {need: self._buffers[need] for need in keys if need not in shared}
                function = partial(
                    _over_blocks, function, plans, inputs, unshared, self._keep, loader
                )
            graph[key] = call(key, function, *inputs, *needed, paths=paths)
        return {**users_tasks, **graph} if users_tasks else graph

    def _loading(self, held: Mapping[Key, Any], loader: Loader | None, buffer: Buffer) -> Graph:
        """Return the task that loads a shared buffer, unless a user's graph has that task."""
        key = buffer.key
        if key in held and not running.client_of(self.scheduler):  # a cluster knows it by its key
            return {key: _data(key, held[key])}
        if isinstance(buffer, DaskBuffer):
            return {}
        after = [self._after[key]] if key in self._after else []
        return {
            key: call(key, partial(_load, buffer, self._keep, loader), *after, paths=self._sources)
        }

    def _users_tasks(self) -> Graph:
        """Return the tasks of the user's dask arrays that this job's rows need."""
        wanted: dict[ArrayGraph, list[Key]] = {}
        for key, buffer in self._buffers.items():
            if isinstance(buffer, DaskBuffer):
                wanted.setdefault(buffer.graph, []).append(key)
        graph: Graph = {}
        for array, keys in wanted.items():
            tasks = array.tasks()
            needs = partial(get_dependencies, tasks)
            graph.update({key: tasks[key] for key in with_dependencies(keys, needs, graph)})
        if not running.client_of(self.scheduler):  # fetch any values that a cluster holds
            graph.update({key: _data(key, node) for key, node in graph.items() if _is_future(node)})
        return graph

    def _add(
        self,
        label: str,
        function: Callable[..., Any],
        plans: list[Plan] | None,
        needed: Sequence[Key],
        weight: float,
    ) -> Key:
        key = (f"{label}-{self._token}", len(self._tasks))
        self._tasks[key], self._weights[key] = _Task(function, plans, needed), weight
        return key

    def _plan(self, run: Run, decoders: Mapping[str, MakeDecoder]) -> list[Plan]:
        plans = [Plan.of(start, piece, decoders) for start, piece in run]
        for plan in plans:
            for decoder in plan.decoders.values():
                for buffer in decoder.needs:
                    self.use(buffer)
        return plans

    def _shared_buffers(self) -> set[Key]:
        """Return the buffers that get separate tasks. Any other is loaded by its only user."""
        blocks = sum(len(plans or ()) for _, plans, _ in self._tasks.values())
        if self.scheduler is None and blocks < self.threads:
            return set(self._buffers)  # as separate tasks, they keep the other threads busy
        users: Counter[Key] = Counter()
        shared: set[Key] = set()
        for _, plans, needed in self._tasks.values():
            users.update({key for plan in plans or () for key in plan.keys})
            shared.update(needed)
        for key, buffer in self._buffers.items():
            if isinstance(buffer, DerivedBuffer):
                shared.update((key, buffer.source.key))
            elif isinstance(buffer, DaskBuffer):
                shared.add(key)
        return shared | {key for key, count in users.items() if count > 1}


def tasks_of(buffer: Buffer, loading: Callable[[Buffer], Graph]) -> Graph:
    """Return the tasks that give a buffer. `loading` makes them for one that is not derived."""
    if not isinstance(buffer, DerivedBuffer):
        return loading(buffer)
    made = call(buffer.key, buffer.function, buffer.source.key)
    return {**tasks_of(buffer.source, loading), buffer.key: made}


def with_dependencies(
    keys: Sequence[Key], needs: Callable[[Key], Iterable[Key]], known: Container[Key]
) -> list[Key]:
    """Return these tasks and every task that they depend on, leaving out the `known` tasks."""
    found: dict[Key, None] = {}
    stack = list(reversed(keys))
    while stack:
        if (key := stack.pop()) not in found and key not in known:
            found[key] = None
            stack += needs(key)
    return list(found)


def _over_blocks(
    function: Callable[..., Any],
    plans: list[Plan],
    inputs: list[Key],
    unshared: dict[Key, Buffer],
    keep: Keep,
    loader: Loader | None,
    *results: Any,
) -> Any:
    """The first `results` are the shared buffers, which `inputs` names."""
    loader = loader or Loader(keep, unshared.values())
    blocks = blocks_of(plans, dict(zip(inputs, results, strict=False)), unshared, loader)
    return function(blocks, *results[len(inputs) :])


def _is_future(value: object) -> bool:
    return hasattr(value, "result") and hasattr(value, "client")


def _data(key: Key, value: Any) -> DataNode:
    return DataNode(key, value.result() if _is_future(value) else value)


def _load(buffer: Buffer, keep: Keep, loader: Loader | None, *_: object) -> Array:
    return loader.load(buffer) if loader else load(buffer, keep)


def _weight(plans: list[Plan]) -> float:
    return sum(len(plan.rows) * len(plan.decoders) for plan in plans)
