"""From a PLY file's header to where its rows are, whether it is a trainer's or compressed."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Collection
from functools import partial
from itertools import islice

import numpy as np

from sogstream.errors import FormatError
from sogstream.formats.flat.contents import ByteRange, Contents, plain_head, truncated
from sogstream.formats.flat.parts import FlatFile, Records
from sogstream.formats.flat.reading import open_flat, validate_flat
from sogstream.formats.ply import compressed
from sogstream.formats.ply.comments import parse_comments
from sogstream.formats.ply.header import Element, Header, is_ply, parse_header
from sogstream.formats.ply.trainer import TrainerColumns
from sogstream.formats.table import SceneFile
from sogstream.limits import Limits
from sogstream.model.arrays import Array
from sogstream.text import brief

_LONGEST_ENDING = 16  # bytes of line ends that may follow the last row


def recognises(file: SceneFile) -> bool:
    return is_ply(plain_head(file))


def _describe(contents: Contents, limits: Limits) -> FlatFile:
    name, header = contents.name, _read_header(contents, limits)
    elements, comments = header.elements, parse_comments(header.comments, contents.name, limits)
    if "vertex" not in elements:
        raise FormatError(f"{name} has no element vertex, only {brief(list(elements))}")
    vertex = elements["vertex"]
    is_compressed = compressed.is_compressed(vertex)
    wanted = compressed.ELEMENTS if is_compressed else ["vertex"]
    contents = contents.measured(_stated_size(header), limits)
    arrays = (_text_arrays if header.is_ascii else _binary_arrays)(contents, header, wanted)
    notes = [f"the element {brief(label)} is skipped" for label in elements if label not in wanted]
    boxes, unlisted, has_doubles, model = None, [], False, comments.model or "default"
    if is_compressed:
        recipes, boxes = compressed.compressed_recipes(elements, arrays, name)
    else:
        columns = TrainerColumns(elements, arrays["vertex"], comments, name, limits)
        recipes, unlisted, notes = columns.recipes, columns.unlisted, notes + columns.notes
        model = "2dgs" if columns.is_flat else model
        has_doubles = columns.has_double_centres
        if not recipes:
            raise FormatError(f"{name}: the element vertex has no properties")
    if not header.is_ascii:
        notes += _check_size(contents, header)
    return FlatFile(
        format="compressed-ply" if is_compressed else "ply",
        contents=contents,
        count=vertex.count,
        recipes=recipes,
        unlisted=unlisted,
        model=model,
        generator=comments.generator,
        comments=comments.texts,
        extras=comments.extras,
        place=comments.place,
        scenes=comments.scenes or 1,
        notes=notes,
        largest_opacity=np.inf if "opacity_linear" in vertex.properties else 1,
        is_text=header.is_ascii,
        boxes=boxes,
        has_double_centres=has_doubles,
    )


def _read_header(contents: Contents, limits: Limits) -> Header:
    head = contents.head
    while (header := parse_header(head, contents.name)) is None:
        limits.check("meta_bytes", len(head), contents.name, "or more bytes of PLY header")
        more = contents.read(len(head), min(8 * len(head), limits.meta_bytes + 1))
        if not more:
            raise FormatError(
                f"{contents.name} is truncated: its {len(head):,} bytes hold no `end_header` line"
            )
        head += more
    limits.check("meta_bytes", header.size, contents.name, "bytes of PLY header")
    return header


def _stated_size(header: Header) -> int | None:
    sizes = [element.nbytes for element in header.elements.values()]
    return None if header.is_ascii or None in sizes else header.size + sum(filter(None, sizes))


def _binary_arrays(
    contents: Contents, header: Header, wanted: Collection[str]
) -> dict[str, Records]:
    arrays, offset = {}, header.size
    for element in _up_to_last(header, wanted):
        if element.nbytes is None:
            raise _has_lists(element, contents.name)
        arrays[element.name] = Records(offset, element.dtype.itemsize)
        offset += element.nbytes
    return arrays


def _check_size(contents: Contents, header: Header) -> list[str]:
    """Refuse a binary file whose rows are not where the header says. Return any notes."""
    stated = header.size + sum(element.nbytes or 0 for element in header.elements.values())
    contents.check_size(stated)
    if _stated_size(header) is None or not (more := contents.size - stated):
        return []

    def is_blank(start: int) -> bool:
        return more <= _LONGEST_ENDING and not contents.read(start, start + more).strip(b"\r\n")

    # A blank line after the header shifts the rows, whose last byte may look like a line end.
    if is_blank(stated) and (stated == header.size or not is_blank(header.size)):
        return [f"{more:,} bytes after the last row are ignored"]
    # A transfer as text adds a byte to each line end, in the header and all through the rows.
    is_crlf = header.newline == b"\r\n"
    cause = "a transfer as text has changed its line ends" if is_crlf else "the header is wrong"
    raise FormatError(
        f"{contents.name} has {contents.size:,} bytes, but its header accounts for {stated:,}; "
        f"probably {cause}, so download or export it again"
    )


def _text_arrays(contents: Contents, header: Header, wanted: Collection[str]) -> dict[str, Records]:
    arrays, line, least = {}, 0, header.size - 1
    total = sum(element.count for element in header.elements.values())
    for element in _up_to_last(header, wanted):
        if element.name in wanted:
            if element.nbytes is None:
                raise _has_lists(element, contents.name)
            contents.check_size(least := least + 2 * element.count * len(element.properties))
            buffer = ByteRange(
                contents,
                range(header.size, contents.size),
                convert=partial(_parsed, element, line, total, contents.name),
                nbytes=element.nbytes,
                label=element.name,
            )
            if not element.count:  # no splat will ask for these rows, so they are counted now
                buffer.decode(buffer.fetch())
            arrays[element.name] = Records(0, element.dtype.itemsize, buffer=buffer)
        line += element.count
    return arrays


def _parsed(element: Element, first_line: int, total: int, name: str, text: Array) -> Array:
    """Return the rows of an element of an ASCII file, as a binary file has them.

    `total` is the number of rows that the header states for all the elements.
    """
    lines = filter(str.strip, io.TextIOWrapper(io.BytesIO(text.data), "latin-1"))
    before = sum(1 for _ in islice(lines, min(first_line, len(text))))
    try:
        with warnings.catch_warnings(action="ignore"):  # of no rows, which is refused below
            rows = np.loadtxt(islice(lines, element.count), element.dtype, comments=None, ndmin=1)
    except ValueError as error:
        cause = re.sub(r"; use `usecols`.*", "", str(error))
        cause = cause.replace("the dtype passed requires", "the header states")
        raise FormatError(
            f"{name} is truncated or malformed: among the ASCII rows of {element.name}, {cause}"
        ) from None
    if len(rows) < element.count:
        raise truncated(name, len(rows), element.count, f"rows of {element.name}")
    if (found := before + len(rows) + sum(1 for _ in lines)) != total:
        raise FormatError(f"{name} has {found:,} rows, but its header states {total:,}")
    return rows.view(np.uint8)


def _up_to_last(header: Header, wanted: Collection[str]) -> list[Element]:
    elements = list(header.elements.values())
    while elements[-1].name not in wanted:
        elements.pop()
    return elements


def _has_lists(element: Element, name: str) -> FormatError:
    return FormatError(
        f"{name}: the element {brief(element.name)} has the list {brief(element.lists[0])}, as "
        "in a mesh, so the splats' rows have no fixed place; save the file without the list"
    )


open_view, validate = partial(open_flat, _describe), partial(validate_flat, _describe)
