"""Finding and opening scenes, their parts and rows, and the dask graphs that decode them."""
