"""Parts, row selections, and the two ways to decode them: a dask graph, and in bulk."""
