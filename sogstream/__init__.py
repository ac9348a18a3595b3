"""Stream SOG Gaussian-splat scenes into dask arrays, Zarr, PLY and Parquet.

>>> scene = sogstream.open("scan.sog")    # reads metadata only
>>> scene.opacities.mean().compute()      # decodes one image
>>> scene.to_zarr("scan.zarr")
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sogstream.api import *  # noqa: F403
else:
    # On first use, so that the command line can set up its process before NumPy starts.
    def __getattr__(name: str) -> object:
        api = import_module("sogstream.api")
        if name not in (*api.__all__, "__all__"):
            raise AttributeError(f"module 'sogstream' has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
