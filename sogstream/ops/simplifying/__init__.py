"""Scenes with fewer splats, made by merging neighbours, one cell of space at a time."""

from sogstream.ops.simplifying.scenes import simplified

__all__ = ["simplified"]
