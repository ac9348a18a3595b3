"""A footprint is a splat as a camera sees it: an ellipse in pixels, with an opacity and a colour.

The constants are those of the PlayCanvas engine, which is what most people see SOG in.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sogstream.engine.blocks import Block
from sogstream.model import derived
from sogstream.model.arrays import Array
from sogstream.ops.drawing.camera import Camera
from sogstream.ops.harmonics import basis

REACH = math.sqrt(8)  # a splat ends at this many standard deviations
FAINTEST = 1 / 255  # any lower alpha counts as none
_SPECK = 0.1  # a splat whose variances add up to fewer square pixels shows no shape
_THINNEST = 1e-3  # a variance in square pixels, which keeps the slopes of an edge-on splat finite
_LENIENCE = 1.5  # so that chance gaps in a surface of pixel-sized splats are no holes in it
_HARMONICS_ROWS = 2**13  # their coefficients then stay in the processor's cache


class Style(NamedTuple):
    """How the smallest splats are drawn.

    Two variances, in square pixels, are added to each splat so that none falls between pixels.
    """

    growth: float  # makes the splat cover more
    spread: float  # makes the splat fainter by as much as it makes the splat larger
    thinning: float = 1  # one speck may stand for up to this many
    with_depth: bool = False  # footprints get slopes, and the canvas finds the surface

    @property
    def blur_radius(self) -> float:
        """The most pixels that the two variances add to a footprint's radius."""
        return REACH * math.sqrt(self.growth + self.spread)


PLAIN, ANTIALIASED = Style(growth=0.3, spread=0), Style(growth=0, spread=0.1)


class Footprints(NamedTuple):
    """26 bytes for each splat, because a picture holds millions until they are sorted.

    An ellipse spans `half_height` up and down from its centre. Along its middle row it spans
    `half_width` each way, and each row further down is moved right by `slant`. A style with depth
    adds three columns to `looks`: the share of the opacity that is not owed to growth, and the
    slopes of the depth, to the right and down.
    """

    depths: Array
    centres: Array  # (n, 2), float32
    looks: Array  # (n, 7), float16: half_width, slant, half_height, opacity, red, green, blue

    def take(self, indices: Array) -> Footprints:
        return Footprints(*(values.take(indices, axis=0) for values in self))


def joined(several: Iterable[Footprints]) -> Footprints:
    none = Footprints(np.empty(0, "f4"), np.empty((0, 2), "f4"), np.empty((0, 7), "f2"))
    filled = [footprints for footprints in several if len(footprints.depths)] or [none]
    return Footprints(*map(np.concatenate, zip(*filled, strict=True)))


def sort_keys(depths: Array, numbers: Array) -> Array:
    """Integers in the order of depth and then of a 32-bit number, which may not be negative."""
    bits = depths.view(np.int32)
    bits = bits ^ (bits >> 31 & 0x7FFFFFFF)  # the bits of negative floats run backwards
    return np.asarray(bits.astype(np.int64) << 32 | numbers)


def project(
    camera: Camera, style: Style, block: Block, nearest: float = 0, furthest: float = math.inf
) -> Footprints:
    """Of the splats that show, within these depths. A splat with a NaN or an infinity does not."""
    offsets = (block.columns("means") - camera.eye[:, None]).astype(np.float32)
    x, y, depths = camera.sees(offsets)
    zooms = camera.zoom / depths if camera.perspective else np.float32(camera.zoom)
    x, y, scales = x * zooms, y * zooms, block.columns("scales") * zooms  # x, y from the middle
    variances = _dot(scales, scales)
    is_wanted = (depths > camera.near) & (nearest <= depths) & (depths <= furthest)
    if style.thinning > 1:
        # The specks that stay grow by the area of those that go.
        chances = (variances / _SPECK).clip(1 / style.thinning, 1)
        is_wanted &= _hashed_fractions(x, y) < chances
        scales /= np.sqrt(chances)
        variances /= chances

    # A bound on the radius spares decoding the rest of what is outside the picture.
    stretch = 1 + (abs(x) + abs(y)) / camera.zoom if camera.perspective else 1
    radii = np.minimum(
        REACH * np.sqrt(variances) * stretch + style.blur_radius, camera.largest_radius
    )
    is_wanted &= (abs(x) < camera.width / 2 + radii) & (abs(y) < camera.height / 2 + radii)
    if not is_wanted.all():
        wanted = np.flatnonzero(is_wanted)
        block = block.only(wanted)
        x, y, depths, scales, offsets = (
            values.take(wanted, axis=-1) for values in (x, y, depths, scales, offsets)
        )

    right, down, forward = camera.sees(derived.axes(block.columns("quats"), scales))
    if camera.perspective:
        right -= forward * (x / camera.zoom)
        down -= forward * (y / camera.zoom)
    *shapes, fading, true_fading = _ellipses(right, down, style, camera.largest_radius)
    opacities = block.values("opacities") * fading
    directions = offsets if camera.perspective else camera.axes[2, :, None].astype(np.float32)
    of_depth = []
    if style.with_depth:
        of_depth = [np.fmin(_LENIENCE * true_fading / fading, 1), *_slopes(right, down, forward)]
    looks = np.array([*shapes, opacities, *_colours(block, directions), *of_depth])
    is_shown = np.isfinite(looks.sum(axis=0) + depths) & (opacities > FAINTEST)
    looks[3:7].clip(0, 4, out=looks[3:7])
    centres = np.stack([x + camera.width / 2, y + camera.height / 2], axis=1)
    footprints = Footprints(depths, centres, looks.astype(np.float16).T.copy())
    return footprints if is_shown.all() else footprints.take(np.flatnonzero(is_shown))


def _hashed_fractions(x: Array, y: Array) -> Array:
    """Fractions that look random, and depend only on each splat's place in the picture."""
    bits = (x.view(np.uint32) * 0x9E3779B1 ^ y.view(np.uint32)) * 0x85EBCA6B
    return np.asarray(bits.astype(np.float32) / 2**32)


def _ellipses(right: Array, down: Array, style: Style, largest: float) -> tuple[Array, ...]:
    """Half widths, slants, half heights, and what remains of the opacities: as drawn, and truly.

    `right` and `down`, (3, n), are each splat's three axes in pixels.
    """
    xx, xy, yy = _dot(right, right), _dot(right, down), _dot(down, down)
    # The usual xx * yy - xy * xy cancels to noise for a needle.
    normal = [right[i - 1] * down[i] - right[i] * down[i - 1] for i in range(3)]
    sharp, trace, added = _dot(normal, normal), xx + yy, style.growth + style.spread
    determinant = sharp + added * (trace + added)
    fading = np.sqrt((sharp + style.growth * (trace + style.growth)) / determinant)
    true_fading = np.sqrt(sharp / determinant) if style.with_depth else fading
    yy += added

    most = (largest / REACH) ** 2
    if len(large := np.flatnonzero(trace + added > most)):
        # The eigenvalues are capped, and the axes keep their directions.
        skew = xx[large] + added - yy[large]
        angle = np.arctan2(2 * xy[large], skew) / 2
        major = (trace[large] + np.hypot(skew, 2 * xy[large])) / 2 + added
        major, minor = np.minimum([major, determinant[large] / major], most)
        determinant[large] = major * minor
        xy[large] = (major - minor) * np.sin(2 * angle) / 2
        yy[large] = minor + (major - minor) * np.sin(angle) ** 2
    return REACH * np.sqrt(determinant / yy), xy / yy, REACH * np.sqrt(yy), fading, true_fading


def _slopes(right: Array, down: Array, forward: Array) -> tuple[Array, Array]:
    """Of the plane in which the pixels' rays meet each splat at its densest, in pixels."""
    yy = _dot(down, down) + _THINNEST
    slant = _dot(right, down) / yy
    along_row = right - slant * down
    across = _dot(forward, along_row) / (_dot(along_row, along_row) + _THINNEST * (1 + slant**2))
    downward = _dot(forward, down) / yy - across * slant
    # The blur carries the plane past the splat, so a wall or a speck would reach any depth.
    steepest = 2 * np.sqrt(_dot(forward, forward))
    share = np.fmin(steepest / np.sqrt(across * across + downward * downward), 1)
    return across * share, downward * share


def _colours(block: Block, directions: Array) -> Array:
    """(3, n), as seen along these directions: one for each splat, or one for all."""
    if "sh0" in block.decoders:
        colours: Array = block.columns("sh0") * derived.SH0_TO_COLOUR + 0.5
    elif "colors" in block.decoders:
        colours = block.columns("colors")
    else:  # only depths are wanted
        colours = np.zeros((3, len(block.rows)), np.float32)
    if "shN" in block.decoders:
        bands = math.isqrt(block.decoders["shN"].shape[0])
        weights = basis((directions / np.sqrt(_dot(directions, directions))).T, bands)
        weights = np.broadcast_to(weights[:, None], (len(block.rows), 1, weights.shape[1]))
        for some in block.split(_HARMONICS_ROWS):
            rows = slice(some.start - block.start, some.stop - block.start)
            colours[:, rows] += (weights[rows] @ some.values("shN"))[:, 0].T
    return colours


def _dot(a: Array | list[Array], b: Array | list[Array]) -> Array:
    return np.asarray(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])
