"""What a user passed as a source, as a place. Each backend is imported only when it is needed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast
from urllib.parse import unquote

from sogstream.errors import NotFoundError, OptionError, SogError
from sogstream.limits import Limits
from sogstream.redaction import without_secrets
from sogstream.sources.archive import Archive, ZipPlace
from sogstream.sources.files import Place
from sogstream.sources.local import BytesPlace, LocalPlace

if TYPE_CHECKING:
    from zarr.abc.store import Store

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Store | Place"
StorageOptions: TypeAlias = Mapping[str, Any] | None

_PROTOCOL = re.compile(r"([a-z][a-z0-9+_-]+)(://|::)", re.IGNORECASE)
_HTTP = ("http", "https")
_CACHES = ("simplecache", "filecache")


def locate(source: Source, storage_options: StorageOptions, limits: Limits) -> Place:
    if isinstance(source, Place):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return BytesPlace(bytes(source))
    if (path := local_path(source)) is not None:
        return LocalPlace(path)
    if isinstance(source, str):
        return _locate_url(source, storage_options or {}, limits)
    from zarr.abc.store import Store

    from sogstream.sources.zarr_store import ZarrPlace

    if not isinstance(source, Store):
        hint = "; open_many takes a list" if isinstance(source, list | tuple) else ""
        raise TypeError(f"expected a path, a URL or bytes, not {type(source).__name__}{hint}")
    return ZarrPlace(source)


def locate_many(
    sources: Source | Iterable[Source],
    storage_options: StorageOptions,
    limits: Limits,
    *,
    lenient: bool = False,
) -> list[Place]:
    """Sources and globs, expanded. With `lenient`, one that fails does so only when it is read."""
    single = isinstance(sources, str | bytes | bytearray | memoryview) or not isinstance(
        sources, Iterable
    )
    places: list[Place] = []
    for source in cast("Iterable[Source]", [sources] if single else sources):
        try:
            pattern = locate(source, storage_options, limits)
            if not (found := pattern.matches()):
                raise NotFoundError(f"{pattern.name}: no file matches")
            places += found
        except SogError as error:
            if not lenient:
                raise
            places.append(FailedPlace(without_secrets(str(source)), error))
    if not places:
        raise OptionError("the list of scenes is empty")
    return places


class FailedPlace(BytesPlace):
    """An empty place that raises, when it is read, what went wrong in locating it."""

    def __init__(self, name: str, error: SogError) -> None:
        super().__init__(b"")
        self.name, self._error = name, error

    def read(self, limit: int) -> NoReturn:
        raise self._error

    def read_range(self, start: int, stop: int | None) -> NoReturn:
        raise self._error


def local_path(name: object) -> str | None:
    """The path on this machine that a name, or a Zarr `LocalStore`, stands for."""
    if type(name).__name__ == "LocalStore":
        name = getattr(name, "root", None)
    if isinstance(name, os.PathLike):
        return os.path.expanduser(os.fsdecode(name))
    if not isinstance(name, str):
        return None
    match = _PROTOCOL.match(name)
    if match is None or os.path.lexists(name):
        return os.path.expanduser(name)
    if match[0].lower() not in ("file://", "local://"):
        return None
    path = os.path.expanduser(name[match.end() :].removeprefix("localhost"))
    return path if os.path.lexists(path) else unquote(path)  # fsspec does not quote; pathlib does


def _locate_url(url: str, options: Mapping[str, Any], limits: Limits) -> Place:
    protocol = re.split("://|::", url, maxsplit=1)[0].lower()
    if protocol in _HTTP:  # before chains: a query may hold "::"
        from sogstream.sources.http import HttpPlace
        from sogstream.sources.http_client import Client, check_url

        check_url(url)
        return HttpPlace(url, Client(_own_options(options, *_HTTP)))
    link, chained, rest = url.partition("::")
    if chained and protocol in ("zip", *_CACHES):
        others = {key: value for key, value in options.items() if key != protocol}
        if protocol == "zip":
            outer = locate(rest, others, limits).as_file()
            return ZipPlace(Archive(outer, limits), link.partition("://")[2])
        from sogstream.sources.cached import CachedPlace

        own = _options_under(options, protocol)
        if "cache_storage" in others:
            own["cache_storage"] = others.pop("cache_storage")
        return CachedPlace(locate(rest, others, limits), protocol, own)
    if chained and re.search("(^|::)https?://", rest, re.IGNORECASE):
        raise OptionError(
            f"{protocol}:: cannot be chained to an HTTP URL; zip, simplecache and filecache can"
        )
    from sogstream.sources.filesystem import FsspecPlace, connect

    return FsspecPlace(*connect(url, options if chained else _own_options(options, protocol)))


def _own_options(options: Mapping[str, Any], *protocols: str) -> dict[str, Any]:
    """Options may be given as they are, or under their protocol's name as in a chain."""
    own = {key: value for key, value in options.items() if key not in protocols}
    for protocol in protocols:
        own.update(_options_under(options, protocol))
    return own


def _options_under(options: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    if not isinstance(own := options.get(protocol) or {}, Mapping):
        raise OptionError(f"storage_options: expected `{protocol}` to map names to values")
    return dict(own)
