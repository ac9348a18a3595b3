"""What is wrong with a scene, or worth knowing about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from sogstream.errors import SogError
from sogstream.spelling import Message
from sogstream.text import printable


@dataclass(frozen=True)
class Finding:
    """One result of `validate`.

    Attributes:
        severity: An `error` stops the scene, or a field of it, from being read; a `note` does not.
        message: One line that names the file and the cause.

    Example:
        >>> [finding] = sogstream.validate("missing.sog")
        >>> print(finding)
        error: ...missing.sog: no such file or folder
    """

    severity: Literal["error", "note"]
    message: str

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}"


class Findings:
    """Lets `open` and `validate` share checks: `open` stops at an error, and `validate` goes on."""

    def __init__(self, *, go_on: bool = False) -> None:
        self._go_on = go_on
        self.found: list[Finding] = []

    @contextmanager
    def check(self) -> Iterator[None]:
        try:
            yield
        except SogError as error:
            if not self._go_on:
                raise
            self.found.append(Finding("error", error.message))

    def error_when_read(self, message: str) -> None:
        """An error in one field, which does not stop the scene from opening."""
        self.found.append(Finding("error", Message(message).map(printable)))

    def note(self, message: str) -> None:
        self.found.append(Finding("note", Message(message).map(printable)))
