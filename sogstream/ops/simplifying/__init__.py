"""Scenes with fewer splats, made by merging neighbours, one cell of space at a time."""
