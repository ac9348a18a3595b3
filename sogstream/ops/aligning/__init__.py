"""Fitting one scan onto another: `searching` proposes, `fitting` refines, and `scenes` decides."""

from dataclasses import dataclass

from sogstream.model.arrays import Array


@dataclass(frozen=True, eq=False)
class Alignment:
    """How one scene fits another, as `Scene.align` found it.

    Attributes:
        matrix: 4 x 4, for `transform`. The scene's places then fit, or else its coordinates do.
        error: The RMS distance from the other scene's surface, of the splats that have a partner.
        overlap: The share of the scene's more opaque splats that have a partner, which is
            a surface of the other within a few spacings of its splats.

    Example:
        >>> scene[::2].align(scene[1::2]).overlap > 0.8
        True
    """

    matrix: Array
    error: float
    overlap: float
