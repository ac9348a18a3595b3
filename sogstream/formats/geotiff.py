"""One layer of a map, as a cloud-optimised GeoTIFF."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import rasterio
import rasterio.shutil

from sogstream.engine.cache import keep_nothing
from sogstream.engine.streaming import in_steps
from sogstream.errors import OptionError
from sogstream.formats.table import Request
from sogstream.io.location import Location
from sogstream.io.publishing import write_file
from sogstream.io.scratch import scratch_folder
from sogstream.model.view import View
from sogstream.ops.mapping.grid import check_resolution, grid_of
from sogstream.ops.mapping.tiles import plan_tiles
from sogstream.ops.projections import system_of
from sogstream.spelling import Message

_MOST_PIXELS = 2**31  # whose draft takes 8.6 GB of scratch space
_LAYERS: dict[str, dict[str, Any]] = {
    "color": {"count": 4, "dtype": "uint8", "photometric": "rgb", "alpha": "yes"},
    "height": {"count": 1, "dtype": "float32", "nodata": float("nan")},
}
_COG = {"compress": "deflate", "predictor": "yes", "resampling": "average", "bigtiff": "if_safer"}


def check_options(resolution: float | None = None, **_: Any) -> None:
    if resolution is None:
        example = Message("resolution=0.1", for_the_shell="--resolution 0.1")
        raise OptionError("a GeoTIFF needs the side of a pixel, such as " + example)
    check_resolution(resolution)


def write(
    view: View,
    target: Location,
    request: Request,
    resolution: float,
    layer: str = "color",
    bounds: Sequence[float] | None = None,
) -> None:
    system = system_of(view.info.place)

    def draw(path: Path) -> None:
        grid = grid_of(view, resolution, bounds, _MOST_PIXELS)
        job, side, tiles = plan_tiles(view, grid, [layer], keep_nothing)
        keys, each = list(tiles.values()), 2 * job.threads
        drawn = in_steps(job, [keys[start : start + each] for start in range(0, len(keys), each)])
        place = {"crs": system, "transform": rasterio.Affine.from_gdal(*grid.transform)}
        layout = {"tiled": True, "blockxsize": side, "blockysize": side, **_LAYERS[layer]}
        with rasterio.open(path, "w", "GTiff", grid.width, grid.height, **place, **layout) as draft:
            for done, (tile, values) in enumerate(zip(tiles, drawn, strict=True)):
                bands = values.reshape(-1, *values.shape[-2:])
                draft.write(bands, window=draft.block_window(1, *tile))
                request.progress(done / len(tiles))

    def fill(file: BinaryIO) -> None:
        # GDAL makes a COG only as a copy, and by default caches a twentieth of the memory.
        with scratch_folder() as folder, rasterio.Env(GDAL_CACHEMAX=2**25):
            draft, finished = Path(folder, "draft.tif"), Path(folder, "map.tif")
            draw(draft)
            rasterio.shutil.copy(draft, finished, driver="COG", **_COG)
            with finished.open("rb") as opened:
                shutil.copyfileobj(opened, file)

    write_file(target, fill, overwrite=request.overwrite, origins=view.origins)
