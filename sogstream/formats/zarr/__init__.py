"""The Zarr store, both ways. docs/store.md specifies it."""
