"""A job is a dask graph: a task for each run of rows, and one for each image that tasks share.

An image that only one task needs is loaded in that task, so it never travels.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dask.task_spec import DataNode, Task, TaskRef

from sogstream.errors import LimitError
from sogstream.io.background import cancelled_on_exit, check_cancelled
from sogstream.scene import running
from sogstream.scene.blocks import Block
from sogstream.scene.images import Image, Key
from sogstream.scene.loading import Downloads, load
from sogstream.scene.pieces import MakeDecoder
from sogstream.scene.progress import Progress
from sogstream.scene.rows import Selection, unpacked
from sogstream.scene.running import Graph
from sogstream.scene.view import CHUNKS, Run, View
from sogstream.sog.decoders import Decoder
from sogstream.sog.tables import Array

_FAN_IN = 4


@dataclass(frozen=True, repr=False)
class Call:
    """A call with a name. To find one, dask would pickle each of its arguments several times."""

    name: Key
    function: Callable[..., Any]

    def __call__(self, *results: object) -> Any:
        check_cancelled()
        return self.function(*results)

    def __dask_tokenize__(self) -> Key:
        return self.name


def call(key: Key, function: Callable[..., Any], *needed: Key) -> Task:
    """A task that passes the results of the `needed` tasks to a function."""
    return Task(key, Call(key, function), *map(TaskRef, needed))


def image_tasks(image: Image, downloads: Downloads | None = None) -> Graph:
    if image.source is None:
        return {image.key: call(image.key, partial(load, image, downloads))}
    made = call(image.key, image.decode, image.source.key)
    return {**image_tasks(image.source, downloads), image.key: made}


def scheduler_for(view: View) -> Any:
    """The user's scheduler, if there is one and it can reach the scene."""
    return None if view.in_process else running.chosen_scheduler()


class _Plan(NamedTuple):
    """A block before its images are loaded."""

    start: int
    rows: Selection
    decoders: dict[str, Decoder]
    needs: dict[str, list[Key]]  # the images of each field

    @property
    def keys(self) -> dict[Key, None]:
        return dict.fromkeys(key for keys in self.needs.values() for key in keys)


class Job:
    """Add tasks with `over`, `by_image` and `add`, then `run` them.

    It runs on the user's cluster, if there is one, unless it has to stay `here`. `keep` says of
    each image whether it goes into the cache. With `hold`, the view holds the job's images.
    """

    def __init__(
        self,
        view: View,
        *,
        here: bool = False,
        keep: Callable[[Image], bool] | None = None,
        hold: bool = False,
    ) -> None:
        self._view, self._keep, self._hold = view, keep, hold and view.held_images is not None
        self.scheduler = None if here else scheduler_for(view)
        self.threads = running.thread_count(self.scheduler)
        self._token = os.urandom(8).hex()  # it may write, so its results are never reused
        self._images: dict[Key, Image] = {}
        self._tasks: dict[Key, tuple[Callable[..., Any], list[_Plan] | None, Sequence[Key]]] = {}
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

    def use(self, image: Image) -> Key:
        if image.key not in self._images:
            for one in filter(None, (image.source, image)):
                one.keep = bool(self._keep and self._keep(one))
                self._images.setdefault(one.key, one)
        return image.key

    def postpone(self, image: Image, until: Key) -> None:
        """Decode an image that is not in use yet only once a task is done, to spare memory."""
        if (file := image.source or image).key not in self._images:
            self._after[file.key] = until

    def add(self, label: str, function: Callable[..., Any], *needed: Key, weight: float = 0) -> Key:
        """A task that gets the results of other tasks, or images that were given to `use`."""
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

    def by_image(
        self,
        label: str,
        function: Callable[..., Any],
        run: Run,
        decoders: Mapping[str, MakeDecoder],
        *needed: Key,
    ) -> dict[tuple[str, ...], Key]:
        """As `over`, with a task for each group of fields that share images."""
        plans, keys = self._plan(run, decoders), {}
        for names in _groups(plans):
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
        """The groups of these fields that share images anywhere in the scene."""
        run = list(zip(self._view.starts, self._view.pieces, strict=False))
        return _groups(self._plan(run, decoders)) if run else [(name,) for name in decoders]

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
        if self._view.held_images is not None:
            self._view.held_images.arrays.update(zip(held, results[len(keys) :], strict=True))
        return results[: len(keys)]

    def graph(self, also_wanted: Iterable[Key] = ()) -> Graph:
        """In the order in which the tasks were added, each after the images that it shares."""
        theirs = self._users_graphs()
        held = self._view.held_images.arrays if self._view.held_images else {}
        shared = {*also_wanted, *held, *theirs, *self._shared_images()}
        to_load = (one for key, one in self._images.items() if key not in held)
        downloads = Downloads(to_load) if self.scheduler is None else None
        graph: Graph = {}
        for key, (function, plans, needed) in self._tasks.items():
            keys = {one: None for plan in plans or () for one in plan.keys}
            inputs = [one for one in keys if one in shared]
            for one in (*inputs, *needed):
                if one in self._images and one not in graph:
                    graph.update(self._tasks_of(self._images[one], held, downloads))
            if plans is not None:
                own = {one: self._images[one] for one in keys if one not in shared}
                function = partial(_run_blocks, function, plans, own, inputs, downloads)
            graph[key] = call(key, function, *inputs, *needed)
        return {**theirs, **graph} if theirs else graph

    def _users_graphs(self) -> Graph:
        graph: Graph = {}
        arrays = (image.array for image in self._images.values() if image.array is not None)
        for array in {array.name: array for array in arrays}.values():
            graph.update(array.__dask_graph__())
        if not running.client_of(self.scheduler):  # what was persisted on a cluster is fetched
            graph.update({key: _data(key, one) for key, one in graph.items() if _is_future(one)})
        return graph

    def _tasks_of(self, image: Image, held: dict[Key, Any], downloads: Downloads | None) -> Graph:
        """Those that give a shared image."""
        key = image.key
        if key in held and not running.client_of(self.scheduler):  # which knows it by its key
            return {key: _data(key, held[key])}
        if image.array is not None:
            return {}
        if image.source is not None:
            source = self._tasks_of(self._images[image.source.key], held, downloads)
            return {**source, key: image_tasks(image)[key]}
        if key in self._after:
            return {key: call(key, partial(_load_after, image, downloads), self._after[key])}
        return image_tasks(image, downloads)

    def _add(
        self,
        label: str,
        function: Callable[..., Any],
        plans: list[_Plan] | None,
        needed: Sequence[Key],
        weight: float,
    ) -> Key:
        key = (f"{label}-{self._token}", len(self._tasks))
        self._tasks[key], self.weights[key] = (function, plans, needed), weight
        return key

    def _plan(self, run: Run, decoders: Mapping[str, MakeDecoder]) -> list[_Plan]:
        def use(needs: list[Key], image: Image) -> Key:
            needs.append(self.use(image))
            return image.key

        plans = []
        for start, piece in run:
            needs: dict[str, list[Key]] = {name: [] for name in decoders}
            made = {name: make(piece, partial(use, needs[name])) for name, make in decoders.items()}
            plans.append(_Plan(start, piece.rows, made, needs))
        return plans

    def _shared_images(self) -> set[Key]:
        """Those that several tasks use, that a task asks for by key, or that others are made of."""
        blocks = sum(len(plans or ()) for _, plans, _ in self._tasks.values())
        if self.scheduler is None and blocks < self.threads:
            return set(self._images)  # in tasks of their own, they keep the other threads busy
        users: Counter[Key] = Counter()
        shared: set[Key] = set()
        for _, plans, needed in self._tasks.values():
            users.update({key for plan in plans or () for key in plan.keys})
            shared.update(needed)
        for image in self._images.values():
            shared.update((image.key, image.source.key) if image.source else ())
        return shared | {key for key, count in users.items() if count > 1}

    def _to_hold(self) -> list[Key]:
        """One part's images are held at any size, because they are in memory at once anyway."""
        held = self._view.held_images
        if held is None or not self._hold:
            return []
        images = [
            image
            for image in self._images.values()
            if image.key not in held.arrays
            and (image.remote if image.is_chunk else image.batch or image.array is not None)
        ]
        first = images[0].batch if images else None
        return [
            one.key
            for one in images
            if held.admit(one, at_any_size=bool(first) and one.batch == first)
        ]


def run_calls(label: str, calls: Sequence[Callable[[], Any]], *, here: bool) -> list[Any]:
    """Tasks that need nothing of each other, on the user's cluster unless they must stay `here`."""
    graph, scheduler = graph_of_calls(label, calls), None if here else running.chosen_scheduler()
    if not graph:
        return []
    if scheduler is None:
        return running.run_here(graph, list(graph), in_order=True)
    return running.run_there(scheduler, graph, list(graph), lambda *_: None)


def graph_of_calls(label: str, calls: Sequence[Callable[[], Any]]) -> Graph:
    """The key of each task ends in the place of its call."""
    name = f"{label}-{os.urandom(8).hex()}"
    return {(name, place): call((name, place), one) for place, one in enumerate(calls)}


def _is_future(value: object) -> bool:
    return hasattr(value, "result") and hasattr(value, "client")


def _data(key: Key, value: Any) -> DataNode:
    return DataNode(key, value.result() if _is_future(value) else value)


def _load_after(image: Image, downloads: Downloads | None, _: object) -> Array:
    return load(image, downloads)


def _weight(plans: list[_Plan]) -> float:
    return sum(len(plan.rows) * len(plan.decoders) for plan in plans)


def _groups(plans: list[_Plan]) -> list[tuple[str, ...]]:
    """The smallest groups of the fields such that no image serves two groups."""
    groups: list[tuple[tuple[str, ...], set[Key]]] = []
    for name in plans[0].decoders:
        names: tuple[str, ...] = (name,)
        images = {key for plan in plans for key in plan.needs[name]}
        for group in [group for group in groups if group[1] & images]:
            groups.remove(group)
            names, images = group[0] + names, group[1] | images
        groups.append((names, images))
    return [names for names, _ in groups]


def _run_blocks(
    function: Callable[..., Any],
    plans: list[_Plan],
    own: dict[Key, Image],
    inputs: list[Key],
    downloads: Downloads | None,
    *results: Any,
) -> Any:
    def blocks(images: dict[Key, Array]) -> Iterator[Block]:
        last_use = {key: plan.start for plan in plans for key in plan.keys}
        ahead = downloads or Downloads(own.values())
        for plan in plans:
            check_cancelled()
            images.update({key: load(own[key], ahead) for key in plan.keys if key not in images})
            yield Block(plan.start, unpacked(plan.rows), plan.decoders, images)
            images = {key: one for key, one in images.items() if last_use[key] > plan.start}

    return function(blocks(dict(zip(inputs, results, strict=False))), *results[len(inputs) :])
