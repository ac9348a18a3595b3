"""Everything sogstream raises. An error is one line of plain text, so it pickles and prints."""

from typing import Self

from sogstream.spelling import Message
from sogstream.text import printable


class SogError(Exception):
    """The base of every failure of a source, a destination or a request.

    The message is one line that names the file and the cause, and holds no secret. An error
    pickles. It has no `__context__`, because other libraries' errors may hold credentials.

    Example:
        >>> try:
        ...     sogstream.open("missing.sog")
        ... except sogstream.SogError as error:
        ...     print(error)
        /...missing.sog: no such file or folder
    """

    def __init__(self, message: str) -> None:
        self.message = Message(message).map(printable)
        super().__init__(str(self.message))
        self.__suppress_context__ = True

    @property
    def __context__(self) -> BaseException | None:
        """Always None. Python would keep the error being handled here, even after `from None`.

        dask pickles the context along with the error, and other libraries' errors may hold
        credentials or fail to unpickle. The message already has the cause.
        """
        return None

    @__context__.setter
    def __context__(self, _: BaseException | None) -> None:
        pass

    def __str__(self) -> str:
        return str(self.args[0])

    def spelt_for_convert(self) -> Self:
        """Name `convert`'s keywords as the remedy. The error changes, and keeps its traceback."""
        self.args = (self.message.for_convert,)
        return self


class FormatError(SogError):
    """A file is damaged, or is not what its format asks for."""


class LimitError(SogError):
    """A file is larger or deeper than `Limits` allows, or than memory does."""


class SourceError(SogError):
    """A source could not be read, even after any retries."""


class NotFoundError(SourceError, FileNotFoundError):
    """A source, or a file of it, does not exist."""


class AccessError(SourceError, PermissionError):
    """A source refused to be read with these credentials."""


class ChangedError(SourceError):
    """A file was replaced after its scene was opened. Open the scene again."""


class DestinationError(SogError):
    """A destination could not be written."""


class ExistsError(DestinationError, FileExistsError):
    """A destination holds something that sogstream will not replace.

    `overwrite=True` replaces an earlier result, but never the scene's own source, nor a folder
    that holds other files.
    """


class OptionError(SogError, ValueError):
    """An argument has a value that cannot be used."""


class FieldError(OptionError, KeyError):
    """A scene has no field of this name."""


class MissingExtraError(SogError, ImportError):
    """An optional dependency is not installed. The message gives the install command.

    The extras are `xarray`, `dataframe`, `parquet`, `distributed`, `s3` and `geo`.
    """


class ClusterError(SogError):
    """A dask cluster could not finish a task, as when its workers die."""
