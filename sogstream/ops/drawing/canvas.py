"""Blending footprints, front to back, into some rows of a picture.

The rows are cut into square tiles, and each tile lists the footprints that touch it. A round takes
the next few footprints of every tile at once, so that NumPy works on large dense arrays. A tile
drops out when its list ends or nothing shows through it any more.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from sogstream.model.arrays import Array
from sogstream.ops.drawing.camera import Camera
from sogstream.ops.drawing.footprints import FAINTEST, Footprints

_SIDES = (4, 8, 16)  # of tiles, in pixels; each divides the last
_PAIR_COST = 32  # listing a footprint in a tile takes as long as blending this many pixels
_PAIRS = 2**17  # of a footprint and a tile, listed at a time
_FRAGMENTS = 2**18  # blended at a time
_OPAQUE = 1 / 512  # a transmittance below this hides all that is behind
_RIM = math.exp(-4)  # the Gaussian's value at the end of a footprint, which is subtracted
_SQUARINGS = 7  # that stand in for the exponential; see _Tiles._alphas


class Canvas:
    """Each pixel has a transmittance, a colour and a ceiling for that colour.

    These are the seven planes: 0 is the transmittance, 1 to 3 the colour, and 4 to 6 the ceiling.

    Harmonics make colours brighter than white. A viewer blends back to front, and clips at white
    after each splat. From the front, that equals capping the result at the lowest value that the
    pixel would ever have had over a white background. That value is the ceiling.

    `with_depth`, a pixel also has a surface: the footprint that takes its transmittance to a half.
    A viewer grows specks to a pixel, and then a haze of them looks solid. So plane 7 is the true
    transmittance, which decides wherever it too comes down to a half.
    """

    def __init__(self, width: int, rows: range, with_depth: bool) -> None:
        self.width, self.rows = width, rows
        padded = [size + -size % _SIDES[-1] for size in (len(rows), width)]
        self._planes = np.zeros((8 if with_depth else 7, *padded), np.float32)
        self._planes[::7, : len(rows), :width] = self._planes[4:7] = 1
        # The depth of that footprint's centre, and how many pixels deeper its plane lies here.
        self._surface = np.full((2, *padded), np.nan, np.float32) if with_depth else None

    def unhidden(self, footprints: Footprints) -> Footprints:
        """Without the footprints whose whole box is behind opaque pixels."""
        side, (_, height, width) = _SIDES[0], self._planes.shape
        is_open = _is_open(self._planes).reshape(height // side, side, -1).any(axis=1)
        is_open = is_open.reshape(height // side, -1, side).any(axis=2)
        # Each entry counts the open tiles above and to the left of a tile's corner.
        counts = np.pad(is_open.cumsum(0, np.int32).cumsum(1, np.int32), (1, 0))
        x, y = footprints.centres.T
        half_width, slant, half_height = footprints.looks[:, :3].T.astype(np.float32, order="C")
        across, y = half_width + abs(slant) * half_height, y - self.rows.start

        def corners(centres: Array, radii: Array, pixels: int) -> Array:
            ends = np.array([centres - radii + 0.5, centres + radii + (side - 0.5)]) / side
            return np.asarray(ends.clip(0, pixels // side), np.intp)

        left, right = corners(x, across, width)
        top, bottom = corners(y, half_height, height) * counts.shape[1]
        above, below = (counts.take(row + right) - counts.take(row + left) for row in (top, bottom))
        return footprints.take(np.flatnonzero(below > above))

    def draw(self, footprints: Footprints) -> None:
        """Behind all that is drawn already. The nearest footprint comes first."""
        if not len(footprints.depths):
            return
        table = np.empty((3 + footprints.looks.shape[1], len(footprints.depths)), np.float32)
        table[:2], table[2:-1] = footprints.centres.T, footprints.looks.T
        table[-1] = footprints.depths
        table[1] -= self.rows.start
        half_width, slant, half_height = table[2:5]
        widths = np.minimum(2 * half_width + abs(slant) * half_height, self.width)
        heights = np.minimum(2 * half_height, len(self.rows))

        def pairs(side: int) -> Array:
            """About how many tiles of this side each footprint touches."""
            return np.asarray((widths / side + 1) * (heights / side + 1))

        side = min(_SIDES, key=lambda side: pairs(side).sum() * (_PAIR_COST + side**2))
        _, height, width = self._planes.shape
        by_tile = self._planes.reshape(-1, height // side, side, width // side, side)
        by_tile = by_tile.transpose(1, 3, 0, 2, 4)
        pixels = by_tile.reshape(-1, len(self._planes), side**2)
        tiles = _Tiles(pixels, side, width // side, self._surface)
        totals = pairs(side).cumsum(dtype=np.float64)
        cuts = np.searchsorted(totals, np.arange(0, totals[-1] + _PAIRS, _PAIRS), "right")
        for start, stop in pairwise(cuts):
            tiles.draw(table[:, start:stop], self.width, len(self.rows))
        by_tile[...] = tiles.pixels.reshape(by_tile.shape)

    def pixels(self, background: tuple[int, ...] | None) -> Array:
        """Bytes: RGB over a background, or else RGBA."""
        planes = self._planes[:, : len(self.rows), : self.width]
        clear = np.where(planes[0] < _OPAQUE, 0, planes[0])
        colours, ceilings = planes[1:4], planes[4:7]
        if background is None:
            alpha = 1 - clear
            channels = [*np.minimum(colours, ceilings) / np.maximum(alpha, FAINTEST), alpha]
        else:
            behind = np.array(background, np.float32)[:, None, None] / 255
            channels = list(np.minimum(colours + clear * behind, ceilings))
        return np.asarray(np.stack(channels, axis=-1).clip(0, 1) * 255 + 0.5, np.uint8)

    def distances(self, camera: Camera) -> Array:
        """To the surface, along the view, or NaN."""
        assert self._surface is not None
        centres, steps = self._surface[:, : len(self.rows), : self.width]
        if camera.perspective:  # a plane's inverse depth is linear, up to its horizon
            return np.asarray(centres / np.maximum(1 - steps / camera.zoom, 0.25))
        return np.asarray(centres + steps / camera.zoom)


class _Tiles:
    """A canvas's pixels, as (tiles, planes, pixels of a tile)."""

    def __init__(self, pixels: Array, side: int, columns: int, surface: Array | None) -> None:
        self.pixels, self._side, self._columns, self._surface = pixels, side, columns, surface
        self._is_open = np.asarray(_is_open(pixels.swapaxes(0, 1)).any(axis=1))
        y, x = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
        self._monomials = np.array([np.ones_like(x), x, y, x * x, x * y, y * y], np.float32)
        rows, within = np.divmod(np.arange(len(pixels)), columns)
        self._middles = (np.array([within, rows], np.float32) + 0.5) * side

    def draw(self, table: Array, width: int, height: int) -> None:
        x, y, half_width, slant, half_height, opacity, *colour = table[:9]
        plateau, peak = _plateaus(opacity), np.minimum(opacity, 1) / (1 - _RIM)
        # Past this share of the radius, the alpha is too faint to count.
        visible = np.sqrt(np.maximum(np.log(FAINTEST / peak + _RIM) / -4, 0))
        visible += plateau * (1 - visible)
        ellipses = x, y, half_width * visible, slant, half_height * visible
        tiles, owners = self._touched(*ellipses, width, height)
        if not len(tiles):
            return

        root = peak ** (0.5**_SQUARINGS)
        shape = [x, y, 1 / half_width, -slant / half_width, 1 / half_height]
        splats = np.zeros((len(x) + 1, 11), np.float32)  # the last row is blank, and pads lists
        splats[:-1] = np.transpose([*shape, root, peak * _RIM, plateau, *colour])
        order = np.argsort(tiles.astype(np.min_scalar_type(len(self.pixels))), kind="stable")
        listed = np.append(owners[order], len(x))
        for some, places in self._rounds(np.bincount(tiles)):
            self._blend(some, splats, listed[places], table)

    def _touched(
        self,
        x: Array,
        y: Array,
        half_width: Array,
        slant: Array,
        half_height: Array,
        width: int,
        height: int,
    ) -> tuple[Array, Array]:
        """Each pair of an open tile and an ellipse that touches it, in the ellipses' order."""
        side = self._side
        owners, rows = ranges(*self._span(y - half_height, y + half_height, height))
        ratio = half_width / half_height
        tip = slant * half_height / np.sqrt(slant * slant + ratio * ratio)  # furthest to the right
        x, y, slant, ratio, half_height, tip = (
            values[owners] for values in (x, y, slant, ratio, half_height, tip)
        )
        top = rows.astype(np.float32) * side + 0.5 - y

        def edge(sign: int) -> Array:
            down = np.minimum(np.maximum(sign * tip, top), top + (side - 1))
            across = np.sqrt(np.maximum(half_height * half_height - down * down, 0))
            return np.asarray(x + slant * down + sign * ratio * across)

        first, counts = self._span(edge(-1), edge(1), width)
        strips, tiles = ranges(first + rows * self._columns, counts)
        kept = np.flatnonzero(self._is_open[tiles])
        return tiles[kept], owners[strips[kept]]

    def _span(self, low: Array, high: Array, pixels: int) -> tuple[Array, Array]:
        """The first of the tiles that have a pixel's centre between the bounds, and how many."""
        first = np.floor(np.ceil(low - 0.5).clip(0, pixels) / self._side)
        last = np.floor((high - 0.5).clip(-1, pixels - 1) / self._side)
        return first.astype(np.intp), np.fmax(last - first + 1, 0).astype(np.intp)

    def _rounds(self, counts: Array) -> Iterator[tuple[Array, Array]]:
        """Some tiles, and the next places in their lists: (layers, tiles), -1 past a list's end."""
        tiles = np.flatnonzero(counts)
        stops = counts.cumsum()[tiles]
        starts, room = stops - counts[tiles], _FRAGMENTS // self._side**2
        while len(tiles):
            # More layers mean fewer calls, but more padding and more work behind opaque pixels.
            usual = int((stops - starts).mean() * 0.7) + 1
            layers = min(usual, max(8, min(room // len(tiles), 128)))
            for first in range(0, len(tiles), room // layers):
                some = slice(first, first + room // layers)
                places = starts[some] + np.arange(layers)[:, None]
                yield tiles[some], np.where(places < stops[some], places, -1)
            starts = starts + layers
            left = np.flatnonzero((starts < stops) & self._is_open[tiles])
            tiles, starts, stops = tiles[left], starts[left], stops[left]

    def _blend(self, tiles: Array, splats: Array, owners: Array, table: Array) -> None:
        """`owners` is (layers, tiles), and names rows of `splats` and columns of `table`."""
        splats = splats.take(owners, axis=0)
        weights, colours = self._alphas(tiles, splats), splats[..., 8:]
        pixels = self.pixels[tiles]
        clear = pixels[:, 0].copy()
        is_sought = self._surface is not None and pixels[:, 7].max() > 0.5
        if is_sought:
            true_clear = pixels[:, 7].copy()
            shares = table[-4].take(owners, mode="clip")[..., None]
            truly_passed = _weigh(weights * shares, true_clear, counting=True)
        passed = _weigh(weights, clear, counting=is_sought)
        if is_sought:
            # While the true transmittance stays high, the one that is drawn stands in.
            is_true = (pixels[:, 7] > 0.5) & (true_clear <= 0.5)
            met = np.flatnonzero(is_true | (pixels[:, 0] > 0.5) & (clear <= 0.5))
            layers = np.where(is_true, truly_passed, passed).take(met).astype(np.intp)
            which, within = met // self._side**2, met & self._side**2 - 1
            self._meet(tiles.take(which), within, table, owners.take(layers * len(tiles) + which))
            pixels[:, 7] = true_clear
        is_bright = (colours > 1).any(axis=0)
        if is_bright.any():  # other colours only ever lower a pixel's value over white
            bright, channels = np.nonzero(is_bright)
            over_white = pixels[bright, 0] + pixels[bright, 1 + channels]
            ceilings = np.minimum(pixels[bright, 4 + channels], over_white)
            for step in weights[:, bright] * (colours[:, bright, channels, None] - 1):
                over_white += step
                np.minimum(ceilings, over_white, out=ceilings)
            pixels[bright, 4 + channels] = ceilings
        pixels[:, 0] = clear
        pixels[:, 1:4] += colours.transpose(1, 2, 0) @ weights.transpose(1, 0, 2)
        self.pixels[tiles] = pixels
        self._is_open[tiles] = _is_open(pixels.swapaxes(0, 1)).any(axis=1)

    def _meet(self, tiles: Array, pixels: Array, table: Array, owners: Array) -> None:
        """Record that these pixels of these tiles have these footprints for their surface."""
        assert self._surface is not None
        x, y, across, downward, depths = (table[row].take(owners) for row in (0, 1, -3, -2, -1))
        right, down = self._middles.take(tiles, axis=1) + self._monomials[1:3].take(pixels, axis=1)
        places = down.astype(np.intp) * self._surface.shape[2] + right.astype(np.intp)
        centres, steps = self._surface.reshape(2, -1)
        centres[places], steps[places] = depths, across * (right - x) + downward * (down - y)

    def _alphas(self, tiles: Array, splats: Array) -> Array:
        """(layers, tiles, pixels): `peak * exp(-4 r^2) - rim`, where r is 1 on the ellipse.

        The exponential is `(1 - 4 r^2 / n) ** n`, which is within half a level, and much quicker.
        Its base is a quadratic in a pixel's place, so one matrix product gives the base.
        """
        # r^2 = (p right + q down)^2 + (s down)^2, and root ** n is the peak.
        x, y, p, q, s, root, rim, plateau = splats[..., :8].transpose(2, 0, 1).copy()
        right, down = self._middles[0, tiles] - x, self._middles[1, tiles] - y
        u, v, fall = p * right + q * down, s * down, 4 / 2**_SQUARINGS
        terms = np.array(
            [u * u + v * v, 2 * u * p, 2 * (u * q + v * s), p * p, 2 * p * q, q * q + s * s]
        )
        terms *= -fall * root
        terms[0] += root
        alphas = terms.transpose(1, 2, 0) @ self._monomials
        if plateau.any():
            flat = np.nonzero(plateau)
            share, top = plateau[flat][:, None], root[flat][:, None]
            radii = np.sqrt(np.maximum(top - alphas[flat], 0) / (fall * top))
            alphas[flat] = top - fall * top * np.square(np.maximum(radii - share, 0) / (1 - share))
        alphas.clip(0.75, 2, out=alphas)  # far outside the ellipse, the base would be negative
        for _ in range(_SQUARINGS):
            alphas *= alphas
        alphas -= rim[..., None]
        alphas *= alphas >= FAINTEST
        return np.asarray(alphas)


def _is_open(planes: Array) -> Array:
    """Whether what lies behind a pixel can still change it."""
    shows: Array = planes[0] >= _OPAQUE
    return shows | (planes[7] > 0.5) if len(planes) > 7 else shows


def _weigh(alphas: Array, clear: Array, *, counting: bool) -> Array:
    """Turn layers of alphas into weights, and lower the transmittance, both in place.

    If `counting`, this gives the number of layers that leave the transmittance above a half.
    """
    passed = np.zeros(clear.shape, np.uint8)
    for layer in alphas:
        layer *= clear
        clear -= layer
        if counting:
            passed += (clear > 0.5).view(np.uint8)
    return passed


def _plateaus(opacities: Array) -> Array:
    """An opacity above 1 is drawn as a plateau at 1, which takes this share of the radius.

    The numbers are the PlayCanvas engine's, for SOG's opacities of up to 1.5625.
    """
    excess = (opacities - 1).clip(0, 0.5625)
    shares: Array = np.where(excess > 0, np.sqrt(0.28986718 + 0.62504992 * excess) - 0.53839315, 0)
    return shares


def ranges(firsts: Array, counts: Array) -> tuple[Array, Array]:
    """All members of these ranges: the number of each one's range, and its value."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners]
