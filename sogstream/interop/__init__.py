"""A scene as other libraries' objects: xarray Datasets, dask DataFrames and Arrow streams."""
