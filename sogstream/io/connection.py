"""The way to the local disk or another of fsspec's filesystems. It survives forks and pickles."""

from __future__ import annotations

import os
import posixpath
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import fsspec
import numpy as np

from sogstream.errors import AccessError, MissingExtraError, NotFoundError, SogError, SourceError
from sogstream.extras import require
from sogstream.io.filesystem import Data, Fetched, FileSystem, check_size
from sogstream.redaction import describe, without_misplaced_secrets, without_secrets

_OBJECT_STORES = {"s3", "gs", "abfs", "hf", "memory", "oss", "oci"}
_SERVER_ATTRIBUTES = ("host", "port", "username", "account_name", "endpoint", "base_url", "base")


def _forget_the_event_loop() -> None:
    """Its thread does not survive a fork. Newer versions of fsspec see to this themselves."""
    if module := sys.modules.get("fsspec.asyn"):
        module.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_event_loop)


def protocols_of(filesystem: object) -> set[str]:
    protocol = getattr(filesystem, "protocol", ())
    return {protocol} if isinstance(protocol, str) else set(protocol)


class Connection(FileSystem):
    """A URL and its options. Each process asks fsspec for a filesystem of its own."""

    lists_stamps = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self.options = url, dict(options)
        filesystem, self.path = self._connect()
        # By process. A parent's is kept, because closing it here would close it there too.
        self._opened = {os.getpid(): filesystem}
        self.identity, self.protocols = filesystem.storage_options, protocols_of(filesystem)
        self.is_object_store = bool(self.protocols & _OBJECT_STORES)
        self.in_process = "memory://" in url
        link, chained, self._rest = url.partition("::")
        self._rest = chained + self._rest
        link = link.rstrip("/")
        # fsspec's own names drop the host.
        path = self.path.lstrip("/")
        known = link.endswith(path) and "://" in link.removesuffix(path)
        self._start = link.removesuffix(path) if known else f"{link.partition(':')[0]}://"
        if self.path and not (self.is_object_store or chained):  # else fsspec would not find `a//b`
            self.path = posixpath.normpath(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}

    # Names

    def url(self, path: str) -> str:
        separator = "" if self._start.endswith("/") else "/"
        return f"{self._start}{separator}{path.lstrip('/')}{self._rest}"

    def name(self, path: str) -> str:
        return without_secrets(self.url(path))

    def address(self, path: str) -> str:
        return self._server() + posixpath.normpath(f"/{path.lstrip('/')}")

    def _server(self) -> str:
        """What tells this filesystem from another of its kind, without any secret."""
        filesystem = self.fs
        given = filesystem.storage_options
        marks = [given.get(name) or getattr(filesystem, name, None) for name in _SERVER_ATTRIBUTES]
        # These two may take their endpoint from the environment.
        if "s3" in self.protocols:
            marks.append(filesystem.s3.meta.endpoint_url)
        if "abfs" in self.protocols:
            marks.append(filesystem.service_client.url)
        named = [str(mark) for mark in marks if isinstance(mark, str | int)]
        return without_secrets(" ".join([min(self.protocols), *named, self._rest]))

    # Reading

    def info(self, path: str) -> Mapping[str, Any]:
        self.fs.invalidate_cache()
        return self.fs.info(path)  # type: ignore[no-any-return]

    def read_whole(self, path: str, limit: int) -> Fetched:
        if "s3" in self.protocols:  # a range saves asking for the size first
            data = self.read_range(path, 0, limit + 1)
            check_size(self.name(path), len(data), limit)
            return Fetched(data, len(data))
        size, stamp = self.entry(path)
        check_size(self.name(path), size or 0, limit)
        return Fetched(self.read_range(path, 0, size or 0), size or 0, stamp)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        size, stamp = self.entry(path)
        span = range(size or 0)[start:stop]
        return Fetched(self.read_range(path, span.start, span.stop), size or 0, stamp)

    def read_range(self, path: str, start: int, stop: int) -> Data:
        if stop <= start:
            return b""
        try:
            return self.fs.cat_file(path, start=start, end=stop)  # type: ignore[no-any-return]
        except Exception as error:
            if "range is not satisfiable" in str(error):  # it starts past the end
                return b""
            raise

    # Connecting

    @property
    def fs(self) -> Any:
        if (process := os.getpid()) not in self._opened:
            self._opened.setdefault(process, self._connect()[0])  # of two threads, the first wins
        return self._opened[process]

    def using(self) -> AbstractContextManager[Any]:
        filesystem = self.fs
        return nullcontext(filesystem) if self.is_local or filesystem.async_impl else self._turn()

    @contextmanager
    def _turn(self) -> Iterator[Any]:
        """SFTP, FTP, tar and their like have one handle, so threads take turns."""
        with _lock_of(filesystem := self.fs):
            if filesystem is self.fs and self._has_hung_up(filesystem):
                filesystem.clear_instance_cache()
                self._opened[os.getpid()] = self._connect()[0]
            with _lock_of(self.fs):
                yield self.fs

    def _has_hung_up(self, filesystem: Any) -> bool:
        """Servers drop idle clients, and fsspec may then take a folder for an empty one."""
        with suppress(Exception):
            if "ftp" in self.protocols:
                filesystem.ftp.voidcmd("NOOP")
            elif "sftp" in self.protocols:
                filesystem.ftp.normalize(".")
            return False
        return True

    def _connect(self) -> tuple[Any, str]:
        if self._url.startswith(("s3://", "s3a://")):
            require("s3")
        try:
            filesystem, path = fsspec.url_to_fs(self._url, **self.options)
        except Exception as error:
            failure = _failure_to_connect(without_secrets(self._url), error, self.options)
        else:
            return filesystem, str(path).rstrip("/")
        raise failure  # out here, the other library's error and its secrets are not chained to it


def _lock_of(filesystem: Any) -> threading.RLock:
    name = f"_sogstream_turn_{os.getpid()}"  # a fork may copy a lock that is held
    return vars(filesystem).setdefault(name, threading.RLock())  # type: ignore[no-any-return]


def _failure_to_connect(name: str, error: Exception, options: Mapping[str, Any]) -> SogError:
    if isinstance(error, ValueError) and str(error).startswith("Port "):  # it quotes the password
        return SourceError(f"{name} is not a valid URL; a password in one must be percent-encoded")
    said = f"{name}: {describe(error, options)}"
    if isinstance(error, ImportError):
        return MissingExtraError(said)
    if isinstance(error, FileNotFoundError):  # the archive in a chain
        return NotFoundError(said)
    is_login = type(error).__name__ in ("error_perm", "AuthenticationException")  # FTP's, SFTP's
    return (AccessError if is_login or isinstance(error, PermissionError) else SourceError)(said)


class Disk(Connection):
    is_local = True
    remote = lists_stamps = False

    def __init__(self) -> None:
        super().__init__("file:///", {})

    def url(self, path: str) -> str:
        return path

    def name(self, path: str) -> str:
        """A path that leads nowhere may be a URL that has lost its scheme."""
        is_plain = not ("@" in path or "?" in path) or os.path.lexists(path)
        return path if is_plain else without_misplaced_secrets(path)

    def address(self, path: str) -> str:
        return os.path.normcase(os.path.realpath(path)).replace(os.sep, "/")

    def read_range(self, path: str, start: int, stop: int) -> Data:
        """fsspec's file would make twice the system calls, and each waits for the GIL again."""
        buffer = np.empty(max(0, stop - start), np.uint8).data  # its huge pages fault far less
        with open(path, "rb", buffering=0) as file:
            filled = 0
            if start:
                file.seek(start)
            while filled < len(buffer) and (count := file.readinto(buffer[filled:])):
                filled += count
        return buffer[:filled]
