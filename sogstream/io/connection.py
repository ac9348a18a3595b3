"""The local disk and fsspec's other filesystems, in a form that survives forks and pickles."""

from __future__ import annotations

import errno
import os
import posixpath
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import fsspec
import numpy as np

from sogstream.errors import AccessError, MissingExtraError, NotFoundError, SogError, SourceError
from sogstream.extras import require
from sogstream.io.filesystem import Data, Entry, Fetched, FileSystem, check_size
from sogstream.private_names import reset_fsspec_loop
from sogstream.redaction import describe, without_misplaced_secrets, without_secrets

_SERVER_ATTRIBUTES = ("host", "port", "username", "account_name", "endpoint", "base_url", "base")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset_fsspec_loop)


def protocols_of(filesystem: object) -> set[str]:
    protocol = getattr(filesystem, "protocol", ())
    return {protocol} if isinstance(protocol, str) else set(protocol)


def open_filesystem(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    if url.startswith(("s3://", "s3a://")):
        require("s3")
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except Exception as error:
        failure = _failure_to_connect(without_secrets(url), error, options)
    else:
        return filesystem, str(path).rstrip("/")
    raise failure  # outside `except`, so that no error with secrets is chained to this one


def _failure_to_connect(name: str, error: Exception, options: Mapping[str, Any]) -> SogError:
    if isinstance(error, ValueError) and str(error).startswith("Port "):  # quotes the password
        return SourceError(f"{name} is not a valid URL; a password in one must be percent-encoded")
    message = f"{name}: {describe(error, options)}"
    if isinstance(error, ImportError):
        return MissingExtraError(message)
    if isinstance(error, FileNotFoundError):  # the archive in a chain
        return NotFoundError(message)
    is_login = type(error).__name__ in ("error_perm", "AuthenticationException")  # FTP's, SFTP's
    return (AccessError if is_login or isinstance(error, PermissionError) else SourceError)(message)


class Connection(FileSystem):
    """A URL and its options. Each process asks fsspec for a separate filesystem."""

    is_object_store = False

    def __init__(self, url: str, options: Mapping[str, Any], filesystem: Any, path: str) -> None:
        self._url, self.options, self.path = url, dict(options), path
        # By process id. A fork keeps its parent's entry: closing that would disconnect both.
        self._opened = {os.getpid(): filesystem}
        self.identity = filesystem.storage_options
        self.in_process = "memory://" in url
        link, chained, rest = url.partition("::")
        self._chain = chained + rest
        # fsspec's own names drop the host, so the text before the path is kept from the URL.
        link, path = link.rstrip("/"), path.lstrip("/")
        known = link.endswith(path) and "://" in link.removesuffix(path)
        self._prefix = link.removesuffix(path) if known else f"{link.partition(':')[0]}://"
        if self.path and not (self.is_object_store or chained):  # fsspec would not find `a//b`
            self.path = posixpath.normpath(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}

    # Connecting

    @property
    def fs(self) -> Any:
        if (process := os.getpid()) not in self._opened:
            # If two threads connect at once, the first connection is kept.
            self._opened.setdefault(process, open_filesystem(self._url, self.options)[0])
        return self._opened[process]

    def using(self) -> AbstractContextManager[Any]:
        filesystem = self.fs
        return nullcontext(filesystem) if self.is_local or filesystem.async_impl else self._locked()

    @contextmanager
    def _locked(self) -> Iterator[Any]:
        """SFTP, FTP, tar and their like have one handle, so threads take turns."""
        with _lock_of(filesystem := self.fs):
            if filesystem is self.fs:
                try:
                    self._ping()
                except Exception:
                    filesystem.clear_instance_cache()
                    self._opened[os.getpid()] = open_filesystem(self._url, self.options)[0]
            with _lock_of(self.fs):
                yield self.fs

    def _ping(self) -> None:
        """Fail if the server has hung up, after which fsspec may find every folder empty."""

    def forget_listings(self) -> None:
        self.fs.invalidate_cache()

    def check_is_writable(self, path: str) -> None:
        """Refuse a destination where half a file would show."""

    # Names

    def url(self, path: str) -> str:
        separator = "" if self._prefix.endswith("/") else "/"
        return f"{self._prefix}{separator}{path.lstrip('/')}{self._chain}"

    def name(self, path: str) -> str:
        return without_secrets(self.url(path))

    def address(self, path: str) -> str:
        filesystem = self.fs
        given = filesystem.storage_options
        marks = [given.get(name) or getattr(filesystem, name, None) for name in _SERVER_ATTRIBUTES]
        named = [str(mark) for mark in (*marks, self._endpoint()) if isinstance(mark, str | int)]
        server = without_secrets(" ".join([min(protocols_of(filesystem)), *named, self._chain]))
        return server + posixpath.normpath(f"/{path.lstrip('/')}")

    def _endpoint(self) -> str | None:
        """The server's URL, for a filesystem that may take it from the environment."""
        return None

    # Reading

    def info(self, path: str) -> Mapping[str, Any]:
        self.forget_listings()
        return self.fs.info(path)  # type: ignore[no-any-return]

    def stamps(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        self.forget_listings()
        listed = {details["name"].lstrip("/"): details for details in self.fs.ls(folder, True)}
        paths = {name: self.join(folder, name).lstrip("/") for name in names}
        return {name: Entry.of(listed[at]).stamp for name, at in paths.items() if at in listed}

    def read_whole(self, path: str, limit: int) -> Fetched:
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
            if starts_past_the_end(error):
                return b""
            raise

    def read_stamped(self, path: str, start: int, stop: int) -> Fetched:
        return self._stamped(path, self.read_range(path, start, stop))

    def _stamped(self, path: str, data: Data) -> Fetched:
        size, stamp = self.entry(path)
        return Fetched(data, size or 0, stamp)


def starts_past_the_end(error: Exception) -> bool:
    return "range is not satisfiable" in str(error) or getattr(error, "status_code", 0) == 416


def _lock_of(filesystem: Any) -> threading.RLock:
    name = f"_sogstream_lock_{os.getpid()}"  # a fork may copy a lock that is held
    return vars(filesystem).setdefault(name, threading.RLock())  # type: ignore[no-any-return]


class Disk(Connection):
    is_local, remote = True, False

    def __init__(self) -> None:
        super().__init__("file:///", {}, *open_filesystem("file:///", {}))

    def url(self, path: str) -> str:
        return path

    def name(self, path: str) -> str:
        """A path that leads nowhere may be a URL that has lost its scheme."""
        is_plain = not ("@" in path or "?" in path) or os.path.lexists(path)
        return path if is_plain else without_misplaced_secrets(path)

    def address(self, path: str) -> str:
        return os.path.normcase(os.path.realpath(path)).replace(os.sep, "/")

    def read_range(self, path: str, start: int, stop: int) -> Data:
        # NumPy allocates huge pages, which fault far less.
        return self._fill(path, start, np.empty(max(0, stop - start), np.uint8).data)

    def read_into(self, path: str, start: int, buffer: memoryview) -> Fetched:
        return self._stamped(path, self._fill(path, start, buffer))

    def stamps(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        return self._stamps_one_by_one(folder, names)  # a `stat` each is cheaper than a listing

    def _fill(self, path: str, start: int, buffer: memoryview) -> memoryview:
        """fsspec's file would make twice the system calls, and each waits for the GIL again."""
        with open(path, "rb", buffering=0) as file:
            filled = 0
            if start:
                file.seek(start)
            while filled < len(buffer) and (count := file.readinto(buffer[filled:])):
                filled += count
        return buffer[:filled]

    def rename(self, path: str, target: str) -> None:
        try:
            os.replace(path, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The target is in a bind mount, which looks like any other folder.
            shutil.copyfile(path, target)
            with suppress(OSError):  # SMB shares and their like refuse modes
                shutil.copymode(path, target)
            os.remove(path)


class Ftp(Connection):
    def _ping(self) -> None:
        self.fs.ftp.voidcmd("NOOP")


class Sftp(Connection):
    def _ping(self) -> None:
        self.fs.ftp.normalize(".")

    def inherit_mode(self, old: str, new: str) -> None:
        with suppress(OSError):  # there is no old file, or the server has no modes
            mode = self.fs.ftp.stat(old).st_mode
            self.fs.ftp.open(new, "wb").close()
            self.fs.ftp.chmod(new, mode & 0o777 | 0o200)


class WebDav(Connection):
    def rename(self, path: str, target: str) -> None:
        """webdav4's own `mv` copies, and reads brackets as a pattern."""
        self.fs.client.move(path, target, overwrite=True)
