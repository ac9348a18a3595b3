"""Merging neighbouring splats in memory, pair by pair, until few enough are left.

Each round joins every splat to its nearest neighbours, prices those edges, and merges cheap pairs
that share no splat. A merged splat has the mean and the covariance of its pair, weighted by mass.
Mass is opacity times area: about how much of a picture a splat covers.

The constants were chosen by the PSNR of pictures of real scenes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from pykdtree.kdtree import KDTree

from sogstream.engine.blas import one_blas_thread
from sogstream.model.arrays import Array
from sogstream.model.derived import SH0_TO_COLOUR, axes
from sogstream.ops.kd_trees import nearest

_NEIGHBOURS = 4
_MERGES_PER_SPLAT = 0.4  # in one round; with more, costly pairs are merged too
_MATCHING_PASSES = 4
_HARMONIC_COMPONENTS = 3
_COLOUR_WEIGHT = 15
_ROUNDING = 0.02  # of a pair's size; shapes are compared as if they were at least this thick
_BLUR = 0.012  # of the variance along a typical splat's longest axis
_MOST_WIDENING = 1.3  # of the area of a splat whose opacity would exceed 1
_LEAST_OPACITY = 1e-4
_LEAST_LENGTH, _MOST_LENGTH = 1e-9, 1e9  # float32 holds their squares with room to spare
_EDGES_AT_ONCE = 2**14  # their arithmetic stays in the processor's cache
_AVERAGED = ("means", "sh0", "shN")

# The rows of the table that has a column for each remaining splat.
_CENTRE, _COVARIANCE, _COLOUR, _MASS = slice(0, 3), slice(3, 9), slice(9, -1), -1
_I, _J = np.triu_indices(3)  # a covariance is held as xx xy xz yy yz zz


def merged_levels(
    splats: Array, leaf_sizes: Array, targets: Iterable[int], model: str
) -> Iterator[tuple[Array, Array]]:
    """For each of the descending targets, that many splats, and how many are in each leaf.

    `splats` is a structured array, and is overwritten. A leaf is a run of rows. Pairs never span
    two leaves, so a viewer may draw each leaf at another level without opening holes.
    """
    merger = _Merger(splats, leaf_sizes, model)
    for target in targets:
        while surplus := max(0, len(merger.rows) - max(target, len(leaf_sizes))):
            merger.merge_pairs(min(surplus, int(_MERGES_PER_SPLAT * len(merger.rows)) + 1))
        yield merger.remaining(), merger.leaf_sizes()


class _Merger:
    """A merged splat takes the row of the heavier of its pair, and so that splat's other fields."""

    def __init__(self, splats: Array, leaf_sizes: Array, model: str) -> None:
        self.rows = np.arange(len(splats))  # of the splats that remain
        self._splats, self._is_flat = splats, model == "2dgs"
        self._leaf_starts = np.cumsum([0, *leaf_sizes])
        self._is_merged = np.zeros(len(splats), bool)

        logarithms = np.ascontiguousarray(splats["log_scales"].T)
        lengths = np.exp(logarithms.clip(*np.log([_LEAST_LENGTH, _MOST_LENGTH], dtype=np.float32)))
        if self._is_flat:
            lengths[2] = _LEAST_LENGTH
        # Viewers blur each splat by a part of a pixel, so a needle covers far more than its own
        # area. An antialiased scene's splats fade to make up for that blur.
        typical = float(np.median(lengths.max(axis=0)))
        self._blur = (1e-3 * _BLUR if model == "antialiased" else _BLUR) * typical**2
        mass = np.maximum(splats["opacities"], _LEAST_OPACITY) * self._area(lengths**2)
        quats = np.ascontiguousarray(splats["quats"].T)
        turned = axes(quats / abs(quats).max(axis=0), lengths)
        rows = [
            *splats["means"].T.clip(-_MOST_LENGTH, _MOST_LENGTH),
            *((turned[i] * turned[j]).sum(axis=0) for i, j in zip(_I, _J, strict=True)),
            *_colours(splats),
            mass,
        ]
        self._table = np.array(rows, np.float32)

    def leaf_sizes(self) -> Array:
        return np.diff(self.rows.searchsorted(self._leaf_starts))

    def merge_pairs(self, most: int) -> None:
        table = self._table
        first, second = _edges(table[_CENTRE], self.leaf_sizes())
        steps = (slice(at, at + _EDGES_AT_ONCE) for at in range(0, len(first), _EDGES_AT_ONCE))
        costs = [_costs(table.take(first[at], 1), table.take(second[at], 1)) for at in steps]
        first, second = _matching(first, second, np.concatenate(costs), most)
        is_lighter = table[_MASS, first] < table[_MASS, second]
        heavy, light = np.where(is_lighter, second, first), np.where(is_lighter, first, second)

        merged, other = table.take(heavy, 1), table.take(light, 1)
        mass = merged[_MASS] + other[_MASS]
        share, offset = other[_MASS] / mass, other - merged
        merged += share * offset
        merged[_COVARIANCE] += share * (1 - share) * offset[_I] * offset[_J]
        merged[_MASS] = mass
        table[:, heavy] = merged

        kept, dropped = self.rows[heavy], self.rows[light]
        for name in set(_AVERAGED).intersection(self._splats.dtype.names or ()):
            values = self._splats[name].reshape(len(self._splats), -1, copy=False)
            own = values[kept]
            values[kept] = own + share[:, None] * (values[dropped] - own)
        self._is_merged[kept] = True
        staying = np.delete(np.arange(len(self.rows)), light)
        self._table, self.rows = table.take(staying, 1), self.rows[staying]

    def remaining(self) -> Array:
        """A splat that was never merged is exactly as it was."""
        splats = self._splats.take(self.rows)
        merged = np.flatnonzero(self._is_merged[self.rows])
        variances, quats = _principal_axes(self._table[_COVARIANCE].take(merged, 1))
        if self._is_flat:
            variances[2] = _LEAST_LENGTH**2
        # Only SOG 3 holds an opacity above 1, and a wider splat looks as good as a denser one.
        opacities = self._table[_MASS, merged] / self._area(variances)
        variances[:2] *= opacities.clip(1, _MOST_WIDENING)
        splats["opacities"][merged] = np.minimum(opacities, 1)
        splats["quats"][merged] = quats.T
        changed = slice(2 if self._is_flat else 3)
        splats["log_scales"][merged, changed] = np.log(variances[changed]).T / 2
        return splats

    def _area(self, variances: Array) -> Array:
        """In proportion to the area of a splat's outline, averaged over all directions."""
        x, y, z = variances.astype(np.float64) + self._blur
        return np.asarray(np.sqrt(x * y + y * z + z * x))


@one_blas_thread()
def _colours(splats: Array) -> list[Array]:
    """The base colour and the main components of the harmonics, on the scale of 0 to 1."""
    names, columns = splats.dtype.names or (), []
    if "sh0" in names:
        columns += list(splats["sh0"].T)
    if "shN" in names:
        harmonics = splats["shN"].reshape(len(splats), -1, copy=False)
        sample = harmonics[:: len(splats) // 4096 + 1].astype(np.float64)
        directions = np.linalg.eigh(sample.T @ sample)[1][:, -_HARMONIC_COMPONENTS:]
        columns += list((harmonics @ directions.astype(np.float32)).T)
    return [SH0_TO_COLOUR * column.clip(-100, 100) for column in columns]


def _edges(centres: Array, leaf_sizes: Array) -> tuple[Array, Array]:
    """Both ends of each edge from a splat to one of its nearest neighbours in its leaf."""
    # A k-d tree takes quadratic time over copies of one centre, so each moves by a few last bits.
    points = np.random.default_rng(0).random(centres.shape[::-1], np.float32)
    points *= 2e-6 * abs(centres.T) + _LEAST_LENGTH
    points += centres.T
    found = []
    for start, stop in pairwise(np.cumsum([0, *leaf_sizes]).tolist()):
        if (k := min(_NEIGHBOURS, stop - start - 1)) > 0:
            leaf, own = points[start:stop], np.arange(start, stop)[:, None]
            others = nearest(KDTree(leaf), leaf, k + 1)[1][:, 1:] + np.int64(start)
            found.append((np.minimum(own, others) << 32 | np.maximum(own, others))[own != others])
    edges = np.sort(np.concatenate(found))
    edges = edges[np.append(True, edges[1:] != edges[:-1])]
    return edges >> 32, edges & 0xFFFF_FFFF


def _costs(first: Array, second: Array) -> Array:
    """How much merging each pair would change a picture: in shape, and in colour."""
    mass = first[_MASS] + second[_MASS]
    shares = first[_MASS] / mass, second[_MASS] / mass
    balance, offset = shares[0] * shares[1], second[_CENTRE] - first[_CENTRE]
    covariance = shares[0] * first[_COVARIANCE] + shares[1] * second[_COVARIANCE]
    covariance += (balance * offset)[_I] * offset[_J]
    scale = 1 / (covariance[0] + covariance[3] + covariance[5])
    # The pair's mean Kullback-Leibler divergence from the merged splat.
    cost = _log_volume(covariance * scale)
    cost -= shares[0] * _log_volume(first[_COVARIANCE] * scale)
    cost -= shares[1] * _log_volume(second[_COVARIANCE] * scale)
    contrast = second[_COLOUR] - first[_COLOUR]
    cost += _COLOUR_WEIGHT * balance * np.einsum("ij,ij->j", contrast, contrast)
    # Without the divisor, large splats would swallow the fine detail that lies on them.
    return np.asarray(np.maximum(cost, 0) * mass**0.35 / (balance + 1e-6) ** 0.4)


def _log_volume(covariance: Array) -> Array:
    """A faint splat can be so much larger than its pair that rounding leaves no determinant."""
    xx, xy, xz, yy, yz, zz = np.minimum(covariance, 1e6, out=covariance).clip(-1e6)
    xx, yy, zz = xx + _ROUNDING, yy + _ROUNDING, zz + _ROUNDING
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - 2 * yz * xz) - xz * xz * yy
    return np.asarray(np.log(np.maximum(determinant, _ROUNDING**3)) / 2)


def _matching(first: Array, second: Array, costs: Array, most: int) -> tuple[Array, Array]:
    """At most so many edges that share no splat. Each was the cheapest left at both of its ends."""
    # Near ties are broken as if by chance. Along a row of rising costs, only one edge would win.
    chance = np.arange(len(costs)) * 0x9E37_79B1 & 0xFFFF_FFFF
    ranks = (costs.view(np.int32) >> 18).astype(np.int64) << 32 | chance
    edges, is_free, chosen = np.array([first, second, ranks]), np.ones(second.max() + 1, bool), []
    for _ in range(_MATCHING_PASSES):
        first, second, ranks = edges
        best = np.full(len(is_free), np.iinfo(np.int64).max)
        np.minimum.at(best, first, ranks)
        np.minimum.at(best, second, ranks)
        chosen.append(edges.compress((best[first] == ranks) & (best[second] == ranks), axis=1))
        is_free[chosen[-1][:2]] = False
        edges = edges.compress(is_free[first] & is_free[second], axis=1)
    edges = np.concatenate(chosen, axis=1)
    if edges.shape[1] > most:
        edges = edges.compress(edges[2] < np.partition(edges[2], most)[most], axis=1)
    return edges[0], edges[1]


def _principal_axes(covariances: Array) -> tuple[Array, Array]:
    """The descending variances, (3, n), and the quaternions of their axes, (4, n).

    Jacobi's rotations on all splats at once take a tenth of the time of `eigh`.
    """
    trace = covariances[0] + covariances[3] + covariances[5]
    xx, xy, xz, yy, yz, zz = covariances / trace
    diagonal, across = [xx, yy, zz], [yz, xz, xy]  # `across[r]` joins the two axes other than r
    w, vector = np.ones_like(xx), [np.zeros_like(xx)] * 3
    for p, q, r in [(0, 1, 2), (0, 2, 1), (1, 2, 0)] * 4:
        middle, half = (diagonal[p] + diagonal[q]) / 2, (diagonal[p] - diagonal[q]) / 2
        radius, angle = np.sqrt(half**2 + across[r] ** 2), np.arctan2(across[r], half) / 2
        diagonal[p], diagonal[q], across[r] = middle + radius, middle - radius, np.zeros_like(xx)
        cos, sin = np.cos(angle), np.sin(angle)
        across[q], across[p] = cos * across[q] + sin * across[p], cos * across[p] - sin * across[q]
        # The quaternion turns from axis p towards axis q, which is backwards about y.
        cos, sin = np.cos(angle / 2), np.sin(angle / (-2 if r == 1 else 2))
        i, j = (r + 1) % 3, (r + 2) % 3
        w, vector[r] = cos * w - sin * vector[r], cos * vector[r] + sin * w
        vector[i], vector[j] = cos * vector[i] + sin * vector[j], cos * vector[j] - sin * vector[i]
    return np.maximum(diagonal, 1e-8) * trace, np.array([w, *vector])
