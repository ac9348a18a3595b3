"""A picture as a dask job: tasks project runs of splats, and then each band of rows is drawn.

The footprints are held until they are sorted. A scene with too many is drawn in several passes,
each for the next slab of depths.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from sogstream.engine.blas import one_blas_thread
from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress, share
from sogstream.model.arrays import Array
from sogstream.model.parts import MakeDecoder
from sogstream.model.view import View
from sogstream.ops.drawing.camera import Camera, checked_colour
from sogstream.ops.drawing.canvas import Canvas
from sogstream.ops.drawing.culling import in_sight, within_depths
from sogstream.ops.drawing.footprints import (
    ANTIALIASED,
    PLAIN,
    Footprints,
    Style,
    joined,
    project,
    sort_keys,
)

Colour: TypeAlias = tuple[int, ...]
Slab: TypeAlias = tuple[int, int]  # a range of sort keys

_PASS_SPLATS = 2**24  # whose footprints take 436 MB
_SORTED_SPLATS = 2**17  # at a time, in a band
_BLOCK_ROWS = 2**15
_BAND_PIXELS = 2**16
_SAMPLE = 256  # keys for each slab, to find where slabs end
_EVERYTHING: Slab = (0, 0x7F800000 << 32)  # up to an infinite depth


def render(
    view: View, camera: Camera, background: str | Sequence[int] | None, progress: Progress
) -> Image.Image:
    colour = None if background is None else checked_colour(background)
    return draw(view, colour_fields_of(view), camera, style_of(view), colour, progress)


def depth(view: View, camera: Camera, progress: Progress) -> Array:
    style, finish = style_of(view, with_depth=True), partial(Canvas.distances, camera=camera)
    return _drawn(view, [], camera, style, finish, progress)


def style_of(view: View, *, with_depth: bool = False) -> Style:
    style = ANTIALIASED if view.info.model == "antialiased" else PLAIN
    return style._replace(with_depth=with_depth)


def colour_fields_of(view: View) -> list[str]:
    offered = view.schema.offered
    # `colors` is clipped before the harmonics are added, and so is only the second choice.
    base = "colors" if "colors" in offered and "sh0" not in offered else "sh0"
    harmonics = ["shN"] if view.info.sh_bands and "shN" in offered else []
    return [*harmonics, base]


def decoders_of(view: View, colour_fields: Sequence[str]) -> dict[str, MakeDecoder]:
    return view.decoders(view.names(["quats", "scales", "opacities", *colour_fields, "means"]))


def draw(
    view: View,
    colour_fields: Sequence[str],
    camera: Camera,
    style: Style,
    background: Colour | None,
    progress: Progress,
) -> Image.Image:
    finish = partial(Canvas.pixels, background=background)
    return Image.fromarray(_drawn(view, colour_fields, camera, style, finish, progress))


def _drawn(
    view: View,
    colour_fields: Sequence[str],
    camera: Camera,
    style: Style,
    finish: Callable[[Canvas], Array],
    progress: Progress,
) -> Array:
    decoders = decoders_of(view, colour_fields)
    view = in_sight(view, camera, style)
    slabs, bands = _slabs(view, decoders, camera, style), bands_of(camera.width, camera.height)
    band = partial(paint, camera.width, style)
    drawn: list[Any] = [None] * len(bands)  # canvases between passes, and pixels after the last
    for number, slab in enumerate(slabs):
        some = view if slab == _EVERYTHING else within_depths(view, camera, *_depths(slab))
        job, task = Job(some), partial(_project, camera, style, slab)
        projected = [job.over("project", task, run, decoders) for run in job.runs()]
        # Drawing takes about twice as long as decoding and projecting.
        weight = 2 * (len(some) + 1) * len(decoders) / len(bands)
        keys = [
            job.add("draw", partial(band, rows, canvas), *projected, weight=weight)
            for rows, canvas in zip(bands, drawn, strict=True)
        ]
        if number == len(slabs) - 1:
            keys = [job.add("pixels", finish, key) for key in keys]
        drawn = job.run(keys, share(progress, number / len(slabs), (number + 1) / len(slabs)))
    return np.concatenate(drawn)


def bands_of(width: int, height: int) -> list[range]:
    """The bands depend on the picture alone, so that every scheduler rounds alike."""
    step = 32 * math.ceil(_BAND_PIXELS / width / 32)
    rows = range(height)
    return [rows[top : top + step] for top in rows[::step]]


def _slabs(
    view: View, decoders: dict[str, MakeDecoder], camera: Camera, style: Style
) -> list[Slab]:
    """A slab for each pass. A sample tells how many splats show, and at which depths."""
    if len(view) <= _PASS_SPLATS:
        return [_EVERYTHING]
    job, task = Job(view), partial(_project_sample, camera, style, _PASS_SPLATS // _SAMPLE)
    decoders = {name: decoder for name, decoder in decoders.items() if name != "shN"}
    sample = joined(job.map("sample", task, decoders))
    return list(pairwise([_EVERYTHING[0], *_cuts(_slab_keys(sample)).tolist(), _EVERYTHING[1]]))


def _cuts(sample: Array) -> Array:
    """The keys at which a slab ends and the next begins."""
    return np.sort(sample)[_SAMPLE::_SAMPLE]


def _slab_keys(footprints: Footprints, rows: Array | slice = slice(None)) -> Array:
    """A floor that faces the camera has one depth, so the place in the picture breaks ties."""
    return sort_keys(footprints.depths[rows], footprints.centres[:, 0][rows].view(np.uint32))


def _depths(slab: Slab) -> list[float]:
    """The nearest and the furthest, from the high halves of the slab's keys."""
    return list((np.array(slab) >> 32).astype(np.int32).view(np.float32).tolist())


def _project_sample(camera: Camera, style: Style, step: int, blocks: Iterator[Block]) -> Footprints:
    return _project(camera, style, _EVERYTHING, every(step, blocks))


def every(step: int, blocks: Iterator[Block]) -> Iterator[Block]:
    """The rows whose number in the scene is a multiple of `step`."""
    return (block._replace(rows=block.rows[-block.start % step :: step]) for block in blocks)


def _project(camera: Camera, style: Style, slab: Slab, blocks: Iterator[Block]) -> Footprints:
    def within_slab(block: Block) -> Footprints:
        found = project(camera, style, block, *_depths(slab))
        if slab == _EVERYTHING:
            return found
        keys = _slab_keys(found)
        return found.take(np.flatnonzero((slab[0] <= keys) & (keys < slab[1])))

    with np.errstate(all="ignore"):
        return joined(map(within_slab, split(blocks, _BLOCK_ROWS)))


def paint(
    width: int, style: Style, rows: range, earlier: Canvas | None, *projected: Footprints
) -> Canvas:
    # A cluster may run a task twice, so the earlier canvas must not change.
    canvas = copy.deepcopy(earlier) or Canvas(width, rows, style.with_depth)
    with np.errstate(all="ignore"), one_blas_thread():
        for number, slab in enumerate(_front_to_back(rows, projected)):
            shown = canvas.unhidden(slab) if number or earlier else slab
            keys = np.sort(sort_keys(shown.depths, np.arange(len(shown.depths))))
            canvas.draw(shown.take(keys & 0xFFFFFFFF))
    return canvas


def _front_to_back(rows: range, projected: Sequence[Footprints]) -> Iterator[Footprints]:
    """The footprints that reach these rows, in slabs. Each slab keeps the scene's order.

    Only a slab at a time is copied, and what earlier slabs hide never needs to be sorted.
    """
    middle, half = (rows.start + rows.stop) / 2, len(rows) / 2
    step, count = _SORTED_SPLATS // _SAMPLE, 0
    chosen, sample = [], [np.empty(0, np.int64)]
    for run in projected:
        some = np.flatnonzero(abs(run.centres[:, 1] - middle) - half < run.looks[:, 2])
        chosen.append(some.astype(np.int32))
        sample.append(_slab_keys(run, some[-count % step :: step]))
        count += len(some)
    cuts = _cuts(np.concatenate(sample))

    def by_slab(run: Footprints, some: Array) -> list[Array]:
        if not len(cuts):
            return [some]
        slabs = np.searchsorted(cuts, _slab_keys(run, some)).astype(np.uint16)
        ends = np.bincount(slabs, minlength=len(cuts)).cumsum()[: len(cuts)]
        return np.split(some[np.argsort(slabs, kind="stable")], ends)

    for slab in zip(*map(by_slab, projected, chosen), strict=True):
        yield joined(map(Footprints.take, projected, slab))
