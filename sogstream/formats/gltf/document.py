"""The parts of glTF's JSON that splats need, and the names and the frame that they have there."""

import struct
from typing import Annotated, Any, Literal

import msgspec

from sogstream.ops.transforming import Transform

SPLATS = "KHR_gaussian_splatting"
SPZ = f"{SPLATS}_compression_spz_2"
ROTATION, SCALE, OPACITY = (f"{SPLATS}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
SH0, *SHN = (f"{SPLATS}:SH_DEGREE_{d}_COEF_{n}" for d in range(4) for n in range(2 * d + 1))
SETTINGS = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
GLB_HEADER = struct.Struct("<4sIII4s")  # the mark, version and size; the JSON's size and mark
HALF_TURN = Transform((0.0, 0.0, 0.0, 1.0))  # between a PLY file's frame and glTF's, either way

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class Accessor(msgspec.Struct, rename="camel"):
    component_type: Literal[5120, 5121, 5122, 5123, 5125, 5126]
    count: Count
    type: str
    buffer_view: Count | None = None
    byte_offset: Count = 0
    normalized: bool = False
    sparse: Any = None


class BufferView(msgspec.Struct, rename="camel"):
    buffer: Count
    byte_length: Count
    byte_offset: Count = 0
    byte_stride: Annotated[int, msgspec.Meta(ge=0, le=252)] = 0


class Primitive(msgspec.Struct):
    attributes: dict[str, Count]
    mode: int = 4  # triangles
    extensions: dict[str, dict[str, Any]] = {}
    indices: Any = None
    targets: Any = None


class Mesh(msgspec.Struct):
    primitives: list[Primitive]


class Node(msgspec.Struct):
    mesh: Count | None = None
    children: list[Count] = []
    matrix: Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)] | None = None
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)
    skin: Any = None
    extensions: dict[str, Any] = {}


class Document(msgspec.Struct, rename="camel"):
    asset: dict[str, Any]
    extensions: dict[str, Any] = {}
    scene: Count = 0
    scenes: list[dict[str, Any]] = []
    nodes: list[Node] = []
    meshes: list[Mesh] = []
    accessors: list[Accessor] = []
    buffer_views: list[BufferView] = []
    buffers: list[dict[str, Any]] = []
    extensions_required: list[str] = []
