"""A map as a lazy xarray Dataset, with its CRS and transform where GIS libraries look for them."""

from collections.abc import Sequence
from operator import itemgetter

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph

from sogstream.engine.cache import keep_everything
from sogstream.engine.running import call
from sogstream.model.view import View
from sogstream.ops.mapping.grid import grid_of
from sogstream.ops.mapping.tiles import plan_tiles
from sogstream.ops.projections import system_of

_MOST_PIXELS = 2**36  # 65,536 tiles, whose graph takes seconds to build


def to_map(view: View, resolution: float, bounds: Sequence[float] | None) -> xr.Dataset:
    system = system_of(view.info.place)
    grid = grid_of(view, resolution, bounds, _MOST_PIXELS)
    job, side, keys = plan_tiles(view, grid, ["height", "color"], keep_everything)
    graph, tiles = job.graph(lazy=True), keys[0, 0][0]

    def layer(index: int, dtype: str, bands: tuple[int, ...]) -> da.Array:
        name = f"map-{index}-{tiles}"
        blocks = {(name, *(0 for _ in bands), *tile): key for tile, key in keys.items()}
        tasks = {block: call(block, itemgetter(index), key) for block, key in blocks.items()}
        layers = HighLevelGraph({tiles: graph, name: tasks}, {tiles: set(), name: {tiles}})
        shape = (*bands, grid.height, grid.width)
        return da.Array(layers, name, (*bands, side, side), np.dtype(dtype), shape=shape)

    mapping = {"grid_mapping": "spatial_ref"}
    reference = {"GeoTransform": " ".join(map(str, grid.transform))}
    return xr.Dataset(
        {
            "height": (("y", "x"), layer(0, "float32", ()), mapping | {"nodata": np.nan}),
            "color": (("band", "y", "x"), layer(1, "uint8", (4,)), mapping),
        },
        {
            # Whole numbers of pixels give the same bits in every map of this resolution.
            "x": (grid.west + np.arange(grid.width) + 0.5) * grid.resolution,
            "y": (grid.north - np.arange(grid.height) - 0.5) * grid.resolution,
            "band": np.arange(1, 5),
            "spatial_ref": ((), 0, reference | (system.to_cf() if system else {})),
        },
    )
