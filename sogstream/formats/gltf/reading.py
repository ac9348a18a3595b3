"""Reading .glb and .gltf. Each primitive is a flat file, which its node then moves."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sogstream.errors import FormatError, OptionError
from sogstream.formats import spz
from sogstream.formats.documents import as_record, is_json
from sogstream.formats.findings import Findings
from sogstream.formats.flat.contents import ByteRange, Contents, inflated_head
from sogstream.formats.flat.parts import FlatFile, Recipe, Records
from sogstream.formats.flat.reading import check_values, view_of
from sogstream.formats.flat.unpacking import Columns
from sogstream.formats.gltf import document as gltf
from sogstream.formats.gltf.container import Container
from sogstream.formats.table import HEAD_BYTES, SceneFile
from sogstream.io.origins import origin_of
from sogstream.limits import Limits
from sogstream.model.arrays import Array, scratch
from sogstream.model.fields import COEFFICIENTS, known_field
from sogstream.model.joining import concatenate
from sogstream.model.view import View
from sogstream.ops.transforming import Transform, transformed
from sogstream.text import brief

_FIELDS = {
    "POSITION": "means",
    gltf.ROTATION: "quats",
    gltf.SCALE: "log_scales",
    gltf.OPACITY: "opacities",
    gltf.SH0: "sh0",
}
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}


def recognises(file: SceneFile) -> bool:
    is_named = file.stated == "gltf" or file.location.base_name.lower().endswith(".gltf")
    return file.head.startswith(b"glTF") or (is_named and is_json(file.head))


def open_view(file: SceneFile, lod: int | str, limits: Limits) -> View:
    source, views = Container(file, limits), list[View]()
    parts = splats = 0  # many nodes may show one mesh, so the limits are for all of them together
    for primitive, matrix in _primitives(source):
        flat = _describe(source, primitive, limits)
        views.append(_moved(source, view_of(flat, limits), matrix))
        limits.check("parts", parts := parts + max(1, len(views[-1].pieces)), source.name, "parts")
        # What is read by ranges takes no memory, and is exempt from the default limit.
        if not flat.is_read_by_ranges or limits.splats != Limits.splats:
            limits.check("splats", splats := splats + flat.count, source.name, "splats")
    if not views:
        raise FormatError(f"{source.name} has no splats in its scene")
    whole, generator = concatenate(views, source.name), source.document.asset.get("generator")
    generator = generator if isinstance(generator, str) else None
    info = replace(whole.info, format="gltf", up="-y", extras=None, generator=generator)
    origin = origin_of(file.location, source.paths)
    return replace(whole, info=info, sources=(source.name,), origins=(origin,))


def validate(file: SceneFile, limits: Limits, findings: Findings, deep: bool) -> None:
    if len(view := open_view(file, 0, limits)) and deep:
        check_values(view, findings)


def _primitives(source: Container) -> Iterator[tuple[gltf.Primitive, Array]]:
    """Each primitive that the scene shows, with the matrix of all the nodes above it."""
    document, seen = source.document, set()
    roots = source.item(document.scenes, document.scene, "scene").get("nodes", [])
    pending = [(root, np.eye(4)) for root in as_record(roots, list[gltf.Count], source.name)[::-1]]
    while pending:
        index, above = pending.pop()
        if index in seen:
            raise FormatError(f"{source.name}: the node {index} is in a cycle or has two parents")
        seen.add(index)
        node, local = source.item(document.nodes, index, "node"), np.eye(4)
        if node.skin is not None or "EXT_mesh_gpu_instancing" in node.extensions:
            raise source.unread("a node with a skin or with EXT_mesh_gpu_instancing")
        match node.extensions:
            case {"KHR_node_visibility": {"visible": False}}:
                raise source.unread("a node that KHR_node_visibility hides")
        x, y, z, w = node.rotation
        with np.errstate(all="ignore"):
            turn = Transform(tuple(np.divide((w, x, y, z), np.linalg.norm(node.rotation))))
            local[:3] = np.column_stack([turn.rotation * node.scale, node.translation])
            matrix = above @ (np.reshape(node.matrix, (4, 4)).T if node.matrix else local)
        pending += [(child, matrix) for child in node.children[::-1]]
        if node.mesh is not None:
            for primitive in source.item(document.meshes, node.mesh, "mesh").primitives:
                yield primitive, matrix


def _moved(source: Container, view: View, matrix: Array) -> View:
    try:
        with np.errstate(all="ignore"):
            sign = -1 if np.linalg.det(matrix) < 0 else 1
            move = replace(Transform.of(matrix * (sign, sign, sign, 1)), sign=sign)
    except OptionError:
        raise source.unread("a node with a non-uniform scale, a shear or a broken matrix") from None
    try:
        return transformed(view, gltf.HALF_TURN.after(move))
    except OptionError:
        raise source.unread("a node so far from zero that float32 would spoil it") from None


def _describe(source: Container, primitive: gltf.Primitive, limits: Limits) -> FlatFile:
    attributes, settings = primitive.attributes, primitive.extensions.get(gltf.SPLATS)
    if drafts := sorted(attributes.keys() & {"_ROTATION", "_SCALE"}):
        raise source.unread(f"the attributes {brief(drafts)} of a draft of {gltf.SPLATS}")
    if settings is None or primitive.mode != 0:
        raise source.unread(f"a mesh or a point cloud without {gltf.SPLATS}")
    if primitive.indices is not None or primitive.targets:
        raise source.unread("splats with indices or morph targets")
    for key, usual in (gltf.SETTINGS | {"projection": "perspective"}).items():
        if settings.get(key, usual) != usual:
            raise source.unread(f"the {key} {brief(settings[key])}")
    match settings:
        case {"extensions": {gltf.SPZ: {"bufferView": int(index)}}} if index >= 0:
            return _packed(source, index, limits)
    harmonics = gltf.SHN[: max(k for k in COEFFICIENTS if attributes.keys() >= {*gltf.SHN[:k]})]
    if missing := [name for name in _FIELDS if name not in attributes]:
        raise FormatError(f"{source.name} lacks the attribute {missing[0]}")
    if others := {name for name in attributes if gltf.SPLATS in name} - {*_FIELDS, *harmonics}:
        raise source.unread(f"the attribute {brief(min(others))}, outside three whole bands")
    centres = source.item(source.document.accessors, attributes["POSITION"], "accessor")
    main = _buffer_view(source, centres.buffer_view or 0)[1]
    recipe = partial(_recipe, source, main, centres.count, attributes)
    recipes = {field: recipe(name) for name, field in _FIELDS.items()}
    if columns := [recipe(name) for name in harmonics]:
        unpacks, arrays = zip(*((column.unpack, *column.arrays) for column in columns), strict=True)
        by_band, by_channel = (partial(_stack, axis, unpacks) for axis in (1, 2))
        recipes["shN"] = Recipe(by_band, arrays, (len(columns), 3), unpack_transposed=by_channel)
    contents = source.section(main, 0, main.size, sorted(attributes.items()))
    return FlatFile("gltf", contents, centres.count, recipes, largest_opacity=np.inf)


def _buffer_view(source: Container, index: int) -> tuple[gltf.BufferView, Contents]:
    view = source.item(source.document.buffer_views, index, "buffer view")
    buffer = source.item(source.buffers, view.buffer, "buffer")
    buffer.check_size(view.byte_offset + view.byte_length)
    return view, buffer


def _packed(source: Container, index: int, limits: Limits) -> FlatFile:
    view, buffer = _buffer_view(source, index)
    contents = source.section(buffer, view.byte_offset, view.byte_length, index)
    if not (head := inflated_head(start := contents.read(0, HEAD_BYTES))).startswith(b"NGSP"):
        raise FormatError(f"{source.name}: the buffer view {index} holds no SPZ")
    flat = spz.describe(replace(contents, head=head, is_gzip=head != start), limits)
    if flat.place.up:
        raise source.unread("an SPZ inside that states a frame of its own")
    return flat


def _recipe(
    source: Container, main: Contents, count: int, attributes: dict[str, int], name: str
) -> Recipe:
    accessor = source.item(source.document.accessors, attributes[name], "accessor")
    shape = known_field(_FIELDS.get(name, "sh0"), 0).shape
    dtype, width = np.dtype(_DTYPES[accessor.component_type]), math.prod(shape)
    if accessor.sparse is not None or accessor.buffer_view is None:
        raise source.unread(f"a sparse accessor, or one without a buffer view, for {name}")
    if dtype.kind != "f" and not accessor.normalized and name not in ("POSITION", gltf.SCALE):
        raise source.unread(f"integers that are not normalized for {name}")
    if (accessor.type, accessor.count) != (gltf.TYPES[width], count):
        raise FormatError(f"{source.name}: expected {count:,} of {gltf.TYPES[width]} for {name}")
    (view, buffer), size = _buffer_view(source, accessor.buffer_view), width * dtype.itemsize
    stride, offset = view.byte_stride or size, accessor.byte_offset
    if stride < size or offset + (count - 1) * stride + size > view.byte_length:
        raise FormatError(f"{source.name}: {name} does not fit its buffer view")
    # Interleaved attributes start at one record, so that they share what is fetched.
    in_record = offset % stride if offset % stride + size <= stride else 0
    records = Records(start := view.byte_offset + offset - in_record, stride)
    if buffer is not main:  # a flat file has one buffer, so an array in any other is read whole
        records = Records(0, stride, buffer=ByteRange(buffer, range(start, start + count * stride)))
    order = (3, 0, 1, 2) if name == gltf.ROTATION else range(width)
    columns = Columns([(dtype, in_record + place * dtype.itemsize) for place in order])
    largest = np.iinfo(dtype).max if accessor.normalized and dtype.kind != "f" else 0
    return Recipe(partial(_unpack, columns, largest, name == gltf.SCALE), (records,), shape)


def _unpack(columns: Columns, largest: int, is_scale: bool, out: Array, records: Array) -> None:
    columns(out, records)
    if largest:
        np.maximum(out / np.float32(largest), -1, out=out)
    if is_scale:
        np.log(out, out=out)


def _stack(axis: int, unpacks: Sequence[Callable[..., object]], out: Array, *arrays: Array) -> None:
    colours = scratch("coefficients", (len(arrays), len(out), 3), np.float32)
    for unpack, colour, records in zip(unpacks, colours, arrays, strict=True):
        unpack(colour, records)
    out[...] = np.moveaxis(colours, 0, axis)
