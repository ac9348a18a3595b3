"""The old home of CachedFiles, until origins.py imports it from copies.py."""

from sogstream.io.copies import CachedFiles

__all__ = ["CachedFiles"]
