"""Bytes to a name: files and folders that are written whole or not at all."""
