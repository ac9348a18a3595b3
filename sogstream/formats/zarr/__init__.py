"""The Zarr store, both ways. docs/reference/store.md specifies it."""
