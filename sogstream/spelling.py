"""Messages whose remedies are in the caller's own terms.

A method of a Scene, `convert` and the command line have different words for one option. A message
carries all three, so its text, which may hold any path, is never searched or rewritten.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Self


class Message(str):
    """Text as a Scene's caller reads it. `+` keeps its other spellings; an f-string drops them."""

    for_convert: str
    for_the_shell: str

    def __new__(cls, text: str, for_convert: str = "", for_the_shell: str = "") -> Self:
        message = super().__new__(cls, text)
        message.for_convert = for_convert or getattr(text, "for_convert", str(text))
        message.for_the_shell = for_the_shell or getattr(text, "for_the_shell", str(text))
        return message

    def __add__(self, other: str) -> Message:
        after = Message(other)
        return Message(
            f"{self}{after}",
            self.for_convert + after.for_convert,
            self.for_the_shell + after.for_the_shell,
        )

    def __radd__(self, other: str) -> Message:
        return Message(other) + self

    def map(self, function: Callable[[str], str]) -> Message:
        return Message(*map(function, (str(self), self.for_convert, self.for_the_shell)))


def option(name: str, value: object = True, *, call: str = "") -> Message:
    """A keyword of `convert` with its value. `call` is a Scene's way, if that is another."""
    keyword = f"{name}={value}"
    shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return Message(call or keyword, keyword, flag(name) + ("" if value is True else f" {shown}"))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def for_the_shell(text: str) -> str:
    return Message(text).for_the_shell


OVERWRITE = option("overwrite")
RECURSIVE = Message("recursive=True", for_the_shell="-r")
FORMATS_TO_FIND = Message("formats=[...]", for_the_shell="--from")
SOME_FIELDS = Message("select([...])", "fields=[...]", "--fields")
STORAGE_OPTIONS = Message("storage_options", for_the_shell="--storage-options")
DEST_STORAGE_OPTIONS = Message("dest_storage_options", for_the_shell="--dest-storage-options")
