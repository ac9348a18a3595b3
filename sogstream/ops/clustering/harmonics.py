"""Clustering a scene's harmonics into a palette, without ever holding all of them.

One job trains on a sample. It cuts the space of harmonics into cells, shares the entries among the
cells, and fits each cell's entries apart. A second job gives each splat the nearest entry of its
few nearest cells, and moves every entry to the mean of its splats.

The tasks' rows depend only on the number of splats, so threads and chunks never change the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sogstream.engine.blas import one_blas_thread
from sogstream.engine.blocks import Block
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.model.arrays import Array
from sogstream.model.buffers import Key
from sogstream.model.view import Run, View, rows_of
from sogstream.ops.clustering import kmeans
from sogstream.ops.clustering.repeats import distinct

_FIELDS = ("shN", "opacities", "log_scales")
_RUN_ROWS = 2**17
_CELL_ENTRIES = 160  # on average
_MOST_CELL_ENTRIES = 1024  # fitting a cell takes quadratic time
_SAMPLES_PER_CELL = 96  # that place the cells
_SEARCHED_CELLS = 3  # whose entries a splat is compared with
_FITTING_TASKS = 16
_LARGEST_VALUE = 6e4  # of float16, and far beyond any colour


class Clusters(NamedTuple):
    entries: Array  # (count, K, 3) float32
    labels: Array  # uint32, of each splat
    error: float  # the weighted RMS error of one coefficient


class _Sample(NamedTuple):
    points: Array
    weights: Array


class _Cells(NamedTuple):
    centres: Array
    members: list[Array]  # of each cell, as places in the sample
    shares: Array  # how many entries each cell may have


class _Model(NamedTuple):
    """The trained entries. They travel to every worker, so they are float16."""

    centres: list[Array]  # of each cell
    entries: list[Array]  # of each cell


class _Assignment(NamedTuple):
    labels: list[Array]  # of each run
    sums: Array  # of each entry's weighted points
    squared_error: float


def cluster_harmonics(view: View, most: int, progress: Progress) -> Clusters:
    """Fit at most `most` entries. The scene's harmonics, opacities and scales must be valid."""
    sampled = min(len(view), max(min(128 * most, 400_000), 4 * most, 2**15))
    training = sampled / (sampled + len(view) / 3)  # about its share of the time
    model = _train(view, most, sampled, share(progress, 0, training))

    job = Job(view)
    source = job.add("clusters", partial(_Model, *model))
    keys = _over_runs(job, view, "assign", _assign, source)
    found = _together(*job.run(job.merge("add-up", _together, keys), share(progress, training, 1)))
    entries, weights, labels = kmeans.means(found.sums, np.concatenate(found.labels))
    error = math.sqrt(found.squared_error / float(weights.sum()) / entries.shape[1])
    return Clusters(entries.reshape(len(entries), -1, 3), labels.astype(np.uint32), error)


def even_runs(view: View) -> Iterator[Run]:
    """Runs of rows that depend only on the number of splats."""
    count = math.ceil(len(view) / _RUN_ROWS)
    return view.runs([len(view) * (index + 1) // count for index in range(count)])


def _train(view: View, most: int, sampled: int, progress: Progress) -> _Model:
    job = Job(view)
    drawn = _over_runs(job, view, "sample", partial(_draw, sampled / len(view)))
    sample = job.add("sample", _without_repeats, job.add("sample", _joined, *drawn))
    cells = job.add("cells", partial(_cut_into_cells, most), sample)
    tasks = min(_FITTING_TASKS, math.ceil(most / _CELL_ENTRIES))
    fits = [partial(_fit_cells, slice(first, None, tasks)) for first in range(tasks)]
    keys = [job.add("fit", fit, sample, cells, weight=len(view)) for fit in fits]
    models: list[_Model] = job.run(keys, progress)
    return _Model(*([*chain(*field)] for field in zip(*models, strict=True)))


def _over_runs(
    job: Job, view: View, label: str, function: Callable[..., Any], *needed: Key
) -> list[Key]:
    """A task for each run, which gets the run's place in the scene and its splats."""
    decoders, columns = view.decoders(_FIELDS), math.prod(view.field("shN").shape)
    return [
        job.over(
            label, partial(_on_splats, function, rows_of(run), columns), run, decoders, *needed
        )
        for run in even_runs(view)
    ]


def _on_splats(
    function: Callable[..., Any], rows: range, columns: int, blocks: Iterator[Block], *results: Any
) -> Any:
    points, weights = np.ones((len(rows), columns + 1), np.float32), np.empty(len(rows), np.float32)
    for block in blocks:
        at = slice(block.start - rows.start, block.stop - rows.start)
        block.fill("shN", points[at, :-1].reshape(len(block.rows), -1, 3, copy=False))
        weights[at] = _weights(block.values("opacities"), block.columns("log_scales"))
    np.clip(points, -_LARGEST_VALUE, _LARGEST_VALUE, out=points)
    return function(rows, _Sample(points, weights), *results)


def _weights(opacities: Array, log_scales: Array) -> Array:
    """How much each splat shows. Its area counts far less than fully, since cameras come close."""
    x, y, z = log_scales.clip(-20, 20)
    log_area = x + y + z - np.minimum(np.minimum(x, y), z)
    return np.asarray(opacities.clip(0.002, 1) * np.exp(0.35 * log_area))


def _joined(*samples: _Sample) -> _Sample:
    return _Sample(*map(np.concatenate, zip(*samples, strict=True)))


def _without_repeats(sample: _Sample) -> _Sample:
    """Joined palettes repeat their rows, and a cell needs no more entries than distinct rows."""
    points, labels = distinct(sample.points)
    return _Sample(points, np.bincount(labels, sample.weights).astype(np.float32))


def _draw(fraction: float, rows: range, splats: _Sample) -> _Sample:
    return _subsample(splats, math.ceil(fraction * len(rows)), seed=rows.start)


def _subsample(sample: _Sample, count: int, seed: int) -> _Sample:
    """Priority sampling: heavy splats are sure to be drawn, and a light one stands for several."""
    if count >= len(sample.points):
        return sample
    lots = 1 - np.random.default_rng([seed, count]).random(len(sample.points))
    priorities = sample.weights / lots
    threshold = np.partition(priorities, -count - 1)[-count - 1]
    drawn = np.flatnonzero(priorities > threshold)
    weights = np.maximum(sample.weights[drawn], np.float32(threshold))
    return _Sample(sample.points.take(drawn, axis=0), weights)


def _cut_into_cells(most: int, sample: _Sample) -> _Cells:
    count = math.ceil(most / _CELL_ENTRIES)
    with one_blas_thread():
        centres = kmeans.fit(*_subsample(sample, _SAMPLES_PER_CELL * count, seed=0), count)
        nearest, distances = kmeans.nearest(sample.points, centres)
    members = kmeans.members(nearest[:, 0], len(centres))
    errors = np.bincount(nearest[:, 0], distances * sample.weights, len(centres))
    room = np.minimum([*map(len, members)], _MOST_CELL_ENTRIES)
    return _Cells(centres, members, _shares(errors, room, most))


def _shares(errors: Array, room: Array, total: int) -> Array:
    """Entries in proportion to the cells' errors, as far as there is room, and one at least."""
    cells = np.repeat(np.arange(len(room)), room)
    earlier = np.arange(len(cells)) - (room.cumsum() - room).take(cells)  # entries of that cell
    claims = np.where(earlier, errors.take(cells) / np.maximum(earlier, 1), np.inf)
    return np.bincount(cells[np.argsort(-claims, kind="stable")[:total]], minlength=len(room))


def _fit_cells(some: slice, sample: _Sample, cells: _Cells) -> _Model:
    model = _Model([], [])
    with one_blas_thread():
        for centre, rows, count in zip(*(field[some] for field in cells), strict=True):
            if count:
                entries = kmeans.fit(sample.points[rows], sample.weights[rows], int(count))
                model.centres.append(centre.astype(np.float16))
                model.entries.append(entries.astype(np.float16))
    return model


def _assign(_: range, splats: _Sample, model: _Model) -> _Assignment:
    points, weights = splats
    with one_blas_thread():
        cells = kmeans.nearest(points, np.array(model.centres, np.float32), _SEARCHED_CELLS)[0]
        labels, distances = np.empty(cells.size, np.uint32), np.empty(cells.size, np.float32)
        first, visitors = 0, kmeans.members(cells.ravel(), len(model.centres))
        for entries, places in zip(model.entries, visitors, strict=True):
            rows = points.take(places // cells.shape[1], axis=0)
            nearest, distances[places] = kmeans.nearest(rows, entries.astype(np.float32))
            labels[places] = first + nearest[:, 0]
            first += len(entries)
    best = distances.reshape(cells.shape).argmin(axis=1) + np.arange(0, cells.size, cells.shape[1])
    points *= weights[:, None]
    squared_error = float((distances[best] * weights).sum(dtype=np.float64))
    return _Assignment(
        [labels[best]], kmeans.sums_by_label(points, labels[best], first), squared_error
    )


def _together(*assignments: _Assignment) -> _Assignment:
    labels, sums, errors = zip(*assignments, strict=True)
    return _Assignment([*chain(*labels)], reduce(np.add, sums), sum(errors))
