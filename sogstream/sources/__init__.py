"""A name to bytes: local files, HTTP, fsspec and ZIP members. Knows nothing of SOG."""
