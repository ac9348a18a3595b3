"""Parsing JSON into checked records, and saying what a file is if it is not the kind expected."""

import json
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from sogstream.errors import FormatError, LimitError
from sogstream.formats.containers import is_lcc2
from sogstream.limits import Limits
from sogstream.model.info import MODELS, check_extras_depth
from sogstream.model.places import NOWHERE, Place
from sogstream.text import brief

T = TypeVar("T")

# A one-file viewer has its scene after the viewer's own code, within this many bytes.
PAGE_BYTES = 8 * 2**20

_EMBEDDED_ZIP = re.compile(rb"base64,UEsDB")  # a data URL that starts as a ZIP does
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*[\]}])')
_LOOK_ALIKES = (
    ((b"ply\n", b"ply\r"), "a PLY file"),
    ((b"ngsp",), "an SPZ file"),
    ((b"\x1f\x8b",), "gzip data that holds no PLY or SPZ file; gunzip it"),
    ((b"version https://git-lfs",), "a Git LFS pointer; run `git lfs pull` to get the file"),
    ((b"<?xml", b"<error"), "an XML page, such as a bucket's listing or error"),
    ((b"<",), "an HTML page; use the link to the file itself"),
    ((b"riff", b"\x89png"), "an image; pass the scene's meta.json or its folder"),
    ((b"gltf",), "a GLB file"),
    ((b"par1",), "a Parquet file"),
    ((b"pk\x03\x04",), "a ZIP file"),
)


def look_alike(head: bytes, name: str = "") -> str:
    """Guess a file's kind from its first bytes, for an error that says what was found instead."""
    if not head:
        return "empty"
    if is_web_page(head) and _EMBEDDED_ZIP.search(head):
        return (
            "a viewer's HTML page with the scene inside the page, as base64; use the .sog that it "
            "was made from, or decode the text after `base64,` into a .sog file"
        )
    start = _text_start(head).lower()
    kinds = (kind for starts, kind in _LOOK_ALIKES if start.startswith(starts))
    if name.lower().endswith(".ksplat"):  # which has no magic bytes
        return next(kinds, "GaussianSplats3D's .ksplat; splat-transform converts that to PLY")
    return next(kinds, f"something that starts with {brief(head[:16])}")


def is_web_page(head: bytes) -> bool:
    return _text_start(head).startswith(b"<")


def is_json(head: bytes) -> bool:
    return _text_start(head).startswith(b"{")


def _text_start(head: bytes) -> bytes:
    return head[:4096].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")  # byte order marks and blanks


def parse_json(data: bytes, name: str) -> dict[str, Any]:
    if not is_json(data):
        raise FormatError(f"{name}: expected a JSON object, but it is {look_alike(data[:4096])}")
    try:
        return dict(json.loads(data))
    except ValueError as error:
        if (document := _lenient_lcc2(data)) is None:
            raise FormatError(f"{name} is not valid JSON: {error}") from None
    except RecursionError:
        raise LimitError(f"{name}: the JSON is nested too deep, past every depth limit") from None
    return document


def _lenient_lcc2(data: bytes) -> dict[str, Any] | None:
    """Some exporters of LCC2 leave trailing commas."""
    with suppress(ValueError, RecursionError):
        text = data.decode(json.detect_encoding(data))
        document: dict[str, Any] = json.loads(_STRING_OR_LAST_COMMA.sub(r"\1", text))
        return document if is_lcc2(document) else None
    return None


def as_record(document: object, kind: type[T], name: str, path: str = "$") -> T:
    """Check a piece of JSON against a record's annotations."""
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause, _, inner = str(error).partition(" - at `$")
        raise FormatError(f"{name}: {cause} at {path}{inner.rstrip('`')}") from None


def whole_number(value: float, name: str, what: str, least: int = 0) -> int:
    """JSON has one kind of number, so 1000.0 is a count too."""
    if not (value >= least and float(value).is_integer()):
        raise FormatError(f"{name}: {what} is {value:g}; expected a whole number, {least} or more")
    return int(value)


class Remarks(msgspec.Struct, frozen=True):
    """The optional metadata that both a `meta.json` and a `lod-meta.json` may have."""

    model: str | None = None
    asset: Any = None
    extras: Any = None
    comments: tuple[str, ...] | None = None
    place: Any = NOWHERE

    @property
    def generator(self) -> str | None:
        generator = self.asset.get("generator") if isinstance(self.asset, dict) else None
        return generator if isinstance(generator, str) else None


def parse_remarks(document: dict[str, Any], name: str, limits: Limits) -> Remarks:
    remarks = as_record(document, Remarks, name)
    if remarks.model is not None and remarks.model not in MODELS:
        raise FormatError(
            f"{name}: the model is {brief(remarks.model)}; expected {', '.join(MODELS)}"
        )
    try:
        check_extras_depth(remarks.extras, name, limits)
    except MemoryError:
        raise LimitError(f"{name}: out of memory for the extras") from None
    model = remarks.model or ("antialiased" if document.get("antialias") is True else None)
    return msgspec.structs.replace(
        remarks,
        model=model,
        asset={"generator": remarks.generator},
        place=Place.recorded_in(document, name),
    )
