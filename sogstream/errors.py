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
    """A file is damaged, or is not what its format asks for.

    Example:
        >>> sogstream.open(b"no scene")
        Traceback (most recent call last):
        sogstream.errors.FormatError: ...
    """


class LimitError(SogError):
    """A file is larger or deeper than `Limits` allows, or than memory does.

    Example:
        >>> sogstream.open("assets/demo.sog", limits=sogstream.Limits(splats=1000))
        Traceback (most recent call last):
        sogstream.errors.LimitError: ... over the limit of 1,000; ...
    """


class SourceError(SogError):
    """A source could not be read, even after any retries.

    Example:
        >>> try:
        ...     sogstream.open("missing.sog")
        ... except sogstream.SourceError as error:
        ...     print(type(error).__name__)
        NotFoundError
    """


class NotFoundError(SourceError, FileNotFoundError):
    """A source, or a file of it, does not exist.

    Example:
        >>> sogstream.open("missing.sog")
        Traceback (most recent call last):
        sogstream.errors.NotFoundError: ...missing.sog: no such file or folder
    """


class AccessError(SourceError, PermissionError):
    """A source refused to be read with these credentials.

    Example:
        >>> try:
        ...     scene = sogstream.open("assets/demo.sog")
        ... except sogstream.AccessError:
        ...     print("pass credentials in storage_options")
    """


class ChangedError(SourceError):
    """A file was replaced after its scene was opened. Open the scene again.

    Example:
        >>> scene[:100].to_sog("live.sog")
        >>> live = sogstream.open("live.sog")
        >>> scene[:200].to_sog("live.sog", overwrite=True)
        >>> live.read()
        Traceback (most recent call last):
        sogstream.errors.ChangedError: ...
    """


class DestinationError(SogError):
    """A destination could not be written.

    Example:
        >>> scene[:100].to_ply("a.ply")
        >>> try:
        ...     scene.to_ply("a.ply/b.ply")
        ... except sogstream.DestinationError:
        ...     print("a.ply is not a folder")
        a.ply is not a folder
    """


class ExistsError(DestinationError, FileExistsError):
    """A destination holds something that sogstream will not replace.

    `overwrite=True` replaces an earlier result, but never the scene's own source, nor a folder
    that holds other files.

    Example:
        >>> scene[:100].to_ply("a.ply")
        >>> scene[:100].to_ply("a.ply")
        Traceback (most recent call last):
        sogstream.errors.ExistsError: ...overwrite=True...
    """


class OptionError(SogError, ValueError):
    """An argument has a value that cannot be used.

    Example:
        >>> scene.select(sh_bands=5)
        Traceback (most recent call last):
        sogstream.errors.OptionError: sh_bands is 5; expected 0 to 4
    """


class FieldError(OptionError, KeyError):
    """A scene has no field of this name.

    Example:
        >>> scene["mean"]
        Traceback (most recent call last):
        sogstream.errors.FieldError: ... has no field 'mean'; did you mean 'means'? ...
    """


class MissingExtraError(SogError, ImportError):
    """An optional dependency is not installed. The message gives the install command.

    The extras are `xarray`, `dataframe`, `parquet`, `distributed` and `s3`.

    Example:
        >>> try:
        ...     table = scene.to_dataframe()
        ... except sogstream.MissingExtraError:
        ...     table = scene.read()
    """


class ClusterError(SogError):
    """A dask cluster could not finish a task, as when its workers die.

    Example:
        >>> try:
        ...     scene.to_zarr("demo.zarr")
        ... except sogstream.ClusterError:
        ...     scene.to_zarr("demo.zarr")  # writes only what is missing
    """
