"""A name to bytes and back, on fsspec. Knows nothing of SOG."""
