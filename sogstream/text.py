"""Text from a scene, made safe to show."""

import reprlib

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def printable(text: str) -> str:
    """Escape line breaks, terminal controls and whatever else does not print as itself."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def brief(value: object) -> str:
    """A repr short enough for a message, however large the value is."""
    return _BRIEF.repr(value)


def byte_size(count: float) -> str:
    """A number of bytes as people write it: 68.2 MB."""
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"
