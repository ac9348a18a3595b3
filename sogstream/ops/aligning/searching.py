"""Likely headings and shifts, from correlating two scans' plans. The third axis is up."""

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.model.arrays import Array
from sogstream.ops.aligning.fitting import Voxels, columns_of, moved, thinned
from sogstream.ops.kd_trees import nearest
from sogstream.ops.transforming import Transform

_DEGREES = 3  # between the headings that are tried
_PROPOSALS = 21  # and two more for each scale that is tried
_BLUR = 12  # of the plans' spectra, so that a heading between two that are tried still peaks


def proposals(source: Voxels, target: Voxels, scales: Array) -> list[Array]:
    """The matrices of the highest peaks that lie apart."""
    cell = target.size
    (ours, our_relief), (theirs, their_relief) = _plan(source), _plan(target)
    low, radius = theirs.min(axis=0), np.linalg.norm(ours, axis=1).max()
    peaks = []
    for scale in scales:
        reach = scale * radius
        shape = (16 * np.ceil((np.ptp(theirs, axis=0) + 2 * reach) / cell / 16 + 0.1)).astype(int)
        waves = np.add.outer(*(np.fft.fftfreq(length).astype(np.float32) ** 2 for length in shape))
        wanted = _spectrum((theirs - low + reach) / cell, their_relief, shape) * np.exp(
            -_BLUR * waves
        )
        for heading in np.arange(0, 360, _DEGREES):
            matrix = np.eye(4)
            matrix[:3, :3] = scale * Transform.of((0, 0, heading)).rotation
            found = _spectrum(ours @ matrix[:2, :2].T / cell, our_relief, shape)
            scores = np.fft.ifft2(wanted * found.conj()).real
            for _ in range(3):
                x, y = np.unravel_index(scores.argmax(), scores.shape)
                matrix[:2, 3] = low - reach + cell * np.array([x, y])
                peaks.append((scores[x, y] * scale, matrix.copy()))
                scores[max(x - 5, 0) : x + 6, max(y - 5, 0) : y + 6] = 0
    chosen: list[Array] = []
    some = thinned(source.points, 100)
    for _, matrix in sorted(peaks, key=lambda peak: -peak[0]):
        if len(chosen) < _PROPOSALS + 2 * len(scales) and all(
            apart(matrix, other, some) > 4 * cell for other in chosen
        ):
            chosen.append(matrix)
    for matrix in chosen:
        matrix[2, 3] = _rise(moved(matrix, thinned(source.points, 2000)), target)
    return chosen


def apart(first: Array, second: Array, points: Array) -> float:
    return float(np.linalg.norm(moved(first - second, points), axis=1).mean())


def _plan(voxels: Voxels) -> tuple[Array, Array]:
    """Each column's position, and its fullness and height as one complex number.

    Both are relative to the columns around, so neither a tilt nor the scan's outline counts.
    """
    keys = columns_of(voxels.points, voxels.size)
    _, column, counts = np.unique(keys, return_inverse=True, return_counts=True)
    x, y, heights = (np.bincount(column, values) / counts for values in voxels.points.T)
    places, values = np.column_stack([x, y]), np.array([np.log1p(counts), heights / voxels.size])
    around = nearest(KDTree(places), places, min(36, len(x)))[1]
    relief = values - values[:, around].mean(axis=2)
    fullness, height = np.tanh(relief / (2 * abs(relief).mean(axis=1, keepdims=True) + 0.05))
    return places, fullness + 1j * height


def _spectrum(places: Array, relief: Array, shape: Array) -> Array:
    plan = np.zeros(shape, np.complex64)
    np.add.at(
        plan, tuple(np.rint(places).astype(int).T % shape[:, None]), relief.astype(plan.dtype)
    )
    return np.fft.fft2(plan)


def _rise(points: Array, target: Voxels) -> float:
    """The commonest difference in height between the points and the voxels above or below them."""
    rows = nearest(KDTree(target.points[:, :2].copy()), points[:, :2].copy(), 8, target.size)[1]
    rises = (np.append(target.points[:, 2], np.nan).take(rows, mode="clip") - points[:, 2:]).ravel()
    rises = np.sort(rises[np.isfinite(rises)])
    if not len(rises):
        return 0
    ends = rises.searchsorted(rises + 2 * target.size)
    first = (ends - np.arange(len(rises))).argmax()
    return float(rises[first : ends[first]].mean())
