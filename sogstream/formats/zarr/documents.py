"""Every `zarr.json` of a store, as zarr writes it."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import msgspec
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec

from sogstream.formats.zarr.arrays import ZSTD_LEVEL, ArraySpec
from sogstream.formats.zarr.metadata import ROOT, Attributes
from sogstream.model.info import Info, as_attributes


def nodes_of(arrays: Sequence[ArraySpec]) -> dict[str, dict[str, Any]]:
    """The documents of the groups and then of the arrays, by path."""
    groups = {folder: _group() for array in arrays if (folder := posixpath.dirname(array.path))}
    return {**groups, **{array.path: _array(array) for array in arrays}}


def root_of(info: Info, attributes: Attributes, arrays: Sequence[ArraySpec]) -> bytes:
    about = as_attributes(info)
    del about["format"]  # the source's format, which is not the store's
    if json.dumps(about["extras"]) != (exact := json.dumps(info.extras)):
        attributes = msgspec.structs.replace(attributes, extras=exact)
    # Consolidated, so that a reader needs one request and no listing.
    consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes_of(arrays)}
    everything = {**msgspec.to_builtins(attributes), **about}
    return json.dumps(
        {**_group(), "attributes": everything, "consolidated_metadata": consolidated}
    ).encode()


@cache
def _group() -> dict[str, Any]:
    files: dict[str, Any] = {}
    zarr.create_group(files, zarr_format=3)
    return dict(json.loads(files[ROOT].to_bytes()))


def _array(array: ArraySpec) -> dict[str, Any]:
    """Return an array's document.

    Zarr takes as long to make a store's documents as a small scene takes to convert. So zarr makes
    one document for each kind of array, and only the lengths are filled in here.
    """
    kind = replace(array, shape=(1, *array.shape[1:]), file_rows=array.sharded_rows or 1)
    document: dict[str, Any] = json.loads(_text_of(kind))
    document["shape"][0] = array.shape[0]
    document["chunk_grid"]["configuration"]["chunk_shape"][0] = array.file_rows
    return document


@lru_cache(maxsize=256)
def _text_of(array: ArraySpec) -> bytes:
    files: dict[str, Any] = {}
    shards: Any = {"shape": array.chunk_shape, "index_location": "start"}
    compressors = [ZstdCodec(level=ZSTD_LEVEL)] if array.compress else []
    zarr.create_array(
        files,
        zarr_format=3,
        shape=array.shape,
        dtype=array.dtype,
        chunks=array.chunk_shape,
        shards=shards if array.sharded_rows else None,
        filters=None,
        serializer=BytesCodec(endian="little"),
        compressors=[*compressors, Crc32cCodec()],
        # Other readers see this value in place of a lost chunk.
        fill_value=float("nan") if array.dtype.startswith("float") else 0,
        dimension_names=array.dimensions,
        attributes={"domain": array.domain},
    )
    return bytes(files[ROOT].to_bytes())
