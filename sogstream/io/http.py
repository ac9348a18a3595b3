"""Files at HTTP URLs, on servers with and without range requests."""

from __future__ import annotations

import copy
import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO, Self
from urllib.parse import quote

from sogstream.errors import SourceError
from sogstream.io.changes import changed
from sogstream.io.copies import Copies, Version
from sogstream.io.filesystem import Adapter, Fetched, FolderError, SceneDocument, check_size
from sogstream.io.http_client import Client, NotModifiedError, RangeRefusedError, Reply, public_name
from sogstream.io.location import Location

# A server may answer a request for a file's tail with the whole file. Up to these sizes, taking
# the whole is cheaper than asking again. The key is whether the server says that it serves ranges:
# Azure does not say so, but serves every range that is not counted from the end.
_SMALL_FILE = {True: 2**17, False: 2**20}


def http_location(url: str, options: Mapping[str, Any]) -> Location:
    return _location(url, Client(url, options))


def _location(url: str, client: Client) -> Location:
    path, mark, query = url.partition("#")[0].partition("?")
    return Location(HttpFiles(client, mark + query), path)


class HttpFiles(Adapter):
    """Paths are URLs. They share one query, because a token in it covers a whole folder."""

    listable = False

    def __init__(self, client: Client, query: str) -> None:
        self.identity = query, client.credentials
        self._client, self._query = client, query
        self._copies = Copies()
        self._whole_only: set[str] = set()  # files sent only whole; pickled, so workers know too

    def name(self, path: str) -> str:
        return public_name(path)

    def join(self, folder: str, path: str) -> str:
        return f"{folder.rstrip('/')}/{quote(path, errors='replace')}"

    def for_file(self, path: str, document: SceneDocument | None) -> Self:
        files = copy.copy(self)
        files._whole_only = self._whole_only & {path}
        return files

    def redirected(self, url: str) -> Location:
        """Where a redirect led. Credentials still go only to the host that the user named."""
        return _location(url, self._client)

    def read_whole(self, path: str, limit: int, unless: str | None = None) -> Fetched:
        name, body = public_name(path), io.BytesIO()

        def into(reply: Reply) -> BinaryIO:
            _check_is_whole(name, reply)
            check_size(name, reply.size or 0, limit)
            return body

        reply = self._client.get(path + self._query, into, unless=unless, limit=limit)
        return _fetched(body, body.tell(), reply)

    def read_if_changed(self, path: str, limit: int, stamp: str | None) -> Fetched | None:
        with suppress(NotModifiedError):
            return self.read_whole(path, limit, stamp)
        return None

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        if path.endswith("/") and not self._query:
            raise FolderError(f"{public_name(path)} is a folder, not a file")
        if not (path in self._whole_only or self._copies.has(path)):
            fetched = self._ask(path, start, stop)
            if fetched is None and start < 0 and (probe := self._ask(path, 0, 1)):
                # The server refuses only the ranges that are counted from the end.
                rest = self.read_part(path, max(0, probe.size + start), probe.size)
                return rest._replace(url=probe.url)
            if fetched is not None:
                return self._completed(path, start, stop, fetched)
        self._copies.fill(path, lambda file: self._download(path, file))
        return self._copies.read(path, start, stop)

    def _completed(self, path: str, start: int, stop: int | None, first: Fetched) -> Fetched:
        """Fetch the rest of a range, because some servers cap the size of an answer."""
        wanted, pieces = range(first.size)[start:stop], [first.data]
        while wanted := wanted[len(pieces[-1]) :]:
            more = self._ask(path, wanted.start, wanted.stop)
            if more is None or (more.size, more.stamp) != (first.size, first.stamp):
                raise changed(public_name(path))
            pieces.append(more.data)
        return first._replace(data=b"".join(pieces)) if len(pieces) > 1 else first

    def _ask(self, path: str, start: int, stop: int | None) -> Fetched | None:
        """Request a range. Return all of it or its start, or None if the server refuses."""
        asked = f"{start}" if stop is None else f"{start}-{stop - 1}"
        body = io.BytesIO()
        whole: list[BinaryIO] = []  # a file that is sent in place of the range goes to the disk

        def into(reply: Reply) -> BinaryIO | None:
            if reply.span is not None:
                return None if reply.compressed else body  # part of a gzip cannot be inflated
            if start < 0 and (reply.size or 0) > _SMALL_FILE[reply.offers_ranges]:
                return None
            if not whole:  # a retry writes to the same draft
                whole.append(self._copies.draft())
            return whole[0]

        try:
            reply = self._client.get(path + self._query, into, byte_range=asked)
        except RangeRefusedError:
            return None
        if whole and reply.span is None:
            self._copies.keep(path, whole[0], (reply.etag, reply.modified))
            self._whole_only.add(path)
            return self._copies.read(path, start, stop)._replace(url=reply.url)
        if reply.span is None or reply.compressed:
            return None
        if not reply.span or reply.span != range(reply.size or 0)[start:stop][: len(reply.span)]:
            raise SourceError(f"{public_name(path)}: asked for bytes {asked}, but got {reply.span}")
        return _fetched(body, reply.size or 0, reply)

    def _download(self, path: str, file: BinaryIO) -> Version:
        def into(reply: Reply) -> BinaryIO:
            _check_is_whole(public_name(path), reply)
            return file

        reply = self._client.get(path + self._query, into)
        return reply.etag, reply.modified


def _fetched(body: io.BytesIO, size: int, reply: Reply) -> Fetched:
    # `getvalue` makes no copy. A view from `getbuffer` would make Python 3.13 print a BufferError
    # when the garbage collector finds the view and the body together.
    return Fetched(body.getvalue(), size, reply.etag, reply.url, reply.modified)


def _check_is_whole(name: str, reply: Reply) -> None:
    if reply.span is not None and len(reply.span) != reply.size:
        raise SourceError(f"{name}: asked for the whole file, but got a part")
