"""What a user passed as a source or a destination, as a Location."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast
from urllib.parse import unquote

from sogstream.errors import DestinationError, NotFoundError, OptionError, SogError, SourceError
from sogstream.io import buckets, file_objects
from sogstream.io.connection import (
    Connection,
    Disk,
    Ftp,
    Sftp,
    WebDav,
    open_filesystem,
    protocols_of,
)
from sogstream.io.copies import CachedFiles
from sogstream.io.filesystem import BytesFile, Unreachable
from sogstream.io.location import Location, rooted
from sogstream.io.zip_files import zip_root
from sogstream.limits import Limits
from sogstream.redaction import without_misplaced_secrets, without_secrets
from sogstream.spelling import DEST_STORAGE_OPTIONS, STORAGE_OPTIONS

if TYPE_CHECKING:
    from zarr.abc.store import Store

Destination: TypeAlias = "str | os.PathLike[str] | IO[bytes] | Location"
StoreDestination: TypeAlias = "Destination | Store"
Source: TypeAlias = "StoreDestination | bytes | bytearray | memoryview"
StorageOptions: TypeAlias = Mapping[str, Any] | None

_PROTOCOL = re.compile(r"([a-z][a-z0-9+_-]+)(://|::)", re.IGNORECASE)
_HTTP = ("http", "https")
_CACHES = ("simplecache", "filecache")
_DISK = Disk()
# The filesystems that differ from a plain Connection, by one of fsspec's names for each.
_CONNECTIONS: dict[str, type[Connection]] = {
    "s3": buckets.S3,
    "gs": buckets.Gcs,
    "abfs": buckets.Azure,
    "hf": buckets.HuggingFace,
    "memory": buckets.Bucket,
    "oci": buckets.Bucket,
    "oss": buckets.Bucket,
    "ftp": Ftp,
    "sftp": Sftp,
    "webdav": WebDav,
}


def locate(source: Source, storage_options: StorageOptions, limits: Limits) -> Location:
    if isinstance(source, Location):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return Location(BytesFile(bytes(source)), "")
    if file_objects.is_file_object(source):
        return file_objects.read_whole(source, limits)
    if (path := local_path(source)) is not None:
        return _on_disk(path)
    if isinstance(source, str):
        return _locate_url(source, storage_options or {}, limits)
    return _locate_store(source, "a path, a URL, bytes or a file object")


def locate_destination(target: StoreDestination, storage_options: StorageOptions) -> Location:
    if isinstance(target, Location):
        return target
    if getattr(target, "read_only", False):
        raise DestinationError(f"the {type(target).__name__} is read-only")
    if (path := local_path(target)) is not None:
        return _on_disk(os.path.realpath(path))
    if not isinstance(target, str):
        return _locate_store(target, "a path, a URL or a Zarr store")
    if (cache := _protocol(target)) in _CACHES:  # a cache would only delay the writing
        options = {key: value for key, value in (storage_options or {}).items() if key != cache}
        return locate_destination(target.partition("::")[2], options)
    if target.lower().startswith(("http://", "https://")):
        raise DestinationError(f"{without_secrets(target)} cannot be written: HTTP is read-only")
    try:
        connection = _connect(target, storage_options or {})
    except SourceError as error:
        raise DestinationError(error.message) from None
    location = Location(connection, connection.path)
    location.writing(lambda _: connection.check_is_writable(location.path))
    return location


def locate_many(
    sources: Source | Iterable[Source],
    storage_options: StorageOptions,
    limits: Limits,
    *,
    lenient: bool = False,
) -> list[Location]:
    """Sources and globs, expanded. With `lenient`, a bad source fails only when it is read."""
    locations: list[Location] = []
    for source in as_list(sources):
        try:
            pattern = locate(source, storage_options, limits)
            if not (found := pattern.matches()):
                raise NotFoundError(f"{pattern.name}: no file matches")
            locations += found
        except SogError as error:
            if not lenient:
                raise
            locations.append(
                Location(Unreachable(without_misplaced_secrets(str(source)), error), "")
            )
    return locations


def check_options_are_used(
    sources: Iterable[object], reading: StorageOptions, destination: object, writing: StorageOptions
) -> None:
    """Refuse options that were meant for the other side, which would use the default endpoint."""
    is_read = any(_takes(source, reading or {}) for source in sources)
    is_remote = _takes(destination, writing or {})
    if reading and not is_read and is_remote and writing is None:
        raise OptionError(
            STORAGE_OPTIONS + " is for reading, and no source uses it; "
            "for the destination, pass " + DEST_STORAGE_OPTIONS
        )
    if writing and not is_remote and is_read and reading is None:
        raise OptionError(
            DEST_STORAGE_OPTIONS + " is for writing, and the destination does not use it; "
            "for the source, pass " + STORAGE_OPTIONS
        )


def _takes(name: object, options: Mapping[str, Any]) -> bool:
    """Whether locating a name hands any of these options to a filesystem."""
    if not isinstance(name, str) or local_path(name) is not None:
        return False
    if (protocol := _protocol(name)) in ("zip", *_CACHES) and "::" in name:
        is_for_link = protocol in options or "cache_storage" in options
        return is_for_link or _takes(name.partition("::")[2], options)
    if protocol in _HTTP:  # which ignores the options of other filesystems
        from sogstream.io.http_client import OPTIONS

        return not {*OPTIONS, *_HTTP}.isdisjoint(options)
    return protocol != "memory"


def as_list(sources: Source | Iterable[Source]) -> list[Source]:
    single = isinstance(sources, str | bytes | bytearray | memoryview) or hasattr(sources, "read")
    listed = [sources] if single or not isinstance(sources, Iterable) else list(sources)
    if not listed:
        raise OptionError("the list of scenes is empty")
    return cast("list[Source]", listed)


def local_path(name: object) -> str | None:
    """Return the local path that a name stands for, or None if the name is not local."""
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
    if os.name == "nt":
        path = re.sub(r"^/(?=[A-Za-z]:)", "", path)
    return path if os.path.lexists(path) else unquote(path)  # fsspec does not quote; pathlib does


def _on_disk(path: str) -> Location:
    """The path is made absolute, so that a later chdir or a worker's folder changes nothing."""
    absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    return Location(_DISK, rooted(absolute.replace(os.sep, "/").rstrip("/")))


def _locate_store(store: object, expected: str) -> Location:
    from zarr.abc.store import Store

    from sogstream.io.zarr_files import ZarrFiles, path_on_disk

    if not isinstance(store, Store):
        hint = "; open_many takes a list" if isinstance(store, list | tuple) else ""
        raise TypeError(f"expected {expected}, not {type(store).__name__}{hint}")
    path = path_on_disk(store)
    return Location(ZarrFiles(store), "") if path is None else _on_disk(os.path.realpath(path))


def _locate_url(url: str, options: Mapping[str, Any], limits: Limits) -> Location:
    protocol = _protocol(url)
    if protocol in _HTTP:  # before chains: a query may hold "::"
        from sogstream.io.http import http_location

        return http_location(url, _options_for(options, *_HTTP))
    link, chained, rest = url.partition("::")
    if chained and protocol in ("zip", *_CACHES):
        others = {key: value for key, value in options.items() if key != protocol}
        if protocol == "zip":
            root = zip_root(locate(rest, others, limits), limits)
            return root.child(link.partition("://")[2].strip("/"))
        chosen = _options_under(options, protocol)
        if "cache_storage" in others:
            chosen["cache_storage"] = others.pop("cache_storage")
        origin = locate(rest, others, limits)
        return Location(CachedFiles(origin, protocol, chosen), origin.path)
    if chained and re.search("(^|::)https?://", rest, re.IGNORECASE):
        raise OptionError(
            f"{protocol}:: cannot be chained to an HTTP URL; zip, simplecache and filecache can"
        )
    if chained and (path := local_path(rest)) is not None:  # an archive on this machine
        url = f"{link}::{_on_disk(path).path}"
    connection = _connect(url, options)
    return Location(connection, connection.path)


def _connect(url: str, options: Mapping[str, Any]) -> Connection:
    if "::" not in url:
        options = _options_for(options, _protocol(url))
    filesystem, path = open_filesystem(url, options)
    known = (kind for name, kind in _CONNECTIONS.items() if name in protocols_of(filesystem))
    return next(known, Connection)(url, options, filesystem, path)


def _protocol(url: str) -> str:
    return re.split("://|::", url, maxsplit=1)[0].lower()


def _options_for(options: Mapping[str, Any], *protocols: str) -> dict[str, Any]:
    """Return a protocol's options, given at the top level or under the protocol's name."""
    chosen = {key: value for key, value in options.items() if key not in protocols}
    for protocol in protocols:
        chosen.update(_options_under(options, protocol))
    return chosen


def _options_under(options: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    if not isinstance(chosen := options.get(protocol) or {}, Mapping):
        raise OptionError(STORAGE_OPTIONS + f": expected `{protocol}` to map names to values")
    return dict(chosen)
