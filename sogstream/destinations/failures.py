"""Other libraries' errors as `DestinationError`s that hold no secret."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from sogstream.errors import DestinationError, SogError
from sogstream.redaction import describe

T = TypeVar("T")


def attempt(name: str, options: Mapping[str, object], action: Callable[[], T]) -> T:
    try:
        return action()
    except (SogError, MemoryError):
        raise
    except Exception as error:
        failure = DestinationError(f"{name} cannot be written: {describe(error, options)}")
    raise failure  # out here, the other error and its secrets are not chained to it
