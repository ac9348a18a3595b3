"""Aligning two scenes from samples. A wrong matrix is worse than none, so doubt is refused."""

from typing import Any

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.engine.blas import one_blas_thread
from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.view import View
from sogstream.notes import note
from sogstream.ops.aligning import Alignment
from sogstream.ops.aligning.fitting import (
    Cloud,
    Fit,
    Voxels,
    judged,
    moved,
    refined,
    scale_of,
    thinned,
)
from sogstream.ops.aligning.searching import apart, proposals
from sogstream.ops.kd_trees import nearest
from sogstream.ops.placing import between_coordinates
from sogstream.ops.sampling import sample
from sogstream.ops.transforming import Transform, numbers_of

_SAMPLE = 500_000
_CELLS, _MOST_CELLS = 36, 160  # of the search, along the smaller scan's radius and the larger's
_LEAST_FIRMNESS = 0.002
# A small overlap agrees by chance, whereas scans that cover each other may have changed much.
_OVERLAPS, _LEAST_AGREEMENTS = (0, 0.42, 0.85, 0.95), (0.95, 0.7, 0.7, 0.45)
_LEAST_AGREEMENTS_FROM_A_START = (0.95, 0.7, 0.44, 0.4)


def align(view: View, other: View, scale: bool, start: Any) -> Alignment:
    to_ours = between_coordinates(other, view)
    if start is not None:
        given = Transform.of(start := numbers_of(start, "start", "a 4 x 4 matrix", (4, 4)))
        start[:3, :3] = given.scale * given.rotation  # without any skew from rounding
    source, target = _cloud(view), _cloud(other)
    before, after = source.frame, to_ours @ np.linalg.inv(target.frame)
    guess = None if start is None else np.linalg.inv(after) @ start @ np.linalg.inv(before)
    names = " with ".join(f"{each.name} ({each.info.up or '-y'} up)" for each in (view, other))
    matrix, voxels = _fitted(source, target, scale, guess, names)
    if view.info.origin and matrix[2, 2] < 0.8 * scale_of(matrix):
        raise OptionError(f"start turns the up of {view.name} away from that of {other.name}")
    points = moved(matrix, thinned(source.points, 20_000))
    gaps = voxels.pairs(points, 3)[2]
    error, overlap = float(np.sqrt(np.mean(gaps**2))), len(gaps) / len(points)
    note(f"aligned it with {other.name}: error {error:.2g}, overlap {overlap:.0%}")
    return Alignment(after @ matrix @ before, error, overlap)


def _cloud(view: View) -> Cloud:
    found = sample(view, ["means", *{"opacities"} & {*view.schema.offered}], _SAMPLE)
    points = found["means"]
    if "opacities" in found and len(points):
        points = points[found["opacities"] >= min(np.median(found["opacities"]), 0.4)]
    # Copies of one centre show no surface, and make a k-d tree slow.
    points = points[np.unique(points @ np.sqrt([2, 3, 5]), return_index=True)[1]]
    if len(points) < 200:
        raise OptionError(f"{view.name} has too few splats to align; it takes 200 opaque ones")
    some = thinned(points := points @ view.info.place.turn.T, 10_000)
    usual = np.median(gaps := nearest(tree := KDTree(some), some, 9)[0][:, -1])
    distances, partners = nearest(tree, points, 1)
    is_dense = (gaps[partners] + distances < 6 * usual)[:, 0]
    middle = np.quantile(thinned(points[is_dense], 10_000), [0.02, 0.98], axis=0).mean(axis=0)
    frame = np.vstack([np.column_stack([view.info.place.turn, -middle]), (0, 0, 0, 1)])
    ranges = np.linalg.norm(points - middle, axis=1)
    radius = np.quantile(ranges[is_dense], 0.95)
    spacing = 0.6 * usual * (len(some) / len(points)) ** 0.5
    return Cloud(frame, points - middle, is_dense & (ranges < 1.5 * radius), radius, spacing)


@one_blas_thread()
def _fitted(
    source: Cloud, target: Cloud, finds_scale: bool, start: Array | None, names: str
) -> tuple[Array, Voxels]:
    """The matrix, and the target's finest voxels."""
    unknowns = 7 if finds_scale else 6
    agreements = _LEAST_AGREEMENTS if start is None else _LEAST_AGREEMENTS_FROM_A_START
    tries = [np.array([1 if start is None else scale_of(start)])]
    if finds_scale and start is None:  # the scans are about equally large, or else in one unit
        tries = [
            target.radius / source.radius * 1.06 ** np.arange(-8, 9),
            np.array([0.95, 1, 1.05]),
        ]
    for scales in tries:
        scale = float(np.median(scales))
        radii, finest = (
            (source.radius * scale, target.radius),
            max(source.spacing * scale, target.spacing),
        )
        cell = max(min(radii) / _CELLS, max(radii) / _MOST_CELLS, 1.5 * finest)
        ours, theirs = Voxels(source, cell / scale), Voxels(target, cell)
        if start is not None:
            starts = [start]
        elif radii[0] > 1.1 * radii[1]:  # turning the smaller scan takes fewer headings
            starts = [*map(np.linalg.inv, proposals(theirs, ours, 1 / scales))]
        else:
            starts = proposals(ours, theirs, scales)
        matrices = [refined(matrix, ours, theirs, unknowns, 1000) for matrix in starts]
        fits = [judged(matrix, ours, theirs, unknowns) for matrix in matrices]
        matrix = (best := max(fits, key=lambda fit: fit.merit)).matrix
        # A shapeless haze agrees with itself wherever it is put, so the fit is also tried aside.
        for shift in 3 * cell * np.eye(4)[:2]:
            fits.append(judged(matrix + np.outer(shift, (0, 0, 0, 1)), ours, theirs, unknowns))
        rivals = [fit for fit in fits if apart(fit.matrix, matrix, ours.points) > 2 * cell]
        if not (doubt := _doubt(best, rivals, agreements)):
            break
    if doubt:
        raise OptionError(f"cannot align {names}: {doubt}")
    for size in np.geomspace(cell, finest, int(np.log2(cell / finest)) + 2)[1:]:
        ours, theirs = Voxels(source, size / scale_of(matrix)), Voxels(target, size)
        matrix = refined(matrix, ours, theirs, unknowns, 40_000)
    return matrix, theirs


def _doubt(best: Fit, rivals: list[Fit], agreements: tuple[float, ...]) -> str | None:
    if best.agreement < np.interp(best.overlap, _OVERLAPS, agreements):
        return (
            "too little of their shape matches; check each one's up and unit, and crop away "
            "what has changed"
        )
    if best.firmness < _LEAST_FIRMNESS:
        return "what they share can slide or turn, as a floor or a corridor does"
    # In a row of like bays, the fit with the most overlap need not be the right one.
    as_good = max(best.agreement - (1 - best.agreement) / 2 - 0.03, 0.75)
    for fit in rivals:
        is_as_exact = fit.agreement > as_good and fit.overlap > best.overlap / 3
        if is_as_exact or fit.merit > 0.75 * best.merit:
            return "they fit about as well in two ways; give Scene.align a start"
    return None
