"""A PLY header: its comments, and the elements with their properties."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sogstream.errors import FormatError
from sogstream.text import brief

TYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
_READ_TYPES = {
    **TYPES,
    **{name: name for name in (*TYPES.values(), "int64", "uint64", "float16")},
    "half": "float16",
}
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_START = re.compile(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(?:comment|obj_info)(?:\s|$)")


@dataclass
class Element:
    name: str
    count: int
    properties: dict[str, np.dtype[Any]] = field(default_factory=dict)
    lists: list[str] = field(default_factory=list)  # properties whose length differs by row

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of a row without lists."""
        return np.dtype(list(self.properties.items()))

    @property
    def nbytes(self) -> int | None:
        """In a binary file; None if only reading the rows would tell."""
        return None if self.lists and self.count else self.count * self.dtype.itemsize


class Header(NamedTuple):
    elements: dict[str, Element]
    comments: list[str]
    is_ascii: bool
    newline: bytes
    size: int  # in bytes


def is_ply(head: bytes) -> bool:
    return _START.match(head) is not None


def parse_header(head: bytes, name: str) -> Header | None:
    """The header at the start of a PLY file, or None if `head` stops before its end."""
    start = _START.match(head)
    assert start
    # Binary rows may start with either byte of a line end, so the first line tells which to expect.
    newline = start[1]
    ending = rb"\r" if newline == b"\r" else rb"\r?\n"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*" + ending, head)
    if end is None:
        return None
    elements: dict[str, Element] = {}
    comments, encoding, element = [], None, None
    for number, line in enumerate(map(_text, head[start.end() : end.start()].splitlines()), 2):
        if keyword := _COMMENT.match(line):
            comments.append(line[keyword.end() :].strip(" \t"))
            continue
        refusal = partial(_refusal, name, number, line)
        match line.split():
            case []:
                pass
            case ["format", stated, _] if stated in _BYTE_ORDERS and encoding is None:
                encoding = stated
            case ["element", label, count] if re.fullmatch("[0-9]{1,30}", count):
                if label in elements:
                    raise refusal("repeats an element")
                element = elements[label] = Element(label, int(count))
            case ["property", "list", _, _, label] if element:
                element.lists.append(label)
            case ["property", kind, *words] if element and encoding and words:
                if kind not in _READ_TYPES:
                    raise refusal(f"has an unknown type; expected {', '.join(TYPES)}")
                if (label := " ".join(words)) in element.properties:
                    raise refusal("repeats a property; each needs its own name")
                dtype = np.dtype(_READ_TYPES[kind])
                element.properties[label] = dtype.newbyteorder(_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
            case _:
                raise refusal(
                    "is malformed or out of place; expected `format` with one of "
                    f"{', '.join(_BYTE_ORDERS)}, then `element NAME COUNT` and `property TYPE NAME`"
                )
    return Header(elements, comments, encoding == "ascii", newline, end.end())


def _refusal(name: str, number: int, line: str, fault: str) -> FormatError:
    return FormatError(f"{name}: line {number} of the PLY header, {brief(line)}, {fault}")


def _text(line: bytes) -> str:
    return line.decode(errors="replace")
