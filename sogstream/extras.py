"""Optional dependencies."""

from importlib.util import find_spec

from sogstream.errors import MissingExtraError

_MODULES = {
    "xarray": ("xarray",),
    "parquet": ("pyarrow",),
    "dataframe": ("pandas", "pyarrow"),
    "distributed": ("distributed",),
    "s3": ("s3fs",),
    "geo": ("pyproj", "rasterio", "xarray"),
}


def require(extra: str, *only: str) -> None:
    """Fail with the install command unless the extra's modules, or `only` these, are there."""
    for module in only or _MODULES[extra]:
        if find_spec(module) is None:
            raise MissingExtraError(
                f"this needs {module}, which is not installed: run `pip install {module}`, "
                f'or `pip install ".[{extra}]"` in a clone of sogstream'
            )
