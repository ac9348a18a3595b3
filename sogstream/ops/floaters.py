"""Floaters: stray splats that training leaves in the air.

A splat that is flung very far counts towards the average distance only up to 1,000 typical ones.
Invalid splats and copies of one centre do not count at all.
"""

import dask.array as da
import numpy as np

from sogstream.engine.dask_arrays import field_array
from sogstream.engine.progress import Progress
from sogstream.model.view import View
from sogstream.ops.filtering import masked
from sogstream.ops.neighbours.graph import knn_distances

_NEIGHBOURS = 8
_MEAN_GAPS = 4
_OWN_SIZES = 5
_MOST_TYPICAL_GAPS = 1000  # that one splat adds to the mean; typical is the geometric mean


def without_floaters(view: View, progress: Progress) -> View:
    return masked(view, ~floaters(view), progress)


def floaters(view: View) -> da.Array:
    """Mark the splats whose gap to their neighbours is large for the scene and for their size.

    The first test alone would take flat walls, which are a few large splats far apart.
    """
    sizes = field_array(view, "scales").max(axis=1)
    if len(view) <= _NEIGHBOURS:
        nothing: da.Array = da.zeros_like(sizes, dtype=bool)
        return nothing
    gaps = knn_distances(view, _NEIGHBOURS)
    gaps = da.where(gaps > 0, gaps, np.nan)  # rows of padding, all at one point, say nothing
    # One splat that training flung very far would raise the mean above every floater's gap.
    typical = da.exp(da.nanmean(da.log(gaps), dtype="float64"))
    usual = da.nanmean(da.minimum(gaps, _MOST_TYPICAL_GAPS * typical), dtype="float64")
    is_floater: da.Array = (gaps > _MEAN_GAPS * usual) & (gaps > _OWN_SIZES * sizes)
    return is_floater
