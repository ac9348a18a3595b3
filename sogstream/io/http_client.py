"""One careful HTTP GET, on the session of fsspec's HTTP filesystem.

fsspec's own calls hide the status and headers, requote signed URLs and let custom headers
follow redirects, so the request is made here.
"""

from __future__ import annotations

import asyncio
import base64
import logging
import random
import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import fsspec
from aiohttp import compression_utils
from yarl import URL

from sogstream.errors import AccessError, NotFoundError, OptionError, SogError, SourceError
from sogstream.io.background import result_of, sleep
from sogstream.io.filesystem import check_size
from sogstream.redaction import describe, without_login
from sogstream.spelling import STORAGE_OPTIONS

DENIED = (401, 403, 407)
_ENCODINGS = {"identity", "gzip", "deflate", "br"}  # those that aiohttp decodes
if getattr(compression_utils, "HAS_ZSTD", False):
    _ENCODINGS.add("zstd")
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")


class Reply(NamedTuple):
    """A response's headers, as far as they matter."""

    span: range | None  # None if the body is the whole file
    size: int | None  # of the whole file, if the server states it
    compressed: bool
    offers_ranges: bool
    etag: str | None
    modified: str | None
    url: str  # after any redirects


# Chooses the file that takes a response's body, or None to hang up.
ChooseFile = Callable[[Reply], BinaryIO | None]


class RangeRefusedError(SourceError):
    """The server will not answer this kind of Range header."""


class TransientError(SourceError):
    """A failure that may not happen again."""

    pause = 0.0  # the seconds that the server asks us to wait


class NotModifiedError(SourceError):
    """The file still has the ETag that the request named."""


def check_status(answer: aiohttp.ClientResponse, name: str, byte_range: str | None) -> None:
    status = answer.status
    if status in (200, 203, 206):
        return
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    cause = f"{name}: the server answered {status} {phrase}".rstrip()
    if status == 304:
        raise NotModifiedError(cause)
    if status in (404, 410):
        raise NotFoundError(cause)
    if status in DENIED:
        raise AccessError(f"{cause}; check the URL's signature, or the credentials you passed")
    if byte_range and status in (400, 405, 416, 501):
        raise RangeRefusedError(f"{cause} to a request for {byte_range}")
    if status in (408, 429) or status >= 500:
        failure = TransientError(cause)
        asked = answer.headers.get("Retry-After", "")
        failure.pause = float(asked) if asked.isdecimal() else (_time(asked) or 0) - time.time()
        raise failure
    raise SourceError(cause)


async def receive(answer: aiohttp.ClientResponse, name: str, into: ChooseFile, limit: int) -> Reply:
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
    span = None
    size = None if compressed else answer.content_length
    if answer.status == HTTPStatus.PARTIAL_CONTENT:
        stated = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
        if not stated:
            raise RangeRefusedError(f"{name}: a partial answer that does not say which part")
        first, last, size = map(int, stated.groups())
        span = range(first, last + 1)
    offers_ranges = headers.get("Accept-Ranges") == "bytes"
    etag, modified = headers.get("ETag"), headers.get("Last-Modified")
    return Reply(span, size, compressed, offers_ranges, etag, modified, str(answer.url))


def _time(text: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(text):
            return mktime_tz(parsed)
    return None


RETRIES = 4
STALL_SECONDS = 20.0

_CREDENTIALS = ("headers", "auth", "cookies", "params")
_CONNECTION = ("ssl", "proxy", "proxy_auth", "proxy_headers", "server_hostname")
OPTIONS = (*_CREDENTIALS, *_CONNECTION, "client_kwargs", "get_client", "retries", "timeout")


class HttpOptions:
    """`storage_options` for HTTP: the options of fsspec's HTTP filesystem, and `retries`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for key in options:  # other keys may be meant for another filesystem in a list of sources
            if key not in OPTIONS and (near := get_close_matches(str(key), OPTIONS, 1, 0.85)):
                raise OptionError(
                    STORAGE_OPTIONS + f": {key!r} is unknown; did you mean {near[0]!r}?"
                )
        self.given = dict(options)
        session = _mapping(options, "client_kwargs")
        # Credentials on the session would go to every host, so they are sent with each request.
        hoisted = {key: session.pop(key) for key in _CREDENTIALS if key in session}
        direct = {key: options[key] for key in _CREDENTIALS if key in options}
        headers = _mapping(hoisted, "headers") | _mapping(direct, "headers")
        self._credentials = {**hoisted, **direct, "headers": headers}
        login = self._credentials.get("auth")
        _expect(
            not login or (isinstance(login, list | tuple) and len(login) > 1),
            "auth",
            "a pair, (user, password)",
        )
        self.retries = options.get("retries", RETRIES)
        _expect(
            isinstance(self.retries, int) and self.retries >= 0,
            "retries",
            "a whole number, 0 or more",
        )
        timeout = options.get("timeout", session.pop("timeout", STALL_SECONDS))
        if not isinstance(timeout, aiohttp.ClientTimeout):  # no total: a slow download is fine
            _expect(isinstance(timeout, int | float | None), "timeout", "a number of seconds")
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=timeout, sock_read=timeout)
        self._timeout = timeout
        self.filesystem = {"client_kwargs": session}
        if "get_client" in options:
            self.filesystem["get_client"] = options["get_client"]

    def connection(self, url: URL) -> dict[str, Any]:
        """The arguments of a request to any host."""
        given = {key: self.given[key] for key in _CONNECTION if key in self.given}
        # aiohttp's `trust_env` would also read ~/.netrc, and then refuse an Authorization header.
        if not {"trust_env", "proxy"} & set(self.filesystem["client_kwargs"]):
            proxy = getproxies().get(url.scheme)
            if proxy and not proxy_bypass(f"{url.host}:{url.port}"):
                given.setdefault("proxy", proxy if "://" in proxy else f"http://{proxy}")
        return {**given, "timeout": self._timeout}

    def credentials(self, url: URL, *, redirected: bool) -> dict[str, Any]:
        """The further arguments of a request to the host that the user named."""
        request = {**self._credentials, "headers": dict(self._credentials["headers"])}
        if redirected:  # a redirect brings its own query
            request.pop("params", None)
        login = request.pop("auth", None) or (url.user or "", url.password or "")
        if login[0] or login[1]:
            request["headers"]["Authorization"] = _basic(login[0], login[1])
        return request

    def proxy_login(self, url: URL) -> dict[str, str]:
        """The proxy's login, which older aiohttp drops on a reused connection. HTTPS needs none."""
        proxy = URL(self.connection(url).get("proxy") or "")
        if url.scheme != "http" or not proxy.user:
            return {}
        return {"Proxy-Authorization": _basic(proxy.user, proxy.password or "")}


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _mapping(options: Mapping[str, Any], key: str) -> dict[str, Any]:
    try:
        return dict(options.get(key) or {})
    except (TypeError, ValueError):
        raise OptionError(STORAGE_OPTIONS + f": expected `{key}` to map names to values") from None


def _expect(condition: bool, key: str, what: str) -> None:
    if not condition:
        raise OptionError(STORAGE_OPTIONS + f": expected `{key}` to be {what}")


_LONGEST_PAUSE = 60.0
_REDIRECTS = 10
_LONGEST_BACKOFF = 10.0
_log = logging.getLogger("sogstream")


class Client:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        """Credentials go only to the host of this URL, which the user named."""
        _check_url(url)
        self._home, self._options = url, HttpOptions(options)

    @property
    def credentials(self) -> object:
        return self._options.credentials(URL(self._home), redirected=False)

    def get(
        self,
        url: str,
        into: ChooseFile,
        *,
        byte_range: str | None = None,
        unless: str | None = None,
        limit: int = sys.maxsize,
    ) -> Reply:
        """Fetch a URL into a file, `unless` it has this ETag, retrying failures that may pass."""
        headers = {"Accept-Encoding": "identity"}  # ranges count plain bytes
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        if unless:
            headers["If-None-Match"] = unless
        filesystem = fsspec.filesystem("http", **self._options.filesystem)

        def attempt() -> Reply:
            request = self._attempt(filesystem, url, headers, into, limit)
            future = asyncio.run_coroutine_threadsafe(request, filesystem.loop)
            try:
                return result_of(future)
            finally:
                future.cancel()

        retry, retries = 0, self._options.retries
        while True:
            try:
                return attempt()
            except TransientError as error:
                if (retry := retry + 1) > retries:
                    tried = f" (tried {retry} times)" if retries else ""
                    raise SourceError(f"{error}{tried}") from None
                backoff = min(0.1 * 2 ** min(retry, 7), _LONGEST_BACKOFF) + random.uniform(0, 0.1)
                pause = max(backoff, min(error.pause, _LONGEST_PAUSE))
                # The log gets the text alone, since the error's traceback would hold secrets.
                _log.info("%s; retry %d of %d in %.1f s", str(error), retry, retries, pause)
            sleep(pause)

    async def _attempt(
        self, filesystem: Any, url: str, headers: dict[str, str], into: ChooseFile, limit: int
    ) -> Reply:
        name = public_name(url)
        failure: SogError
        try:
            async with await self._follow(await filesystem.set_session(), url, headers) as answer:
                check_status(answer, name, headers.get("Range"))
                return await receive(answer, name, into, limit)
        except SogError:
            raise
        except TimeoutError:
            failure = TransientError(f"{name}: the server stalled")
        except aiohttp.ClientSSLError as error:
            failure = SourceError(f"{name}: {describe(error, self._options.given)}")
        except aiohttp.ClientResponseError as error:  # its text holds the request's URL
            if error.status in DENIED:  # only a proxy's refusal of a tunnel comes this way
                failure = AccessError(f"{name}: the proxy answered {error.status}")
            else:
                failure = TransientError(f"{name}: a malformed or refused answer ({error.status})")
        except aiohttp.ClientPayloadError:
            failure = TransientError(f"{name}: the download was cut short")
        except aiohttp.ClientConnectionError as error:
            failure = TransientError(
                f"{name}: no connection ({describe(error, self._options.given)})"
            )
        except (aiohttp.ClientError, ValueError, TypeError) as error:
            failure = SourceError(
                f"{name}: bad URL or " + STORAGE_OPTIONS + f" ({type(error).__name__})"
            )
        raise failure  # outside `except`, so that no error with secrets is chained to this one

    async def _follow(
        self, session: aiohttp.ClientSession, url: str, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        first, name = URL(self._home), public_name(url)
        for hop in range(1 + _REDIRECTS):
            target = _verbatim(url)
            trusted = _same_site(first, target)
            request = self._options.credentials(first, redirected=hop > 0) if trusted else {}
            login = self._options.proxy_login(target)
            request["headers"] = {**request.get("headers", {}), **login, **headers}
            answer = await session.get(
                target,
                allow_redirects=False,
                raise_for_status=False,
                read_bufsize=2**20,
                **self._options.connection(target),
                **request,
            )
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                return answer
            answer.release()
            url = urljoin(str(target), answer.headers["Location"])
        raise SourceError(f"{name}: more than {_REDIRECTS} redirects")


def public_name(url: str) -> str:
    """A URL without its credentials and query."""
    return re.split("[?#]", without_login(url), maxsplit=1)[0]


def _check_url(url: str) -> None:
    with suppress(ValueError):
        if _verbatim(url).host:
            return
    raise SourceError(
        f"{public_name(url)} is not a valid URL; a password in one must be percent-encoded"
    )


def _verbatim(url: str) -> URL:
    """Quote only the characters that cannot be sent, so that a signed URL stays valid."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError(parts.scheme)
    target = parts.path + (f"?{parts.query}" if parts.query else "")
    origin = URL(f"{parts.scheme}://{parts.netloc}").origin()
    return URL(f"{origin}{quote(target, safe=bytes(range(0x21, 0x7F)))}", encoded=True)


def _same_site(first: URL, target: URL) -> bool:
    upgraded = (first.scheme, first.port, target.scheme, target.port) == ("http", 80, "https", 443)
    same_port = (first.scheme, first.port) == (target.scheme, target.port)
    return first.raw_host == target.raw_host and (same_port or upgraded)
