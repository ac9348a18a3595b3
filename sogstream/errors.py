"""Everything sogstream raises. An error is one line of plain text, so it pickles and prints."""

from sogstream.text import printable


class SogError(Exception):
    """The base of every failure of a source, a destination or a request."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))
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


class FormatError(SogError):
    """A file is damaged, or is not what the format asks for."""


class LimitError(SogError):
    """A file is larger or deeper than `Limits` allows, or than memory does."""


class SourceError(SogError):
    """A source could not be read."""


class NotFoundError(SourceError, FileNotFoundError):
    """A source, or a file of it, does not exist."""


class AccessError(SourceError, PermissionError):
    """A source refused to be read with these credentials."""


class ChangedError(SourceError):
    """A file was replaced after its scene was opened."""


class DestinationError(SogError):
    """A destination could not be written."""


class ExistsError(DestinationError, FileExistsError):
    """A destination holds something that sogstream will not replace."""


class OptionError(SogError, ValueError):
    """An argument has a value that cannot be used."""


class FieldError(OptionError, KeyError):
    """A scene has no field of this name."""


class MissingExtraError(SogError, ImportError):
    """An optional dependency is not installed."""


class ClusterError(SogError):
    """A cluster could not finish a task."""
