"""Splats that cannot be drawn: with a NaN, an infinite value, or a rotation of four zeros."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.job import Job
from sogstream.errors import OptionError
from sogstream.model.arrays import STEP, Array
from sogstream.model.fields import STORED
from sogstream.model.selecting import narrowed_to
from sogstream.model.view import View
from sogstream.ops.filtering import passing

FLAT_LOG_SCALE = -30.0  # stands for a flat splat's thickness of zero, whose logarithm is infinite
_ANY = ""  # counts the splats that have any fault


def without_invalid(view: View) -> View:
    """The valid splats. Only the stored fields count: a NaN in any other may mean something."""
    return narrowed_to(view, passing(view, _names(view), partial(_valid, view.info.model)).items())


def check_valid(view: View) -> None:
    """Refuse a scene with invalid splats, and count them. This takes a pass over the scene."""
    job, count = Job(view), partial(_count, view.info.model)
    keys = [job.over("check", count, run, view.decoders(_names(view))) for run in job.runs()]
    counts: Counter[str] = sum(job.run(keys), Counter())
    if total := counts.pop(_ANY, 0):
        causes = ", ".join(f"{cause} ({splats:,})" for cause, splats in counts.items())
        raise OptionError(
            f"{view.name}: {total:,} of {len(view):,} splats are invalid: {causes}; "
            "leave them out with drop_invalid=True"
        ) from None


def thickened(log_scales: Array, model: str) -> Array:
    """In place, give the splats of a flat scene a finite thickness."""
    if model == "2dgs":
        thickness = log_scales[:, 2]
        thickness[thickness == -np.inf] = FLAT_LOG_SCALE
    return log_scales


def _names(view: View) -> list[str]:
    return [name for name in STORED if name in view.fields]


def _faults(model: str, block: Block) -> Iterator[tuple[str, Array]]:
    """Each kind of fault that the block has, with a mask of the splats that have it."""
    for name in block.decoders:
        values = block.values(name).reshape(len(block.rows), -1)
        is_finite = np.isfinite(thickened(values, model) if name == "log_scales" else values)
        if not is_finite.all():
            yield f"{name} has values that are not finite", np.asarray(~is_finite.all(axis=1))
        if name == "quats" and (is_zero := are_zero(values)).any():
            yield "quats has rows of four zeros, which are no rotation", is_zero


def are_zero(quats: Array) -> Array:
    """A row's four booleans are one word, which is far quicker than `any` along short rows."""
    return np.asarray(np.ascontiguousarray(quats != 0).view(np.uint32)[:, 0] == 0)


def _valid(model: str, block: Block) -> Array:
    is_valid = np.ones(len(block.rows), bool)
    for _, has_fault in _faults(model, block):
        is_valid &= ~has_fault
    return is_valid


def _count(model: str, blocks: Iterator[Block]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for block in split(blocks, STEP):
        if faults := dict(_faults(model, block)):
            faults[_ANY] = np.any([*faults.values()], axis=0)
            counts.update({cause: np.count_nonzero(mask) for cause, mask in faults.items()})
    return counts
