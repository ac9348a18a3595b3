"""Palettes for harmonics: k-means on arrays, and the dask jobs that run it over a scene."""
