"""The way to one of fsspec's filesystems, which a fork or a pickle does not break."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import fsspec

from sogstream.errors import AccessError, MissingExtraError, NotFoundError, SogError, SourceError
from sogstream.extras import require
from sogstream.redaction import describe, without_secrets

# A file appears there whole or not at all, and there are no folders.
_OBJECT_STORES = {"s3", "gs", "abfs", "hf", "memory", "oss", "oci"}
_SERVER_ATTRIBUTES = ("host", "port", "username", "account_name", "endpoint", "base_url")


def _forget_the_event_loop() -> None:
    """Its thread does not survive a fork. Newer versions of fsspec see to this themselves."""
    if module := sys.modules.get("fsspec.asyn"):
        module.reset_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_event_loop)


def protocols_of(filesystem: object) -> set[str]:
    protocol = getattr(filesystem, "protocol", ())
    return {protocol} if isinstance(protocol, str) else set(protocol)


def _kind_of(error: Exception) -> type[SogError]:
    """What a failure to connect is raised as."""
    if isinstance(error, ImportError):
        return MissingExtraError
    if isinstance(error, FileNotFoundError):  # the archive in a chain
        return NotFoundError
    is_login = type(error).__name__ in ("error_perm", "AuthenticationException")  # FTP's, SFTP's
    return AccessError if is_login or isinstance(error, PermissionError) else SourceError


class Connection:
    """A URL and its options. Each process asks fsspec for a filesystem of its own."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self.options = url, dict(options)
        self._opened: dict[int, Any] = {}  # by process
        self.path = self._connect()
        self.protocols = protocols_of(self.filesystem)
        self.is_local = "file" in self.protocols and "::" not in url
        self.is_object_store = bool(self.protocols & _OBJECT_STORES)
        self.stays_connected = bool(self.protocols & {"ftp", "sftp", "smb"})
        self.in_process = "memory://" in url
        link, chained, self._rest = url.partition("::")
        self._rest = chained + self._rest
        link = link.rstrip("/")
        # fsspec's own names drop the host.
        path = self.path.lstrip("/")
        known = link.endswith(path) and "://" in link.removesuffix(path)
        self._start = link.removesuffix(path) if known else f"{link.partition(':')[0]}://"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}

    @property
    def filesystem(self) -> Any:
        if os.getpid() not in self._opened:
            self._connect()
        return self._opened[os.getpid()]

    def turn(self, filesystem: Any) -> AbstractContextManager[object]:
        """SFTP, FTP, tar and their like have one handle, so threads take turns."""
        if self.is_local or filesystem.async_impl:
            return nullcontext()
        name = f"_sogstream_turn_{os.getpid()}"  # a fork may copy a lock that is held
        lock: threading.RLock = vars(filesystem).setdefault(name, threading.RLock())
        return lock

    def reconnect(self, failed: Any) -> None:
        """Replace a filesystem that has failed, unless another thread has done so."""
        with self.turn(failed):
            if self.filesystem is failed:
                failed.clear_instance_cache()
                self._connect()

    def url(self, path: str) -> str:
        """What opens this path again. It may hold a password."""
        if self.is_local:
            return path
        separator = "" if self._start.endswith("/") else "/"
        return f"{self._start}{separator}{path.lstrip('/')}{self._rest}"

    @property
    def server(self) -> str:
        """What tells this filesystem from another of its kind, without any secret."""
        filesystem = self.filesystem
        given = filesystem.storage_options
        marks = [given.get(name) or getattr(filesystem, name, None) for name in _SERVER_ATTRIBUTES]
        if "s3" in self.protocols:  # its endpoint may come from the environment
            marks.append(filesystem.s3.meta.endpoint_url)
        named = [str(mark) for mark in marks if isinstance(mark, str | int)]
        return without_secrets(" ".join([min(self.protocols), *named, self._rest]))

    def _connect(self) -> str:
        if self._url.startswith(("s3://", "s3a://")):
            require("s3")
        try:
            filesystem, path = fsspec.url_to_fs(self._url, **self.options)
        except Exception as error:
            cause = describe(error, self.options)
            failure = _kind_of(error)(f"{without_secrets(self._url)}: {cause}")
        else:
            # A parent's filesystem is kept, because closing it here would close it there too.
            self._opened[os.getpid()] = filesystem
            return str(path).rstrip("/")
        raise failure  # out here, the other library's error and its secrets are not chained to it
