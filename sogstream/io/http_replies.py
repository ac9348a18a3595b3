"""What an HTTP response says: its status as an error, its headers, and its body."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import BinaryIO, NamedTuple

import aiohttp
from aiohttp import compression_utils

from sogstream.errors import AccessError, NotFoundError, SourceError
from sogstream.io.via import check_size

DENIED = (401, 403, 407)
_ENCODINGS = {"identity", "gzip", "deflate", "br"}  # those that aiohttp decodes
if getattr(compression_utils, "HAS_ZSTD", False):
    _ENCODINGS.add("zstd")
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")


class Reply(NamedTuple):
    """A response's headers, as far as they matter."""

    span: range | None  # None if the body is the whole file
    size: int | None  # of the whole file, if that is told
    compressed: bool
    offers_ranges: bool
    etag: str | None
    url: str  # after any redirects


# Chooses the file that takes a response's body, or None to hang up.
Into = Callable[[Reply], BinaryIO | None]


class RangeRefusedError(SourceError):
    """The server will not answer this kind of Range header."""


class TransientError(SourceError):
    """A failure that may not happen again."""

    pause = 0.0


class NotModifiedError(SourceError):
    """The file still has the ETag that the request named."""


def check_status(answer: aiohttp.ClientResponse, name: str, byte_range: str | None) -> None:
    status = answer.status
    if status in (200, 203, 206):
        return
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    said = f"{name}: the server answered {status} {phrase}".rstrip()
    if status == 304:
        raise NotModifiedError(said)
    if status in (404, 410):
        raise NotFoundError(said)
    if status in DENIED:
        raise AccessError(f"{said}; check the URL's signature, or the credentials you passed")
    if byte_range and status in (400, 405, 416, 501):
        raise RangeRefusedError(f"{said} to a request for {byte_range}")
    if status in (408, 429) or status >= 500:
        failure = TransientError(said)
        asked = answer.headers.get("Retry-After", "")
        failure.pause = float(asked) if asked.isdecimal() else (_time(asked) or 0) - time.time()
        raise failure
    raise SourceError(said)


async def receive(answer: aiohttp.ClientResponse, name: str, into: Into, limit: int) -> Reply:
    reply = _reply(answer, name)
    if (file := into(reply)) is None:
        answer.close()
        return reply
    file.seek(0)  # each attempt starts afresh
    file.truncate()
    received, length = 0, reply.size if reply.span is None else len(reply.span)
    async for data in answer.content.iter_any():
        received += len(data)
        check_size(name, received, limit)
        if length is not None and received > length:
            break
        file.write(data)
    if length is not None and received != length:
        raise TransientError(f"{name}: got {received:,} of {length:,} bytes")
    return reply


def _reply(answer: aiohttp.ClientResponse, name: str) -> Reply:
    headers = answer.headers
    encoding = headers.get("Content-Encoding", "identity").lower()
    if encoding == "zstd" and encoding not in _ENCODINGS:
        raise SourceError(f"{name}: the server sends zstd, which needs aiohttp 3.13; upgrade it")
    # Buckets repeat whatever an upload said here, such as "utf-8", and send the bytes as they are.
    compressed = encoding != "identity" and encoding in _ENCODINGS
    span, size = None, None if compressed else answer.content_length
    if answer.status == HTTPStatus.PARTIAL_CONTENT:
        stated = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
        if not stated:
            raise RangeRefusedError(f"{name}: a partial answer that does not say which part")
        first, last, size = map(int, stated.groups())
        span = range(first, last + 1)
    offers_ranges = headers.get("Accept-Ranges") == "bytes"
    return Reply(span, size, compressed, offers_ranges, headers.get("ETag"), str(answer.url))


def _time(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(text):
            return mktime_tz(parsed)
    return None
