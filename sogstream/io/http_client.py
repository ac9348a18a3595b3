"""One careful HTTP GET, on the session of fsspec's HTTP filesystem.

fsspec's own calls hide the status and headers, requote signed URLs and let custom headers
follow redirects, so the request is made here.
"""

from __future__ import annotations

import asyncio
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
import fsspec
import tenacity
from yarl import URL

from sogstream.errors import AccessError, SogError, SourceError
from sogstream.io.background import check_cancelled, result_of
from sogstream.io.http_options import HttpOptions
from sogstream.io.http_replies import (
    DENIED,
    Into,
    Reply,
    TransientError,
    check_status,
    receive,
)
from sogstream.redaction import describe, without_login

_LONGEST_PAUSE = 60.0
_REDIRECTS = 10
_BACKOFF = tenacity.wait_exponential(multiplier=0.2, max=10) + tenacity.wait_random(0, 0.1)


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
        into: Into,
        *,
        byte_range: str | None = None,
        unless: str | None = None,
        limit: int = sys.maxsize,
    ) -> Reply:
        """Fetch a URL into a file, `unless` it has this ETag, retrying what may pass."""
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

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(self._options.retries + 1),
            wait=_pause,
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except TransientError as error:
            retries = self._options.retries
            tried = f" (tried {retries + 1} times)" if retries else ""
            raise SourceError(f"{error}{tried}") from None

    async def _attempt(
        self, filesystem: Any, url: str, headers: dict[str, str], into: Into, limit: int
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
            failure = SourceError(f"{name}: bad URL or storage_options ({type(error).__name__})")
        raise failure  # out here, aiohttp's error and its secrets are not chained to it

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


def _pause(state: tenacity.RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked = failure.pause if isinstance(failure, TransientError) else 0.0
    return max(_BACKOFF(state), min(asked, _LONGEST_PAUSE))


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, 0.1))
