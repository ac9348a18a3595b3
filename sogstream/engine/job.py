"""A job is a dask graph: a task for each run of rows, and one for each buffer that tasks share.

A buffer that only one task needs is loaded in that task, so it never travels.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from dask.task_spec import DataNode

from sogstream.engine import running
from sogstream.engine.blocks import Plan, field_groups, run_blocks
from sogstream.engine.loading import Downloads, load
from sogstream.engine.progress import Progress
from sogstream.engine.running import Graph, call
from sogstream.errors import LimitError
from sogstream.io.background import cancelled_on_exit
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer, Key
from sogstream.model.pieces import MakeDecoder
from sogstream.model.view import CHUNKS, Run, View

_FAN_IN = 4


def buffer_tasks(buffer: Buffer, downloads: Downloads | None = None) -> Graph:
    if buffer.source is None:
        return {buffer.key: call(buffer.key, partial(load, buffer, downloads))}
    made = call(buffer.key, buffer.decode, buffer.source.key)
    return {**buffer_tasks(buffer.source, downloads), buffer.key: made}


def scheduler_for(view: View) -> Any:
    """The user's scheduler, if there is one and it can reach the scene."""
    return None if view.in_process else running.chosen_scheduler()


class Job:
    """Add tasks with `over`, `by_buffer` and `add`, then `run` them.

    It runs on the user's cluster, if there is one, unless it has to stay `here`. `keep` says of
    each buffer whether it goes into the cache. With `hold`, the view holds the job's buffers.
    """

    def __init__(
        self,
        view: View,
        *,
        here: bool = False,
        keep: Callable[[Buffer], bool] | None = None,
        hold: bool = False,
    ) -> None:
        self._view, self._keep, self._hold = view, keep, hold and view.held_buffers is not None
        self.scheduler = None if here else scheduler_for(view)
        self.threads = running.thread_count(self.scheduler)
        self._token = os.urandom(8).hex()  # it may write, so its results are never reused
        self._buffers: dict[Key, Buffer] = {}
        self._tasks: dict[Key, tuple[Callable[..., Any], list[Plan] | None, Sequence[Key]]] = {}
        self._after: dict[Key, Key] = {}
        self.weights: dict[Key, float] = {}

    def run_rows(self, count: int) -> int:
        """Rows for a task: few enough to keep all threads busy to the end."""
        if self.scheduler is None:
            return min(2**19, count // (8 * self.threads) + 1)
        return min(2**21, count // (4 * self.threads) + 1)

    def runs(self) -> Iterator[Run]:
        """The whole scene, in runs that suit one task each."""
        return self._view.runs_of_about(max(CHUNKS, self.run_rows(len(self._view))))

    def use(self, buffer: Buffer) -> Key:
        if buffer.key not in self._buffers:
            for one in filter(None, (buffer.source, buffer)):
                one.keep = bool(self._keep and self._keep(one))
                self._buffers.setdefault(one.key, one)
        return buffer.key

    def postpone(self, buffer: Buffer, until: Key) -> None:
        """Decode a buffer that is not in use yet only once a task is done, to spare memory."""
        if (file := buffer.source or buffer).key not in self._buffers:
            self._after[file.key] = until

    def add(self, label: str, function: Callable[..., Any], *needed: Key, weight: float = 0) -> Key:
        """A task that gets the results of other tasks, or buffers that were given to `use`."""
        return self._add(label, function, None, needed, weight)

    def over(
        self,
        label: str,
        function: Callable[..., Any],
        run: Run,
        decoders: Mapping[str, MakeDecoder],
        *needed: Key,
    ) -> Key:
        """A task that gets an iterator over a run's blocks, and then any other results."""
        plans = self._plan(run, decoders)
        return self._add(label, function, plans, needed, _weight(plans))

    def by_buffer(
        self,
        label: str,
        function: Callable[..., Any],
        run: Run,
        decoders: Mapping[str, MakeDecoder],
        *needed: Key,
    ) -> dict[tuple[str, ...], Key]:
        """As `over`, with a task for each group of fields that share buffers."""
        plans, keys = self._plan(run, decoders), {}
        for names in field_groups(plans):
            narrow = [
                plan._replace(
                    decoders={name: plan.decoders[name] for name in names},
                    needs={name: plan.needs[name] for name in names},
                )
                for plan in plans
            ]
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
        # A cluster tells only of the tasks that were asked for.
        weights = self.weights if self.scheduler is None else dict.fromkeys(keys, 1.0)
        total, done = sum(weights.values()), 0.0

        def advance(key: Key, _: object) -> None:
            nonlocal done
            if progress and weights.get(key):
                done += weights[key]
                progress(done / total)

        held = self._to_hold()
        try:
            with cancelled_on_exit():
                graph = self.graph(held)
                if self.scheduler is None:
                    in_order = not self._view.has_graphs  # dask orders a user's own tasks best
                    results = running.run_here(graph, [*keys, *held], advance, in_order=in_order)
                else:
                    results = running.run_there(self.scheduler, graph, keys, advance, held)
        except MemoryError:
            raise LimitError(
                "out of memory: read fewer fields or rows, or use iter_chunks"
            ) from None
        if self._view.held_buffers is not None:
            self._view.held_buffers.arrays.update(zip(held, results[len(keys) :], strict=True))
        return results[: len(keys)]

    def graph(self, also_wanted: Iterable[Key] = ()) -> Graph:
        """In the order in which the tasks were added, each after the buffers that it shares."""
        theirs = self._users_graphs()
        held = self._view.held_buffers.arrays if self._view.held_buffers else {}
        shared = {*also_wanted, *held, *theirs, *self._shared_buffers()}
        to_load = (one for key, one in self._buffers.items() if key not in held)
        downloads = Downloads(to_load) if self.scheduler is None else None
        graph: Graph = {}
        for key, (function, plans, needed) in self._tasks.items():
            keys = {one: None for plan in plans or () for one in plan.keys}
            inputs = [one for one in keys if one in shared]
            for one in (*inputs, *needed):
                if one in self._buffers and one not in graph:
                    graph.update(self._tasks_of(self._buffers[one], held, downloads))
            if plans is not None:
                own = {one: self._buffers[one] for one in keys if one not in shared}
                function = partial(run_blocks, function, plans, own, inputs, downloads)
            graph[key] = call(key, function, *inputs, *needed)
        return {**theirs, **graph} if theirs else graph

    def _users_graphs(self) -> Graph:
        graph: Graph = {}
        arrays = (buffer.array for buffer in self._buffers.values() if buffer.array is not None)
        for array in {array.name: array for array in arrays}.values():
            graph.update(array.__dask_graph__())
        if not running.client_of(self.scheduler):  # what was persisted on a cluster is fetched
            graph.update({key: _data(key, one) for key, one in graph.items() if _is_future(one)})
        return graph

    def _tasks_of(self, buffer: Buffer, held: dict[Key, Any], downloads: Downloads | None) -> Graph:
        """Those that give a shared buffer."""
        key = buffer.key
        if key in held and not running.client_of(self.scheduler):  # which knows it by its key
            return {key: _data(key, held[key])}
        if buffer.array is not None:
            return {}
        if buffer.source is not None:
            source = self._tasks_of(self._buffers[buffer.source.key], held, downloads)
            return {**source, key: buffer_tasks(buffer)[key]}
        if key in self._after:
            return {key: call(key, partial(_load_after, buffer, downloads), self._after[key])}
        return buffer_tasks(buffer, downloads)

    def _add(
        self,
        label: str,
        function: Callable[..., Any],
        plans: list[Plan] | None,
        needed: Sequence[Key],
        weight: float,
    ) -> Key:
        key = (f"{label}-{self._token}", len(self._tasks))
        self._tasks[key], self.weights[key] = (function, plans, needed), weight
        return key

    def _plan(self, run: Run, decoders: Mapping[str, MakeDecoder]) -> list[Plan]:
        def use(needs: list[Key], buffer: Buffer) -> Key:
            needs.append(self.use(buffer))
            return buffer.key

        plans = []
        for start, piece in run:
            needs: dict[str, list[Key]] = {name: [] for name in decoders}
            made = {name: make(piece, partial(use, needs[name])) for name, make in decoders.items()}
            plans.append(Plan(start, piece.rows, made, needs))
        return plans

    def _shared_buffers(self) -> set[Key]:
        """Those that several tasks use, that a task asks for by key, or that others are made of."""
        blocks = sum(len(plans or ()) for _, plans, _ in self._tasks.values())
        if self.scheduler is None and blocks < self.threads:
            return set(self._buffers)  # in tasks of their own, they keep the other threads busy
        users: Counter[Key] = Counter()
        shared: set[Key] = set()
        for _, plans, needed in self._tasks.values():
            users.update({key for plan in plans or () for key in plan.keys})
            shared.update(needed)
        for buffer in self._buffers.values():
            shared.update((buffer.key, buffer.source.key) if buffer.source else ())
        return shared | {key for key, count in users.items() if count > 1}

    def _to_hold(self) -> list[Key]:
        """One part's buffers are held at any size, because they are in memory at once anyway."""
        held = self._view.held_buffers
        if held is None or not self._hold:
            return []
        buffers = [
            buffer
            for buffer in self._buffers.values()
            if buffer.key not in held.arrays
            and (buffer.remote if buffer.is_chunk else buffer.batch or buffer.array is not None)
        ]
        first = buffers[0].batch if buffers else None
        return [
            one.key
            for one in buffers
            if held.admit(one, at_any_size=bool(first) and one.batch == first)
        ]


def _is_future(value: object) -> bool:
    return hasattr(value, "result") and hasattr(value, "client")


def _data(key: Key, value: Any) -> DataNode:
    return DataNode(key, value.result() if _is_future(value) else value)


def _load_after(buffer: Buffer, downloads: Downloads | None, _: object) -> Array:
    return load(buffer, downloads)


def _weight(plans: list[Plan]) -> float:
    return sum(len(plan.rows) * len(plan.decoders) for plan in plans)
