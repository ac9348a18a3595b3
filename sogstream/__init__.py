"""Stream SOG Gaussian-splat scenes into dask arrays, Zarr, PLY and Parquet.

>>> scene = sogstream.open("scan.sog")    # reads metadata only
>>> scene.opacities.mean().compute()      # decodes one image
>>> scene.to_zarr("scan.zarr")
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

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
