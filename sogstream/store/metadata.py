"""The root `zarr.json`: the scene's info, sogstream's own attributes, and every array."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from sogstream.errors import FormatError
from sogstream.limits import Limits
from sogstream.sog.documents import as_record, parse_json, parse_remarks
from sogstream.sog.info import Info, as_json
from sogstream.store.arrays import ArraySpec
from sogstream.text import brief

FORMAT = 1
ROOT = "zarr.json"
BOXES = "block-bounds/boxes"  # the hyphen keeps these groups apart from any field

_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Own(msgspec.Struct, rename=lambda name: f"sogstream_{name}", omit_defaults=True):
    """The attributes that are not the scene's."""

    format: int
    layout: Literal["float", "packed"]
    fields: tuple[str, ...]
    arrays: tuple[str, ...]  # tells sogstream's files from others
    job: str  # the source and the options
    opacity_above_one: bool
    extras: str | None = None  # as text, if they hold numbers that JSON cannot


class _Named(msgspec.Struct):
    name: str
    configuration: dict[str, Any] = {}


class _ArrayDocument(msgspec.Struct):
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(min_length=1)]
    data_type: Literal["float32", "float64", "uint8", "uint32", "int64"]
    chunk_grid: _Named
    chunk_key_encoding: _Named
    codecs: list[_Named]


def documents(info: Info, own: Own, arrays: Sequence[ArraySpec]) -> dict[str, bytes]:
    """Every `zarr.json` of a store, with the root's last."""
    groups = {posixpath.dirname(array.path): _GROUP for array in arrays}
    nodes = {**groups, **{array.path: array.document() for array in arrays}}
    nodes.pop("", None)
    attributes = as_json(info)
    if json.dumps(attributes["extras"]) != (exact := json.dumps(info.extras)):
        own = msgspec.structs.replace(own, extras=exact)
    nodes[""] = {
        **_GROUP,
        "attributes": {**msgspec.to_builtins(own), **attributes},
        "consolidated_metadata": {
            "kind": "inline",
            "must_understand": False,
            "metadata": {**nodes},
        },
    }
    return {posixpath.join(path, ROOT): json.dumps(node).encode() for path, node in nodes.items()}


def stated_format(document: dict[str, Any]) -> object:
    """A root's store format version; None if it is not sogstream's."""
    attributes = document.get("attributes")
    return attributes.get("sogstream_format") if isinstance(attributes, dict) else None


def own_attributes(document: dict[str, Any], name: str) -> Own:
    if (stated := stated_format(document)) is None:
        raise FormatError(
            f"{name} is a Zarr node, but not the root of a store that sogstream wrote, "
            "or its attributes were removed"
        )
    if stated != FORMAT:
        raise FormatError(
            f"{name} has store format version {brief(stated)}, and this "
            f"sogstream reads version {FORMAT}; upgrade sogstream to open a newer store"
        )
    return as_record(document["attributes"], Own, name, "$.attributes")


def parse_root(
    document: dict[str, Any], name: str, limits: Limits
) -> tuple[Info, Own, dict[str, ArraySpec]]:
    own = own_attributes(document, name)
    info = as_record(document["attributes"], Info, name, "$.attributes")
    if own.extras is not None:
        wrapped = parse_json(b'{"extras": %b}' % own.extras.encode(errors="replace"), name)
        info = replace(info, extras=wrapped["extras"])
    deeper = replace(limits, extras_depth=2 * limits.extras_depth)  # `open_many` lists extras
    parse_remarks({"model": info.model, "extras": info.extras}, name, deeper)
    consolidated = document.get("consolidated_metadata")
    nodes = consolidated.get("metadata") if isinstance(consolidated, dict) else None
    if not isinstance(nodes, dict) or not set(own.arrays) <= set(nodes):
        raise FormatError(
            f"{name}: the consolidated metadata lacks arrays that sogstream wrote; "
            "if they are still there, zarr.consolidate_metadata restores it"
        )
    return info, own, {path: _array_spec(path, nodes[path], name) for path in own.arrays}


def _array_spec(path: str, document: object, name: str) -> ArraySpec:
    array = as_record(document, _ArrayDocument, name, f"$.{path}")
    chunk = as_record(array.chunk_grid.configuration.get("chunk_shape"), tuple[_Size, ...], name)
    codecs = [codec.name for codec in array.codecs]
    keys = array.chunk_key_encoding
    as_written = (
        codecs in (["bytes", "crc32c"], ["bytes", "zstd", "crc32c"])
        and array.codecs[0].configuration.get("endian", "little") == "little"
        and (array.chunk_grid.name, keys.name) == ("regular", "default")
        and keys.configuration.get("separator", "/") == "/"
    )
    if not as_written or not chunk or not all(chunk) or chunk[1:] != array.shape[1:]:
        raise FormatError(f"{name}: the array {brief(path)} was rewritten by another program")
    return ArraySpec(path, array.shape, chunk[0], array.data_type, compress="zstd" in codecs)
