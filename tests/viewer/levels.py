"""Bundles and levels of detail that are made from a PLY file, for the engine to draw."""

from dataclasses import replace
from unittest import mock

import numpy as np

import sogstream
from sogstream.formats.sog.writing import levels
from sogstream.ops.simplifying import spilling
from tests.support.assets import DEMO
from tests.viewer.browser import View

SOURCE = View("trained.ply", eye=(0, -3, -5.5), target=(0, -0.6, 0))
# The mean difference from the source that may be left at each level, in 8-bit levels.
MOST = (0.25, 1.4, 2.6, 3.8)
REORDERED = 0.1  # between two files of the same splats


def write_source(path):
    """As a trainer leaves a scene: in no order, and with harmonics that are all distinct."""
    arrays, rng = sogstream.open(DEMO).read(), np.random.default_rng(0)
    arrays["shN"] += rng.normal(0, 0.01, arrays["shN"].shape)
    order = rng.permutation(len(arrays["means"]))
    sogstream.from_arrays({name: values[order] for name, values in arrays.items()}).to_ply(
        path, overwrite=True
    )


def checks(folder):
    """Each check's name, its two views, and the difference that their pictures may have."""
    write_source(folder / SOURCE.path)
    source = sogstream.open(folder / SOURCE.path)
    for version in (2, 3):
        bundle = replace(SOURCE, path=f"trained-{version}.sog")
        source.to_sog(folder / bundle.path, version=version, overwrite=True)
        yield f"version {version} from PLY", bundle, SOURCE, MOST[0]

    # Small cells and files give this small scene the several files a level that a large one has.
    index, rows = "made/lod-meta.json", len(source) // 4
    with (
        mock.patch.object(spilling, "CELL_ROWS", rows // 2),
        mock.patch.multiple(levels, _FILE_ROWS=rows, _SMALL_FILE_ROWS=rows),
    ):
        source.to_sog(folder / index, levels=len(MOST), overwrite=True)
    for level, most in enumerate(MOST):
        made, alone = replace(SOURCE, path=index, level=level), replace(SOURCE, path=f"{level}.ply")
        sogstream.open(folder / index, lod=level).to_ply(folder / alone.path, overwrite=True)
        yield f"made level {level}, beside its source", made, SOURCE, most
        yield f"made level {level}, beside its own splats", made, alone, REORDERED
