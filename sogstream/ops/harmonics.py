"""The real spherical harmonics of bands 1 to 4, in the order and with the signs of 3DGS."""

import math
from functools import cache

import numpy as np

from sogstream.model.arrays import Array
from sogstream.model.fields import COEFFICIENTS

_DIRECTIONS = 64  # how many directions a band is fitted at; the widest band has nine functions


def basis(directions: Array, bands: int) -> Array:
    """Evaluate the K functions at (n, 3) unit directions. The result is (n, K), in their type."""
    x, y, z = np.ascontiguousarray(directions.T)
    values = np.empty((COEFFICIENTS[bands], len(x)), directions.dtype)
    cosine, sine = np.ones_like(x), np.zeros_like(x)  # the parts of (x + i y) to the `order`
    for order in range(bands + 1):
        # The associated Legendre polynomials of this order, by their recurrence over the bands.
        before: Array | float = 0.0
        legendre: Array | float = (-1.0) ** order * math.prod(range(1, 2 * order, 2))
        for band in range(order, bands + 1):
            if band:
                scaled = _norm(band, order) * legendre
                middle = band * (band + 1) - 1  # the index of the band's function of order 0
                values[middle - order] = scaled * sine
                values[middle + order] = scaled * cosine
            if band < bands:
                after = ((2 * band + 1) * z * legendre - (band + order) * before) / (
                    band + 1 - order
                )
                before, legendre = legendre, after
        if order < bands:
            cosine, sine = x * cosine - y * sine, x * sine + y * cosine
    return values.T


def turning_matrix(rotation: Array, bands: int) -> Array:
    """Return the (K, K) matrix that takes a splat's coefficients to those of the turned splat.

    `rotation` is an orthogonal 3 x 3 matrix. The turned splat shows along `rotation @ d` what the
    splat showed along `d`, and each band is solved for by least squares at a few directions.
    """
    directions = _spread_directions()
    turned, plain = basis(directions @ rotation.T, bands), basis(directions, bands)
    matrix = np.zeros((COEFFICIENTS[bands],) * 2)
    for band in map(slice, COEFFICIENTS[:bands], COEFFICIENTS[1:]):
        matrix[band, band] = np.linalg.lstsq(turned[:, band], plain[:, band])[0]
    return matrix.round(12) + 0.0  # so that a half turn gives exact ones and zeros


def _norm(band: int, order: int) -> float:
    ratio = math.factorial(band - order) / math.factorial(band + order)
    return math.sqrt((2 if order else 1) * (2 * band + 1) / (4 * math.pi) * ratio)


@cache
def _spread_directions() -> Array:
    """Points of a golden spiral, which cover the sphere evenly."""
    steps = np.arange(_DIRECTIONS) + 0.5
    z, angles = 1 - 2 * steps / _DIRECTIONS, steps * math.pi * (3 - math.sqrt(5))
    radii = np.sqrt(1 - z * z)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), z])
