"""Point-to-plane ICP between the voxel means of two clouds, and how well a fit agrees."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.model.arrays import Array
from sogstream.ops.kd_trees import nearest
from sogstream.ops.transforming import Transform

_LEAST_OVERLAP = 0.15  # of the smaller scan; anything matches by chance in a small enough corner
_BY_CHANCE = 0.4  # unrelated floors and walls agree so far
_LARGE_PLANE = 0.025  # of the surface that both scans cover


class Cloud(NamedTuple):
    frame: Array  # from the scene's coordinates to the points, which lie about zero with z up
    points: Array
    is_subject: Array  # false for the sky and for floaters
    radius: float  # of the subject
    spacing: float  # between neighbouring points


class Voxels:
    """The mean of the points in each voxel. Those with little of the subject are strays."""

    def __init__(self, cloud: Cloud, size: float) -> None:
        keys = (cloud.points / size + 2**19).clip(0, 2**20 - 1).astype(int) @ [2**40, 2**20, 1]
        _, voxel, counts = np.unique(keys, return_inverse=True, return_counts=True)
        means = np.column_stack([np.bincount(voxel, values) / counts for values in cloud.points.T])
        counts = np.bincount(voxel, cloud.is_subject)
        is_kept = counts > np.median(counts[counts > 0]) / 6
        self.points, self.strays, self.size = means[is_kept], means[~is_kept], size
        self.tree, self._planes = KDTree(self.points), np.full((len(self.points), 5), np.nan)

    @cached_property
    def stray_tree(self) -> KDTree:
        return KDTree(np.vstack([self.strays, self.points[:1]]))  # a tree cannot be empty

    def planes(self, rows: Array) -> tuple[Array, Array, Array]:
        """The normal, flatness and thickness around these voxels, each found on first use."""
        new = np.unique(rows[np.isnan(self._planes[rows, 0])])
        around = self.points[nearest(self.tree, self.points[new], min(10, self.tree.n))[1]]
        around -= around.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(around.mT @ around / 10)
        thin, wide = variances[:, :2].T.clip(1e-12 * self.size**2)
        self._planes[new] = np.column_stack([axes[..., 0], (1 - thin / wide) ** 2, thin**0.5])
        planes = self._planes[rows]
        return planes[:, :3], planes[:, 3], planes[:, 4]

    def pairs(self, points: Array, reach: float) -> tuple[Array, Array, Array]:
        """The points within so many voxels of one, its row, and their distances from its plane."""
        distances, partners = nearest(self.tree, points, 1, reach * self.size)
        rows = np.flatnonzero(np.isfinite(distances))
        partners = partners[rows, 0]
        offsets = points[rows] - self.points[partners]
        return rows, partners, np.vecdot(offsets, self.planes(partners)[0])


class Fit(NamedTuple):
    matrix: Array
    agreement: float  # the share that meets, of the surface that both scans cover
    firmness: float  # the least share of any small motion that crosses the common surface
    overlap: float

    @property
    def merit(self) -> float:
        """Agreement alone would favour a fit that slides what has changed out of the overlap."""
        return self.agreement * self.overlap if self.agreement > _BY_CHANCE else 0


class _Meetings(NamedTuple):
    """Some voxels of one scan, where the other has any above or below."""

    points: Array
    normals: Array
    partners_normals: Array  # of any plane of the other scan that a point lies in; else zeros
    weights: Array


def moved(matrix: Array, points: Array) -> Array:
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


def thinned(rows: Array, most: int) -> Array:
    return np.ascontiguousarray(rows[:: len(rows) // most + 1])


def columns_of(points: Array, size: float) -> Array:
    """A number for the column of voxels that each point is in."""
    return np.asarray(np.floor(points[:, :2] / size) @ [2**20, 1])


def scale_of(matrix: Array) -> float:
    return float(np.linalg.norm(matrix[0, :3]))


def refined(matrix: Array, source: Voxels, target: Voxels, unknowns: int, most: int) -> Array:
    """The unknowns are three of shift, three of turn, and any seventh of scale."""
    is_near = np.isfinite(nearest(target.tree, moved(matrix, source.points), 1, 4 * target.size)[0])
    points = thinned(source.points[is_near[:, 0]], most)
    # The reach narrows, since what lies just past the other scan's edge would pull on the fit.
    for reach in np.linspace(3, 0, 16).clip(1.5):
        rows, partners, gaps = target.pairs(near := moved(matrix, points), reach)
        if len(rows) < 20:
            break
        normals, flatness, _ = target.planes(partners)
        arms = near[rows] - (middle := near[rows].mean(axis=0))
        length = max(arms.std(), target.size)
        slopes = _slopes(arms / length, normals)[:, :unknowns]
        width = max(3 * np.median(abs(gaps)), target.size / 8)
        weighted = slopes.T * flatness / (1 + (gaps / width) ** 2)
        step = np.zeros(7)  # the damping keeps a fit that can slide where it is
        step[:unknowns] = np.linalg.solve(
            weighted @ slopes + 1e-4 * len(rows) * np.eye(unknowns), -weighted @ gaps
        )
        update = np.eye(4)
        update[:3, :3] = Transform.of([2 * length, *step[3:6]]).rotation * np.exp(step[6] / length)
        update[:3, 3] = middle + step[:3] - update[:3, :3] @ middle
        matrix = update @ matrix
        if abs(step).max() < target.size / 300:
            break
    return matrix


def judged(matrix: Array, source: Voxels, target: Voxels, unknowns: int) -> Fit:
    """Any two scans have floors that meet, and any two rooms have corners. So the surface that
    resists each motion is judged by itself, and so is all that is off the large planes."""
    our_share, ours = _meetings(matrix, source, target, matrix)
    their_share, theirs = _meetings(np.linalg.inv(matrix), target, source, np.eye(4))
    points, normals, partners_normals, weights = map(np.concatenate, zip(ours, theirs, strict=True))
    meets = np.asarray(partners_normals.any(axis=1))
    if meets.sum() < 50 or (overlap := max(our_share, their_share) * meets.mean()) < _LEAST_OVERLAP:
        return Fit(matrix, 0, 0, 0)
    arms = (points - points.mean(axis=0)) / target.size

    def resistance(first: Array, second: Array, counted: Array | int) -> Array:
        product = _slopes(arms, first).T * (weights * counted) @ _slopes(arms, second)
        return np.asarray(product + product.T + 1e-9 * np.eye(7))[:unknowns, :unknowns]

    def least_share(part: Array, whole: Array) -> float:
        return float(np.linalg.eigvals(np.linalg.solve(whole, part)).real.min())

    agreement = least_share(resistance(normals, normals, meets), resistance(normals, normals, 1))
    planes = thinned(np.column_stack([normals, -np.vecdot(normals, arms)]), 200)
    is_in_plane = abs(planes[:, :3] @ arms.T + planes[:, 3:]) < 0.5
    is_parallel = abs(planes[:, :3] @ normals.T) > 0.95
    is_large = (is_in_plane & is_parallel).mean(axis=1) > _LARGE_PLANE
    details = weights * ~is_in_plane[is_large].any(axis=0)
    agreement = min(agreement, 1 - details @ ~meets / (details.sum() + 0.02 * weights.sum()))
    # Noise tilts a bare floor's normals, but not alike in both scans, so their product is used.
    travel = np.sum([resistance(axis, axis, meets) for axis in np.eye(3)], axis=0)
    return Fit(
        matrix, agreement, least_share(resistance(normals, partners_normals, 1), travel), overlap
    )


def _meetings(motion: Array, ours: Voxels, theirs: Voxels, out: Array) -> tuple[float, _Meetings]:
    """The share of our voxels with any of theirs above or below, and some, moved by `out`."""
    points = moved(motion, ours.points)
    columns = [columns_of(each, theirs.size) for each in (points, theirs.points)]
    # One scan may stop below the ceiling or the treetops.
    low, high = np.quantile(theirs.points[:, 2], [0.005, 0.995])
    is_level = abs(points[:, 2] - (low + high) / 2) < (high - low) / 2 + theirs.size
    covered = thinned(
        np.flatnonzero(is_covered := is_level & np.isin(columns[0], columns[1])), 3000
    )
    rows, partners, gaps = theirs.pairs(points[covered], 1.5)
    normals, weights, _ = ours.planes(covered)
    facing, _, thickness = theirs.planes(partners)
    facing = facing @ motion[:3, :3] / scale_of(motion)
    facing *= np.sign(np.vecdot(facing, normals[rows]))[:, None]
    met = np.zeros_like(normals)
    met[rows] = facing * (abs(gaps) < theirs.size / 4 + 2 * thickness)[:, None]
    # What one scan kept and the other left out as too sparse is no disagreement.
    to_stray = nearest(theirs.stray_tree, points[covered], 1)[0][:, 0]
    weights *= met.any(axis=1) | (to_stray > 0.75 * theirs.size)
    turn = out[:3, :3].T / scale_of(out)
    meetings = _Meetings(moved(out, ours.points[covered]), normals @ turn, met @ turn, weights)
    return is_covered.mean(), meetings


def _slopes(arms: Array, normals: Array) -> Array:
    """How fast each point moves along its normal, with each of the seven unknowns."""
    normals = np.broadcast_to(normals, arms.shape)
    return np.column_stack([normals, np.cross(arms, normals), np.vecdot(arms, normals)])
