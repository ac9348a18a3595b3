"""The ways out: PLY, Parquet, xarray and dataframes."""
