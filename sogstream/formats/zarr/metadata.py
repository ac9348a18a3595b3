"""Reading the root `zarr.json`: the scene's info, sogstream's attributes, and every array."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.documents import as_record, parse_json, parse_remarks
from sogstream.formats.zarr.arrays import ArraySpec
from sogstream.io.filesystem import Entry
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.model.fields import CUSTOM_DTYPES
from sogstream.model.info import Info
from sogstream.model.places import Place
from sogstream.text import brief

FORMAT = 2
FORMATS = (1, 2)
ROOT = "zarr.json"
BOXES = "block-bounds/boxes"  # the hyphen keeps these groups apart from any field
CENTROIDS = "sog-tables/centroids"
AS_ARRAYS = "open it with sogstream.from_arrays(xarray.open_zarr(store))"

_Size = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Attributes(msgspec.Struct, rename=lambda name: f"sogstream_{name}", omit_defaults=True):
    """The root's attributes, other than the scene's info."""

    format: int
    layout: Literal["float", "packed"]
    fields: tuple[str, ...]
    arrays: tuple[str, ...]  # the paths of the arrays that sogstream wrote
    fingerprint: str = msgspec.field(name="sogstream_job")  # of the source and the options
    opacity_above_one: bool
    extras: str | None = None  # the extras as text, if they hold a NaN or an infinity
    sources: tuple[str, ...] = ()
    reordered: bool = False
    unordered: bool = False  # the rows came from a format that has no spatial order
    batch: bool = False  # a batch wrote the store
    checksums: bytes | None = None  # of every chunk, array by array; they tie chunks to this root


class Root(NamedTuple):
    info: Info
    attributes: Attributes
    arrays: dict[str, ArraySpec]
    checksums: dict[str, Array]  # by array; format 1 has none
    others: list[str]  # arrays that another program added

    def missing(self, files: Mapping[str, Entry]) -> Iterator[str]:
        """The keys of the files that a listing lacks, or shows at an impossible size."""
        for path, array in self.arrays.items():
            key = f"{path}/{ROOT}"
            if key not in files or files[key].size == 0:
                yield key
            for index in range(array.file_count):
                key = array.key(index)
                if (entry := files.get(key)) is not None:
                    if not array.may_have_size(index, entry.size):
                        yield key
                # A part without bands has no palette, and 0 for its checksum.
                elif path != CENTROIDS or (self.checksums and self.checksums[path][index]):
                    yield key


class _Named(msgspec.Struct):
    name: str
    configuration: dict[str, Any] = {}


class _Sharding(msgspec.Struct):
    chunk_shape: tuple[_Size, ...]
    codecs: list[_Named]
    index_codecs: list[_Named]
    index_location: str = "end"


class _ArrayDocument(msgspec.Struct):
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(min_length=1)]
    data_type: Any
    chunk_grid: _Named
    chunk_key_encoding: _Named
    codecs: list[_Named]


def stated_format(document: dict[str, Any]) -> object:
    """Return a root's store format version, or None if sogstream did not write the root."""
    attributes = document.get("attributes")
    return attributes.get("sogstream_format") if isinstance(attributes, dict) else None


def parse_attributes(document: dict[str, Any], name: str) -> Attributes:
    if (stated := stated_format(document)) is None:
        raise FormatError(
            f"{name} is a Zarr node, but not the root of a store that sogstream wrote, or another "
            f"program replaced its attributes; if its arrays are a scene's fields, {AS_ARRAYS}"
        )
    if stated not in FORMATS:
        raise FormatError(
            f"{name} has store format version {brief(stated)}, and this sogstream reads versions "
            f"1 to {FORMAT}; upgrade sogstream to open a newer store"
        )
    return as_record(document["attributes"], Attributes, name, "$.attributes")


def parse_root(document: dict[str, Any], name: str, limits: Limits) -> Root:
    attributes = parse_attributes(document, name)
    # The place replaces any attributes of the user's that have its plain names.
    about = document["attributes"] | Place.recorded_in(document["attributes"], name)._asdict()
    info = as_record(about, Info, name, "$.attributes")
    if attributes.extras is not None:
        wrapped = parse_json(b'{"extras": %b}' % attributes.extras.encode(errors="replace"), name)
        info = replace(info, extras=wrapped["extras"])
    deeper = replace(limits, extras_depth=2 * limits.extras_depth)  # `open_many` lists extras
    parse_remarks({"model": info.model, "extras": info.extras}, name, deeper)
    consolidated = document.get("consolidated_metadata")
    nodes = consolidated.get("metadata") if isinstance(consolidated, dict) else None
    if not isinstance(nodes, dict) or not set(attributes.arrays) <= set(nodes):
        raise FormatError(
            f"{name}: the consolidated metadata lacks arrays that sogstream wrote. If they are "
            "still there, zarr.consolidate_metadata restores it; if another program copied the "
            f"store, {AS_ARRAYS}"
        )
    arrays = {path: _array_spec(path, nodes[path], name) for path in attributes.arrays}
    groups = {path.partition("/")[0] for path in arrays}
    others = [path for path in nodes if path not in groups and "/" not in path]
    return Root(info, attributes, arrays, _checksums(attributes, arrays, name), others)


def changed_by_others(name: str, how: str) -> FormatError:
    return FormatError(
        f"{name} is not as sogstream wrote it: {how}. If another program copied or changed the "
        f"store, {AS_ARRAYS}"
    )


def _checksums(attributes: Attributes, arrays: dict[str, ArraySpec], name: str) -> dict[str, Array]:
    if attributes.format == 1:
        return {}
    counts, data = [array.chunk_count for array in arrays.values()], attributes.checksums
    if data is None or len(data) != 4 * sum(counts):
        raise changed_by_others(name, "its checksums do not fit its arrays")
    return dict(zip(arrays, np.split(np.frombuffer(data, "<u4"), np.cumsum(counts)), strict=False))


def _array_spec(path: str, document: object, name: str) -> ArraySpec:
    array = as_record(document, _ArrayDocument, name, f"$.{path}")
    file = as_record(array.chunk_grid.configuration.get("chunk_shape"), tuple[_Size, ...], name)
    chunk, codecs = file, array.codecs
    keys = array.chunk_key_encoding
    sharding = None
    if [codec.name for codec in codecs] == ["sharding_indexed"]:
        sharding = as_record(codecs[0].configuration, _Sharding, name, f"$.{path}.codecs")
        chunk, codecs = sharding.chunk_shape, sharding.codecs
    as_written = (
        _are_ours(codecs)
        and (
            not sharding
            or (sharding.index_location == "start" and _are_ours(sharding.index_codecs))
        )
        and array.data_type in CUSTOM_DTYPES
        and (array.chunk_grid.name, keys.name) == ("regular", "default")
        and keys.configuration.get("separator", "/") == "/"
        and all(shape and all(shape) and shape[1:] == array.shape[1:] for shape in (file, chunk))
        and file[0] % chunk[0] == 0
    )
    if not as_written:
        raise changed_by_others(name, f"the array {brief(path)} was rewritten by another program")
    compress = any(codec.name == "zstd" for codec in codecs)
    rows = chunk[0] if sharding else None
    return ArraySpec(path, array.shape, file[0], array.data_type, compress, sharded_rows=rows)


def _are_ours(codecs: list[_Named]) -> bool:
    names = [codec.name for codec in codecs]
    known = names in (["bytes", "crc32c"], ["bytes", "zstd", "crc32c"])
    return known and codecs[0].configuration.get("endian", "little") == "little"
