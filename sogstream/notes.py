"""What a step guessed, did or left out. It is logged, and a conversion reports it too."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sogstream.text import printable

_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    logging.getLogger("sogstream").info("%s", printable(text))
    if (notes := _notes.get()) is not None and printable(text) not in notes:
        notes.append(printable(text))


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)
