"""Read, edit, measure and publish Gaussian-splat scenes of any size, as NumPy and dask arrays.

A splat is a coloured, translucent ellipsoid, and a scene is a table with a row for each splat.
sogstream reads SOG (the format that packs that table into images for the web), PLY, SPZ, `.splat`
and glTF, from disks, URLs and buckets. It writes those, and Zarr, Parquet, 3D Tiles and GeoTIFF.

- `open`, `open_many` and `from_arrays` give a `Scene`. Start with `help(sogstream.Scene)`.
- `convert` opens, edits and writes in one call, and `convert_many` does so for a batch.
- `find` lists the scenes under a folder, `catalog` tabulates them, and `validate` checks one.
- `Info`, `ImageInfo`, `Outcome`, `Alignment`, `Finding` and `Limits` are plain records.
- Every failure of a source, a destination or a request is a `SogError`.

Nothing is printed. `logging.getLogger("sogstream")` records HTTP retries, skipped results, guesses
and what a format left out, at level INFO and without secrets.

Example:
    >>> import sogstream
    >>> scene = sogstream.open("assets/demo.sog")  # reads only the metadata
    >>> solid = scene[scene.opacities > 0.5]
    >>> solid.read("means")["means"].shape == (len(solid), 3)
    True
    >>> solid.to_ply("solid.ply")
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:
    from sogstream.public import *  # noqa: F403
else:
    # On first use, so that the command line can set up its process before NumPy starts.
    def __getattr__(name: str) -> object:
        public = import_module("sogstream.public")
        if name not in (*public.__all__, "__all__"):
            raise AttributeError(f"module 'sogstream' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
