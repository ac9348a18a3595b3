"""One careful HTTP GET, on the session of fsspec's HTTP filesystem.

fsspec's own calls hide the status and headers, requote signed URLs and let custom headers
follow redirects, so the request is made here.
"""

from __future__ import annotations

import base64
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import fsspec
import tenacity
from fsspec.asyn import sync
from yarl import URL

from sogstream.errors import AccessError, NotFoundError, OptionError, SogError, SourceError
from sogstream.redaction import describe, without_login
from sogstream.sources.files import Version

RETRIES = 4
STALL_SECONDS = 20.0
_LONGEST_PAUSE = 60.0
_REDIRECTS = 10
_DENIED = (401, 403, 407)
_CREDENTIALS = ("headers", "auth", "cookies", "params")
_CONNECTION = ("ssl", "proxy", "proxy_auth", "proxy_headers", "server_hostname")
_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")
_BACKOFF = tenacity.wait_exponential(multiplier=0.2, max=10) + tenacity.wait_random(0, 0.1)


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


class _PassingError(SourceError):
    """A failure that may not happen again."""

    pause = 0.0


class Client:
    """Holds `storage_options`, which are those of fsspec's HTTP filesystem, and `retries`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = dict(options)
        session = dict(options.get("client_kwargs") or {})
        # On the session they would go to every host; per request they stay with the first.
        given = {key: session.pop(key) for key in _CREDENTIALS if key in session}
        direct = {key: options[key] for key in _CREDENTIALS if key in options}
        try:
            headers = dict(given.get("headers") or {}) | dict(options.get("headers") or {})
        except (TypeError, ValueError):
            raise OptionError("storage_options: expected `headers` to map names to text") from None
        self._credentials = {**given, **direct, "headers": headers}
        self._timeout = options.get("timeout", session.pop("timeout", STALL_SECONDS))
        self._retries = options.get("retries", RETRIES)
        if not isinstance(self._retries, int) or self._retries < 0:
            raise OptionError("storage_options: expected `retries` to be a whole number, 0 or more")
        if not isinstance(self._timeout, int | float | aiohttp.ClientTimeout | None):
            raise OptionError("storage_options: expected `timeout` to be a number of seconds")
        if isinstance(self._credentials.get("auth"), str):
            raise OptionError("storage_options: expected `auth` to be a pair, (user, password)")
        self._filesystem = {"client_kwargs": session}
        if "get_client" in options:
            self._filesystem["get_client"] = options["get_client"]

    def get(self, url: str, byte_range: str | None, receiver: Receiver) -> Reply:
        """Fetch a URL into a receiver, retrying what may pass."""
        attempts = self._retries + 1
        filesystem = fsspec.filesystem("http", **self._filesystem)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=tenacity.stop_after_attempt(attempts),
            wait=_pause,
            reraise=True,
        )
        try:
            reply: Reply = retrying(
                sync, filesystem.loop, self._attempt, filesystem, url, byte_range, receiver
            )
        except _PassingError as error:
            tried = f" (tried {attempts} times)" if self._retries else ""
            raise SourceError(f"{error}{tried}") from None
        return reply

    async def _attempt(
        self, filesystem: Any, url: str, byte_range: str | None, receiver: Receiver
    ) -> Reply:
        name = public_name(url)
        failure: SogError
        try:
            async with await self._follow(
                await filesystem.set_session(), url, byte_range
            ) as answer:
                _check_status(answer, name, byte_range)
                return await _receive(answer, name, receiver)
        except SogError:
            raise
        except TimeoutError:
            failure = _PassingError(f"{name}: the server stalled")
        except aiohttp.ClientSSLError as error:
            failure = SourceError(f"{name}: {describe(error, self._options)}")
        except aiohttp.ClientResponseError as error:  # its text holds the request's URL
            if error.status in _DENIED:  # only a proxy's refusal of a tunnel comes this way
                failure = AccessError(f"{name}: the proxy answered {error.status}")
            else:
                failure = _PassingError(f"{name}: a malformed or refused answer ({error.status})")
        except aiohttp.ClientPayloadError:
            failure = _PassingError(f"{name}: the download was cut short")
        except aiohttp.ClientConnectionError as error:
            failure = _PassingError(f"{name}: no connection ({describe(error, self._options)})")
        except (aiohttp.ClientError, ValueError, TypeError) as error:
            failure = SourceError(f"{name}: bad URL or storage_options ({type(error).__name__})")
        raise failure  # out here, aiohttp's error and its secrets are not chained to it

    async def _follow(
        self, session: aiohttp.ClientSession, url: str, byte_range: str | None
    ) -> aiohttp.ClientResponse:
        timeout = self._timeout
        if not isinstance(timeout, aiohttp.ClientTimeout):  # no total: a slow download is fine
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=timeout, sock_read=timeout)
        first = URL(url)
        for hop in range(1 + _REDIRECTS):
            target = _verbatim(url)
            request = self._authorised(first, hop) if _same_site(first, target) else {"headers": {}}
            request["headers"]["Accept-Encoding"] = "identity"  # ranges count plain bytes
            if byte_range:
                request["headers"]["Range"] = f"bytes={byte_range}"
            answer = await session.get(
                target,
                allow_redirects=False,
                raise_for_status=False,
                timeout=timeout,
                read_bufsize=2**20,
                **self._connection(target),
                **request,
            )
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                return answer
            answer.release()
            url = urljoin(str(target), answer.headers["Location"])
        raise SourceError(f"{public_name(str(first))}: more than {_REDIRECTS} redirects")

    def _connection(self, url: URL) -> dict[str, Any]:
        given = {key: self._options[key] for key in _CONNECTION if key in self._options}
        # aiohttp's `trust_env` would also read ~/.netrc, and then refuse an Authorization header.
        if not {"trust_env", "proxy"} & set(self._filesystem["client_kwargs"]):
            proxy = getproxies().get(url.scheme)
            if proxy and not proxy_bypass(f"{url.host}:{url.port}"):
                given.setdefault("proxy", proxy if "://" in proxy else f"http://{proxy}")
        return given

    def _authorised(self, url: URL, hop: int) -> dict[str, Any]:
        request = {**self._credentials, "headers": dict(self._credentials["headers"])}
        if hop:  # a redirect brings its own query
            request.pop("params", None)
        login = request.pop("auth", None) or (url.user or "", url.password or "")
        if login[0] or login[1]:
            pair = base64.b64encode(f"{login[0]}:{login[1]}".encode()).decode()
            request["headers"]["Authorization"] = f"Basic {pair}"
        return request


def public_name(url: str) -> str:
    """A URL without its credentials and query."""
    return re.split("[?#]", without_login(url), maxsplit=1)[0]


def check_url(url: str) -> None:
    with suppress(ValueError):
        if _verbatim(url).host:
            return
    raise SourceError(
        f"{public_name(url)} is not a valid URL; a password in one must be percent-encoded"
    )


def _verbatim(url: str) -> URL:
    """The URL with its path and query untouched, but for what cannot be sent at all."""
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


def _check_status(answer: aiohttp.ClientResponse, name: str, byte_range: str | None) -> None:
    status = answer.status
    if status in (200, 203, 206):
        return
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    said = f"{name}: the server answered {status} {phrase}".rstrip()
    if status in (404, 410):
        raise NotFoundError(said)
    if status in _DENIED:
        raise AccessError(f"{said}; check the URL's signature, or the credentials you passed")
    if byte_range and status in (400, 405, 416, 501):
        raise RangeRefusedError(f"{said} to a request for bytes {byte_range}")
    if status in (408, 429) or status >= 500:
        failure = _PassingError(said)
        asked = answer.headers.get("Retry-After", "")
        failure.pause = float(asked) if asked.isdecimal() else (_time(asked) or 0) - time.time()
        raise failure
    raise SourceError(said)


async def _receive(answer: aiohttp.ClientResponse, name: str, receiver: Receiver) -> Reply:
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
        raise _PassingError(f"{name}: got {received:,} of {reply.length:,} bytes")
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


def _pause(state: tenacity.RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked = failure.pause if isinstance(failure, _PassingError) else 0.0
    return max(_BACKOFF(state), min(asked, _LONGEST_PAUSE))
