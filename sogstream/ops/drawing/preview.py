"""A picture for which the camera is chosen, from a sample of the splats."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from sogstream.engine.blas import one_blas_thread
from sogstream.engine.blocks import Block
from sogstream.engine.cache import holding
from sogstream.engine.job import Job
from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.model.arrays import Array
from sogstream.model.places import checked_axis
from sogstream.model.view import View
from sogstream.ops.drawing.camera import checked_colour
from sogstream.ops.drawing.footprints import Style
from sogstream.ops.drawing.framing import VIEWS, Sample, Shot, axes_towards, checked_size, frame
from sogstream.ops.drawing.render import draw, every
from sogstream.text import brief

BACKGROUND = (24, 26, 30)
_SAMPLE = 16_384
_UNTHINNED, _UNTHINNED_IN_A_PIXEL = 2**20, 10  # so many splats are drawn as they are


def preview(
    scene: View,
    progress: Progress,
    view: str = "auto",
    size: Any = 512,
    up: str | None = None,
    background: Any = None,
) -> Image.Image:
    size = checked_size(size)
    colour = BACKGROUND if background is None else checked_colour(background)
    scene.names(["quats", "colors"])  # what is missing is refused before anything is fetched
    with holding():  # drawing needs the buffers of the sample too
        camera = shot_of(scene, view, up).camera(size)
        style = _style(len(scene), camera.width * camera.height)
        return draw(scene, ["colors"], camera, style, colour, progress)


def shot_of(scene: View, view: str, up: str | None) -> Shot:
    if not isinstance(view, str) or view not in VIEWS:
        raise OptionError(f"the view is {brief(view)}; expected {', '.join(VIEWS)}")
    up = scene.info.up if up is None else checked_axis(up)
    if view == "auto":
        from sogstream.ops.drawing.scouting import scout
        from sogstream.ops.standing.guessing import surfaces_to_judge, up_of

        if surfaces := surfaces_to_judge(scene):
            with one_blas_thread():
                axis = up or up_of(surfaces) or "-y"
                return scout(surfaces, axis, partial(_sample, scene), len(scene))
        view = "orbit"  # too few splats show no side
    return frame(_sample(scene), axes_towards(view, up or "-y"), perspective=view == "orbit")


def _style(count: int, pixels: int) -> Style:
    """A whole scene is seen from afar, where a viewer's blur would turn each speck into a blot.

    So specks grow only where there are too few to be seen, and are thinned in a crowd.
    """
    growth = min(max(0.002 * pixels / (count + 1), 0.04), 2)
    return Style(
        growth, spread=0.12, thinning=count / max(_UNTHINNED, _UNTHINNED_IN_A_PIXEL * pixels)
    )


def _sample(view: View) -> Sample:
    job, decoders = Job(view, hold=True), view.decoders(["means", "opacities", "scales"])
    task = partial(_values, len(view) // _SAMPLE + 1)
    keys = [job.over("sample", task, run, decoders) for run in view.runs_of_about(2**19)]
    rows = np.concatenate([np.empty((0, 7)), *job.run(keys)])
    rows = rows[np.isfinite(rows).all(axis=1)]
    rows = rows if len(rows) else np.zeros((1, 7))
    return Sample(rows[:, :3], rows[:, 3].clip(0), abs(rows[:, 4:]).max(axis=1))


def _values(step: int, blocks: Iterator[Block]) -> Array:
    """A row for each sampled splat: the centre, the opacity and the three scales."""
    columns = ([*map(block.values, block.decoders)] for block in every(step, blocks))
    return np.vstack([*map(np.column_stack, columns)])
