"""A glTF file's JSON, and where its buffers are: in the file, beside it, or in a URI."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote

from sogstream.errors import FormatError
from sogstream.fingerprints import fingerprint
from sogstream.formats.containers import inside
from sogstream.formats.documents import as_record, parse_json
from sogstream.formats.flat.contents import Contents
from sogstream.formats.gltf.document import GLB_HEADER, SPLATS, SPZ, Document
from sogstream.formats.table import HEAD_BYTES, SceneFile
from sogstream.io.changes import PinnedFile
from sogstream.io.filesystem import BytesFile, Data
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.text import brief

T = TypeVar("T")
_EXTENSIONS = {SPLATS, SPZ, "KHR_mesh_quantization", "KHR_materials_unlit"}


class Container:
    def __init__(self, file: SceneFile, limits: Limits) -> None:
        self._files = [whole := Contents.of(file)]
        self.name, text, size = whole.name, range(whole.size), 0
        if is_glb := file.head.startswith(b"glTF"):
            whole.check_size(GLB_HEADER.size)
            _, version, size, length, _ = GLB_HEADER.unpack_from(file.head)
            if version != 2:
                raise self.unread(f"the glTF version {version}")
            text = range(GLB_HEADER.size, GLB_HEADER.size + length)
            whole.check_size(max(size, text.stop))
        limit = "meta_bytes" if is_glb else "index_bytes"  # a .gltf may hold its buffers as text
        limits.check(limit, len(text), self.name, "bytes of JSON")
        content = parse_json(whole.read(text.start, text.stop), self.name)
        self.document = as_record(content, Document, self.name)
        # CESIUM_RTC moves the scene, even where it is not required.
        needed = {
            *self.document.extensions_required,
            *self.document.extensions.keys() & {"CESIUM_RTC"},
        }
        if unknown := sorted(needed - _EXTENSIONS):
            raise self.unread(f"the extensions {brief(unknown)}")
        limits.check("parts", len(self.document.buffers), self.name, "buffers")
        self.paths: list[str] = []  # of the buffers that are files of their own
        self.buffers: list[Contents] = []
        for buffer in self.document.buffers:
            if isinstance(uri := buffer.get("uri"), str):
                self.buffers.append(self._at(file, uri))
            elif not self.buffers and whole.read(text.stop + 4, text.stop + 8) == b"BIN\0":
                self.buffers.append(self.section(whole, text.stop + 8, size - text.stop - 8))
            else:
                raise self.unread("a buffer that has no uri and is no BIN chunk")

    def unread(self, what: str) -> FormatError:
        return FormatError(f"{self.name} has {what}, which sogstream does not read")

    def item(self, items: list[T], index: int, what: str) -> T:
        if index >= len(items):
            raise FormatError(f"{self.name} has no {what} {index}, which it needs")
        return items[index]

    def section(self, whole: Contents, start: int, size: int, mark: object = None) -> Contents:
        """Some plain bytes as contents of their own, which change if any of the files does."""
        file = whole.file
        cut = _Section(file.location, size, file.stamp, range(0), None, file, start)
        stable = fingerprint([contents.fingerprint for contents in self._files], start, size, mark)
        return Contents(cut, b"", stable, fingerprint(stable, whole.token), False, size)

    def _at(self, file: SceneFile, uri: str) -> Contents:
        if is_inline := uri.startswith("data:"):
            try:
                data = b64decode(uri.split(";base64,")[1], validate=True)
            except (ValueError, IndexError):
                raise self.unread("a data URI that is not valid base64") from None
            location = Location(BytesFile(data), "")
        else:
            self.paths.append(inside(unquote(uri), self.name))
            location = file.location.parent.child(self.paths[-1])
        whole = Contents.of(file._replace(location=location, fetched=location.head(HEAD_BYTES)))
        self._files += [] if is_inline else [whole]
        return self.section(whole, 0, whole.size)


@dataclass(frozen=True)
class _Section(PinnedFile):
    whole: PinnedFile
    start: int

    def read_range(self, start: int, stop: int) -> Data:
        return self.whole.read_range(self.start + start, self.start + min(stop, self.size))

    def read_into(self, start: int, buffer: Any) -> None:
        """The padding of an array's last record may lie past the end, and is not read."""
        self.whole.read_into(self.start + start, memoryview(buffer).cast("B")[: self.size - start])
