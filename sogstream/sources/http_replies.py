"""What an HTTP response says: its status as an error, its headers, and its body."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import NamedTuple, Protocol

import aiohttp

from sogstream.errors import AccessError, NotFoundError, SourceError
from sogstream.sources.files import Version

DENIED = (401, 403, 407)
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")


class Reply(NamedTuple):
    """A response's headers, as far as they matter."""

    span: range | None  # None if the body is the whole file
    length: int | None  # of the body, once decompressed
    compressed: bool
    offers_ranges: bool
    version: Version


class Receiver(Protocol):
    """Decides what becomes of a response's body. Each attempt starts it afresh."""

    def start(self, reply: Reply) -> bool:
        """Whether the body is wanted."""

    def write(self, data: bytes) -> None: ...


class RangeRefusedError(SourceError):
    """The server will not answer this kind of Range header."""


class PassingError(SourceError):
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
        failure = PassingError(said)
        asked = answer.headers.get("Retry-After", "")
        failure.pause = float(asked) if asked.isdecimal() else (_time(asked) or 0) - time.time()
        raise failure
    raise SourceError(said)


async def receive(answer: aiohttp.ClientResponse, name: str, receiver: Receiver) -> Reply:
    reply = _reply(answer, name)
    if not receiver.start(reply):
        answer.close()
        return reply
    received = 0
    async for data in answer.content.iter_any():
        received += len(data)
        if reply.length is not None and received > reply.length:
            break
        receiver.write(data)
    if reply.length is not None and received != reply.length:
        raise PassingError(f"{name}: got {received:,} of {reply.length:,} bytes")
    return reply if reply.span else reply._replace(version=reply.version._replace(size=received))


def _reply(answer: aiohttp.ClientResponse, name: str) -> Reply:
    headers = answer.headers
    compressed = headers.get("Content-Encoding", "identity").lower() != "identity"
    span, size = None, None if compressed else answer.content_length
    length = size
    if answer.status == HTTPStatus.PARTIAL_CONTENT:
        stated = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
        if not stated:
            raise RangeRefusedError(f"{name}: a partial answer that does not say which part")
        first, last, size = map(int, stated.groups())
        span = range(first, last + 1)
        length = len(span)
    modified, now = _time(headers.get("Last-Modified")), _time(headers.get("Date"))
    stamp = headers.get("ETag", "").removeprefix("W/").strip('"').removesuffix("-gzip")
    if not stamp and modified and now and modified < now:  # some servers date every answer now
        stamp = str(modified)
    offers_ranges = headers.get("Accept-Ranges") == "bytes"
    return Reply(
        span, length, compressed, offers_ranges, Version(size, stamp or None, modified, now)
    )


def _time(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(text):
            return mktime_tz(parsed)
    return None
