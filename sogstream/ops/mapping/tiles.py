"""A map as a job: each run of splats is projected once and sorted into tiles, which are drawn."""

from __future__ import annotations

import math
import pickle
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.cache import Keep
from sogstream.engine.job import Job
from sogstream.engine.running import on_worker
from sogstream.io.scratch import scratch_file
from sogstream.model.arrays import Array
from sogstream.model.buffers import Key
from sogstream.model.view import CHUNK_ROWS, View
from sogstream.ops.drawing.camera import LARGEST_RADIUS, Camera
from sogstream.ops.drawing.canvas import ranges
from sogstream.ops.drawing.culling import in_sight
from sogstream.ops.drawing.footprints import REACH, Footprints, Style, joined, project
from sogstream.ops.drawing.render import bands_of, colour_fields_of, decoders_of, paint, style_of
from sogstream.ops.mapping.grid import Grid, ground_boxes

Tile = tuple[int, int]  # a row and a column

_SIDES = (1024, 512, 256, 128, 64)  # of tiles, in pixels
_TILE_SPLATS = 2**19  # on average; a tile's footprints are in memory at once
_HELD_SPLATS = 2**22  # the footprints of a larger scene wait in scratch files
_MOST_RUNS = 256  # that reach everywhere; each may keep a scratch file open


def plan_tiles(
    view: View, grid: Grid, layers: list[str], keep: Keep
) -> tuple[Job, int, dict[Tile, Key]]:
    """The job, the side of a tile, and each tile's task, which gives a list of the layers."""
    decoders = decoders_of(view, colour_fields_of(view) if "color" in layers else [])
    style, place = style_of(view, with_depth="height" in layers), view.info.place
    east, north, base = place.origin or (0, 0, 0)
    corner = np.array([grid.west, grid.north]) * grid.resolution - (east, north)
    middle = corner + np.array([grid.width, -grid.height]) * grid.resolution / 2
    # The eye is at height zero and sees behind itself, so depths are as exact as the centres.
    eye, axes = middle @ place.turn[:2], place.turn * [[1], [-1], [-1]]
    zoom = 1 / grid.resolution
    camera = Camera(eye, axes, zoom, grid.width, grid.height, False, LARGEST_RADIUS, -math.inf)
    view = in_sight(view, camera, style)
    side = _tile_side(len(view), grid.width * grid.height)

    job, rows, columns = Job(view, keep=keep), -(-grid.height // side), -(-grid.width // side)
    needs: dict[Tile, list[Key]] = {tile: [] for tile in product(range(rows), range(columns))}
    task = partial(_project, camera, style, side, len(view) > _HELD_SPLATS)
    boxes = np.sort((ground_boxes(view) - corner) * (zoom, -zoom), axis=1)
    size = max(CHUNK_ROWS, len(view) // _MOST_RUNS)
    for run in view.runs_of_about(size) if np.isnan(boxes).any() else view.runs(view.stops(size)):
        own = boxes[bisect_right(view.starts, run[0][0]) - 1 :][: len(run)]
        low, high = own.min(axis=(0, 1)), own.max(axis=(0, 1))
        scale = max(piece.part.largest_scale for _, piece in run)
        reach = min(REACH * scale * zoom + style.blur_radius, LARGEST_RADIUS) + 1
        left, top = map(int, np.fmax((low - reach) / side, 0))  # an unknown box reaches every tile
        right, bottom = map(int, np.fmin((high + reach) / side + 1, (columns, rows)))
        key = job.over("project", task, run, decoders)
        for tile in product(range(top, bottom), range(left, right)):
            needs[tile].append(key)
    draw = partial(_draw, camera, style, side, base, layers)
    keys = {tile: job.add("tile", partial(draw, tile), *needed) for tile, needed in needs.items()}
    return job, side, keys


def _tile_side(splats: int, pixels: int) -> int:
    """The largest whose splats fit in memory. A small map is cut too, for the threads to share."""
    most_pixels = min(_TILE_SPLATS * pixels / max(splats, 1), max(pixels / 8, 256**2))
    return next((side for side in _SIDES if side**2 <= most_pixels), _SIDES[-1])


class _OnDisk:
    """Footprints by tile, in a scratch file. Dask's threads would hold them all in memory."""

    def __init__(self, by_tile: dict[int, Footprints]) -> None:
        self._file, self._lock, self._offsets = scratch_file(), threading.Lock(), {}
        weakref.finalize(self, self._file.close)
        for number, footprints in by_tile.items():
            self._offsets[number] = self._file.tell()
            pickle.dump(footprints, self._file)

    def __contains__(self, number: int) -> bool:
        return number in self._offsets

    def __getitem__(self, number: int) -> Any:
        with self._lock:
            self._file.seek(self._offsets[number])
            return pickle.load(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({number: self[number] for number in self._offsets},)


@np.errstate(all="ignore")
def _project(
    camera: Camera, style: Style, side: int, is_large: bool, blocks: Iterator[Block]
) -> dict[int, Footprints] | _OnDisk:
    """The footprints that reach each tile, in the scene's order. Tiles count row by row."""
    found = joined(project(camera, style, block, -math.inf) for block in split(blocks, 2**15))
    half_width, slant, half_height = found.looks[:, :3].T.astype(np.float32, order="C")

    def span(centres: Array, radii: Array, pixels: int) -> tuple[Array, Array]:
        first = ((centres - radii).clip(0, pixels) / side).astype(np.intp)
        return first, ((centres + radii).clip(0, pixels - 1) / side).astype(np.intp) - first + 1

    across = np.sqrt(half_width**2 + (slant * half_height) ** 2)
    lefts, widths = span(found.centres[:, 0], across, camera.width)
    owners, rows = ranges(*span(found.centres[:, 1], half_height, camera.height))
    strips, numbers = ranges(rows * -(-camera.width // side) + lefts[owners], widths[owners])
    keys = np.sort(numbers << 32 | owners[strips])
    groups = np.split(keys, np.flatnonzero(np.diff(keys >> 32)) + 1) if len(keys) else []
    by_tile = {int(group[0] >> 32): found.take(group & 0xFFFFFFFF) for group in groups}
    return _OnDisk(by_tile) if is_large and not on_worker() else by_tile  # a worker spills itself


def _draw(
    camera: Camera, style: Style, side: int, base: float, layers: list[str], tile: Tile, *runs: Any
) -> list[Array]:
    """The layers of one tile. `base` is the height of the scene's zero."""
    number, top, left = tile[0] * -(-camera.width // side) + tile[1], tile[0] * side, tile[1] * side
    width, height = min(side, camera.width - left), min(side, camera.height - top)
    found = joined(run[number] for run in runs if number in run)
    found.centres[:] -= np.array([left, top], np.float32)
    drawn: dict[str, list[Array]] = {layer: [] for layer in layers}
    for rows in bands_of(width, height):
        canvas = paint(width, style, rows, None, found)
        if "height" in layers:
            drawn["height"].append((np.float64(base) - canvas.distances(camera)).astype(np.float32))
        if "color" in layers:
            drawn["color"].append(canvas.pixels(None).transpose(2, 0, 1))
    return [np.concatenate(bands, axis=-2) for bands in drawn.values()]
