"""Building a dask graph over a scene's blocks of rows, running it, and the cache."""
