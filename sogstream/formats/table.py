"""The table of formats, and what a format's reader and writer must provide.

A reader or a writer is a module, which the table names so that it is imported only when it is used.
"""

from __future__ import annotations

import inspect
import mimetypes
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from sogstream.engine.progress import Progress
from sogstream.errors import OptionError
from sogstream.formats.findings import Findings
from sogstream.formats.options import Option
from sogstream.formats.records import BatchRecord
from sogstream.io.changes import Snapshot
from sogstream.io.filesystem import Fetched
from sogstream.io.location import Location
from sogstream.limits import Limits
from sogstream.model.view import View
from sogstream.ops.drawing.camera import checked_colour
from sogstream.ops.drawing.framing import VIEWS, checked_size
from sogstream.ops.mapping import checked_bounds
from sogstream.spelling import Message
from sogstream.text import brief

F = TypeVar("F", bound=Callable[..., Any])

HEAD_BYTES = 4096
_FORMAT = Message("a format, as format=", "a format, as to=", "--to")


class SceneFile(NamedTuple):
    """The file that opens a scene: its JSON document, or the one file that holds it all."""

    location: Location
    snapshot: Snapshot  # of the document's text, or of the file's first bytes
    content: dict[str, Any]  # of the document; empty for any other file
    fetched: Fetched  # the first `HEAD_BYTES`, with the file's size and stamp
    is_document: bool
    stated: str | None = None  # the caller's word for its format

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
    format: str = ""  # the name of the row, for a writer that several rows share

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

    `check_options(**options)` refuses, before any work, what the options' own kinds do not.
    `read_record(target)` returns the BatchRecord that `write` put into a result. Without it, a
    batch keeps that record in a hidden file beside the result.
    """

    def write(self, view: View, target: Location, request: Request, /, **options: Any) -> None:
        """Publish `view.fields`. Only the options that the caller gave are passed."""


@dataclass(frozen=True)
class Format:
    name: str
    summary: str  # for help texts
    reads: tuple[str, ...] = ()  # how the names of its sources end; a slash starts a whole name
    reader: str | None = None  # a module of this package
    writes: tuple[str, ...] = ()  # how the names of its results end; a batch takes the first
    writer: str | None = None
    options: tuple[Option, ...] = ()  # the writer's keywords
    has_document: bool = False  # the scene is a folder or a ZIP, described by a JSON file
    keeps_sources: bool = False  # a result records the names of its source scenes
    extra: str | None = None  # the optional dependency that the writer needs

    def load_reader(self) -> Reader:
        return cast(Reader, import_module(f"{__package__}.{self.reader}"))

    def load_writer(self) -> Writer:
        return cast(Writer, import_module(f"{__package__}.{self.writer}"))


_OF_SOG = (
    Option(
        "quality",
        ("high", "medium", "low"),
        "The default, high, keeps codes. The others round more coarsely, for a smaller file.",
    ),
    Option(
        "sog_version",
        range(2, 4),
        "2 opens in more viewers, and 3 keeps everything. The default is 3 if the source is SOG "
        "3, else 2.",
    ),
    Option(
        "palette",
        range(1, 2**18 + 1),
        "The most entries in the palette of harmonics. Fewer make a smaller file.",
    ),
    Option(
        "reorder",
        bool,
        "Put neighbours in nearby rows, which makes the file smaller. By default, rows from PLY, "
        "SPZ or .splat are reordered.",
        can_be_off=True,
    ),
)
_ALLOW_SMEAR = Option("allow_smear", bool, "Write centres that the format visibly smears.")
_LEVELS = Option(
    "levels",
    range(1, 17),
    "Make so many levels of detail, each half the last; by default down to about 100,000 splats.",
)
_OF_PICTURES = (
    Option("view", VIEWS, "From where to look. The default, auto, chooses a camera."),
    Option(
        "size", checked_size, "The pixels along the longer side, 512 by default, or as in 600x315."
    ),
    Option("background", checked_colour, "A colour's name, or #rrggbb; by default dark grey."),
)
_COMPRESS = Option("compress", bool, "Compress with zstd.")

FORMATS = (
    Format(
        "sog",
        "a SOG bundle or folder",
        reads=(".sog", ".ssog", ".lcc2", "/meta.json", "/lod-meta.json"),
        reader="sog.reading",
        writes=(".sog", "/meta.json"),
        writer="sog.writing.single",
        options=(*_OF_SOG, _ALLOW_SMEAR),
        has_document=True,
    ),
    Format(
        "streamed",  # SOG's reader opens this format
        "streamed SOG, with levels of detail",
        writes=("/lod-meta.json",),
        writer="sog.writing.levels",
        options=(*_OF_SOG, _LEVELS),
        has_document=True,
    ),
    Format(
        "zarr",
        "a Zarr store",
        reads=(".zarr",),
        reader="zarr.reading",
        writes=(".zarr",),
        writer="zarr.writing",
        options=(
            Option("packed", bool, "Keep SOG's compact codes instead of floats."),
            Option("spatial", bool, "Order the rows in space, so that small boxes are quick."),
            _COMPRESS,
        ),
        has_document=True,
        keeps_sources=True,
    ),
    Format(
        "ply",
        "a trainer's PLY",
        reads=(".ply", ".ply.gz"),
        reader="ply.reading",
        writes=(".ply",),
        writer="ply.writing",
    ),
    Format(
        "compressed-ply",
        "PlayCanvas's compressed PLY",
        reads=(".compressed.ply", ".compressed.ply.gz"),
        reader="ply.reading",
        writes=(".compressed.ply",),
        writer="ply.compressing",
        options=(_ALLOW_SMEAR,),
    ),
    Format(
        "spz",
        "Niantic's SPZ",
        reads=(".spz",),
        reader="spz",
        writes=(".spz",),
        writer="spz_writing",
        options=(
            Option("spz_version", range(3, 5), "3, the default, opens in more viewers."),
            _ALLOW_SMEAR,
        ),
    ),
    Format(
        "splat",
        "antimatter15's format",
        reads=(".splat", ".splat.gz"),
        reader="splat",
        writes=(".splat",),
        writer="splat_writing",
    ),
    Format(
        "gltf",
        "glTF",
        reads=(".glb", ".gltf"),
        reader="gltf.reading",
        writes=(".glb",),
        writer="gltf.writing",
    ),
    Format(
        "tiles",
        "3D Tiles, with levels of detail",
        writes=("/tileset.json",),
        writer="gltf.tileset",
        has_document=True,
    ),
    Format(
        "parquet",
        "a Parquet table",
        writes=(".parquet",),
        writer="parquet",
        options=(_COMPRESS,),
        extra="parquet",
    ),
    Format("png", "a preview", writes=(".png",), writer="pictures", options=_OF_PICTURES),
    Format("jpg", "a preview", writes=(".jpg", ".jpeg"), writer="pictures", options=_OF_PICTURES),
    Format("webp", "a preview", writes=(".webp",), writer="pictures", options=_OF_PICTURES),
    Format(
        "tif",
        "a map, as a cloud-optimised GeoTIFF",
        writes=(".tif", ".tiff"),
        writer="geotiff",
        options=(
            Option("resolution", float, "The side of a pixel, in the scene's units. Required."),
            Option("layer", ("color", "height"), "What the map shows; by default color."),
            Option(
                "bounds", checked_bounds, "West,south,east,north; by default all but far strays."
            ),
        ),
        extra="geo",
    ),
)
WRITTEN = {format.name: format for format in FORMATS if format.writer}
READ = {format.name: format for format in FORMATS if format.reader}
WRITER_OPTIONS = {option.name: option for format in FORMATS for option in format.options}
SINGLE_FILE_SUFFIXES = tuple(
    end for format in FORMATS if not format.has_document for end in format.reads
)

_OTHER_SPLAT_SUFFIXES = (".ksplat", ".las", ".laz", ".lcc", ".rad")


def format_of_file(file: SceneFile) -> Format | None:
    return next(
        (format for format in FORMATS if format.reader and format.load_reader().recognises(file)),
        None,
    )


def reader_of(file: SceneFile) -> Reader:
    """Return the reader of a file from `find_scene_file`, which some format has recognised."""
    format = format_of_file(file)
    assert format is not None
    return format.load_reader()


def ending_of(name: str) -> str | None:
    """Return the longest ending in the table that a file's name or path has."""
    path = "/" + name.replace("\\", "/").rstrip("/")
    endings = (end for format in FORMATS for end in (*format.reads, *format.writes))
    fitting = (end for end in endings if (path if "/" in end else path.lower()).endswith(end))
    return max(fitting, key=len, default=None)


def format_to_write(name: str) -> Format | None:
    """Return the format that a destination's name asks for, if it asks for one."""
    if (ending := ending_of(name)) is None:
        return None
    if (
        found := next((format for format in WRITTEN.values() if ending in format.writes), None)
    ) is None:
        raise OptionError(
            f"sogstream does not write {ending} files; expected a name that ends in {endings()}"
        )
    return found


def format_for(name: str, stated: str | None) -> Format:
    """Return the format that a destination's name and the caller's word agree on."""
    if stated is not None and stated not in WRITTEN:
        raise OptionError(f"the format to write is {brief(stated)}; expected {', '.join(WRITTEN)}")
    named = format_to_write(name)
    if named and (stated in (None, named.name) or (stated, named.name) == ("sog", "streamed")):
        return named
    if stated is None:
        raise OptionError(f"{name}: expected a name that ends in {endings()}, or else " + _FORMAT)
    # By these names, other programs would take the result for another kind of file.
    suffixes: tuple[str, ...] = (*_OTHER_SPLAT_SUFFIXES, ".htm", ".html")
    if (format := WRITTEN[stated]).has_document:
        suffixes += (".gz", ".usdz", *mimetypes.MimeTypes().types_map[True])
    if named or name.rstrip("/").lower().endswith(suffixes):
        raise OptionError(
            f"{name} is the name of another kind of file than {stated}; "
            f"expected a name that ends in {endings(format)}"
        )
    return format


def takers_of(name: str) -> list[Format]:
    return [format for format in FORMATS if any(option.name == name for option in format.options)]


def help_of(option: Option) -> str:
    return f"For {', '.join(format.name for format in takers_of(option.name))}: {option.help}"


def with_formats(function: F) -> F:
    """Fill in a docstring's lists: `{read}`, `{written}`, `{endings}` and a line `{options}`."""
    options = "\n".join(f"{name}: {help_of(option)}" for name, option in WRITER_OPTIONS.items())
    described = (f"{' or '.join(each.writes)} ({each.summary})" for each in WRITTEN.values())
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").format(
        read=", ".join(READ),
        written=", ".join(WRITTEN),
        endings=", ".join(described),
        options=textwrap.indent(options, "    ").lstrip(),
    )
    return function


def endings(*formats: Format) -> str:
    """List how the names of results may end, for a message."""
    return ", ".join(end for format in formats or WRITTEN.values() for end in format.writes)
