"""The table of formats, and what a format's reader and writer must provide.

A reader or a writer is a module, which the table names so that it is imported only when it is used.
"""

from __future__ import annotations

import mimetypes
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.formats.findings import Findings
from sogstream.formats.records import BatchRecord
from sogstream.io.changes import Snapshot
from sogstream.io.filesystem import Fetched
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View

HEAD_BYTES = 4096


class SceneFile(NamedTuple):
    """The file that opens a scene: its JSON document, or the one file that holds it all."""

    location: Location
    snapshot: Snapshot  # of the document's text, or of the file's first bytes
    content: dict[str, Any]  # of the document; empty for any other file
    fetched: Fetched  # the first `HEAD_BYTES`, with the file's size and stamp
    is_document: bool

    @property
    def head(self) -> bytes:
        return bytes(self.fetched.data)


@dataclass(frozen=True)
class Request:
    """The arguments that every writer gets, besides its format's options."""

    overwrite: bool
    progress: Progress
    fingerprint: str  # of the source and the options
    in_batch: bool = False

    def record(self, view: View) -> BatchRecord | None:
        """Return the note to leave in a batch's result, so that the next run can skip it."""
        return BatchRecord(self.fingerprint, len(view)) if self.in_batch else None


class Reader(Protocol):
    def recognises(self, file: SceneFile) -> bool: ...

    def open_view(self, file: SceneFile, lod: int | str, limits: Limits) -> View:
        """Read the metadata only. A format without levels of detail ignores `lod`."""

    def validate(self, file: SceneFile, limits: Limits, findings: Findings, deep: bool) -> None:
        """Report what is wrong or odd. Only `deep` may read every splat."""


class Writer(Protocol):
    """A writer may also have these two functions.

    `check_options(**options)` refuses bad values before any work. `read_record(target)` returns
    the BatchRecord in a result; without it, a batch neither skips nor replaces such results.
    """

    def write(
        self, view: View, target: Location, request: Request, /, **options: Any
    ) -> int | None:
        """Publish `view.fields`. Return the version written, if the format has versions."""


@dataclass(frozen=True)
class Format:
    name: str
    reads: tuple[str, ...] = ()  # how the names of its sources end; a slash starts a whole name
    reader: str | None = None  # a module of this package
    writes: tuple[str, ...] = ()  # how the names of its results end; a batch takes the first
    writer: str | None = None
    options: tuple[str, ...] = ()  # the writer's keywords
    has_document: bool = False  # the scene is a folder or a ZIP, described by a JSON file
    keeps_sources: bool = False  # a result records the names of its source scenes
    extra: str | None = None  # the optional dependency that the writer needs

    def load_reader(self) -> Reader:
        return cast(Reader, import_module(f"{__package__}.{self.reader}"))

    def load_writer(self) -> Writer:
        return cast(Writer, import_module(f"{__package__}.{self.writer}"))


FORMATS = (
    Format(
        "sog",
        reads=(".sog", ".ssog", ".lcc2", "/meta.json", "/lod-meta.json"),
        reader="sog.reading",
        writes=(".sog", "/meta.json"),
        writer="sog.writing.single",
        options=("sog_version", "palette", "reorder", "allow_smear"),
        has_document=True,
    ),
    Format(
        "streamed",  # SOG's reader opens this format
        writes=("/lod-meta.json",),
        writer="sog.writing.levels",
        options=("sog_version", "palette", "reorder", "levels"),
        has_document=True,
    ),
    Format(
        "zarr",
        reads=(".zarr",),
        reader="zarr.reading",
        writes=(".zarr",),
        writer="zarr.writing",
        options=("packed", "compress", "spatial"),
        has_document=True,
        keeps_sources=True,
    ),
    Format(
        "ply",
        reads=(".ply", ".ply.gz"),
        reader="ply.reading",
        writes=(".ply",),
        writer="ply.writing",
    ),
    Format("compressed-ply", reads=(".compressed.ply", ".compressed.ply.gz"), reader="ply.reading"),
    Format("spz", reads=(".spz",), reader="spz"),
    Format("splat", reads=(".splat", ".splat.gz"), reader="splat"),
    Format(
        "parquet", writes=(".parquet",), writer="parquet", options=("compress",), extra="parquet"
    ),
    Format("png", writes=(".png",), writer="png", options=("view", "up")),
)
WRITTEN = {one.name: one for one in FORMATS if one.writer}
SINGLE_FILE_SUFFIXES = tuple(end for one in FORMATS if not one.has_document for end in one.reads)

_OTHER_SPLAT_SUFFIXES = (".glb", ".gltf", ".ksplat", ".las", ".laz", ".lcc", ".rad", ".webp")


def format_of_file(file: SceneFile) -> Format | None:
    return next((one for one in FORMATS if one.reader and one.load_reader().recognises(file)), None)


def reader_of(file: SceneFile) -> Reader:
    """Return the reader of a file from `find_scene_file`, which some format has recognised."""
    format = format_of_file(file)
    assert format is not None
    return format.load_reader()


def ending_of(name: str) -> str | None:
    """Return the longest ending in the table that a file's name or path has."""
    path = "/" + name.replace("\\", "/").rstrip("/")
    endings = (end for one in FORMATS for end in (*one.reads, *one.writes))
    fitting = (end for end in endings if (path if "/" in end else path.lower()).endswith(end))
    return max(fitting, key=len, default=None)


def format_to_write(name: str) -> Format | None:
    """Return the format that a destination's name asks for, if it asks for one."""
    if (ending := ending_of(name)) is None:
        return None
    if (found := next((one for one in WRITTEN.values() if ending in one.writes), None)) is None:
        raise OptionError(
            f"sogstream does not write {ending} files; expected a name that ends in {endings()}"
        )
    return found


def check_name_fits(name: str, format: Format) -> None:
    """Refuse a name by which other programs would take the result for another kind of file."""
    if (named := format_to_write(name)) == format:
        return
    suffixes: tuple[str, ...] = (*_OTHER_SPLAT_SUFFIXES, ".htm", ".html")
    if format.has_document:
        suffixes += (".gz", ".usdz", *mimetypes.MimeTypes().types_map[True])
    if named or name.lower().endswith(suffixes):
        raise OptionError(
            f"{name} is the name of another kind of file than {format.name}; "
            f"expected a name that ends in {endings(format)}"
        )


def endings(*formats: Format) -> str:
    """List how the names of results may end, for a message."""
    return ", ".join(end for one in formats or WRITTEN.values() for end in one.writes)
