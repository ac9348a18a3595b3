"""One careful HTTP GET, on the session of fsspec's HTTP filesystem.

fsspec's own calls hide the status and headers, requote signed URLs and let custom headers
follow redirects, so the request is made here.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
import fsspec
import tenacity
from yarl import URL

from sogstream.errors import AccessError, SogError, SourceError
from sogstream.redaction import describe, without_login
from sogstream.sources.http_options import HttpOptions
from sogstream.sources.http_replies import (
    DENIED,
    PassingError,
    Receiver,
    Reply,
    check_status,
    receive,
)
from sogstream.threads import abandonment, result_of

_LONGEST_PAUSE = 60.0
_REDIRECTS = 10
_BACKOFF = tenacity.wait_exponential(multiplier=0.2, max=10) + tenacity.wait_random(0, 0.1)


class Client:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = HttpOptions(options)

    def get(
        self, url: str, byte_range: str | None, receiver: Receiver, *, unless: str | None = None
    ) -> Reply:
        """Fetch a URL into a receiver, `unless` it has this ETag, retrying what may pass."""
        headers = {"Accept-Encoding": "identity"}  # ranges count plain bytes
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        if unless:
            headers["If-None-Match"] = f'"{unless}"'
        filesystem = fsspec.filesystem("http", **self._options.filesystem)

        def attempt() -> Reply:
            request = self._attempt(filesystem, url, headers, receiver)
            future = asyncio.run_coroutine_threadsafe(request, filesystem.loop)
            try:
                return result_of(future)
            finally:
                future.cancel()

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            stop=tenacity.stop_after_attempt(self._options.retries + 1),
            wait=_pause,
            sleep=tenacity.sleep_using_event(abandonment()),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except PassingError as error:
            retries = self._options.retries
            tried = f" (tried {retries + 1} times)" if retries else ""
            raise SourceError(f"{error}{tried}") from None

    async def _attempt(
        self, filesystem: Any, url: str, headers: dict[str, str], receiver: Receiver
    ) -> Reply:
        name = public_name(url)
        failure: SogError
        try:
            async with await self._follow(await filesystem.set_session(), url, headers) as answer:
                check_status(answer, name, headers.get("Range"))
                return await receive(answer, name, receiver)
        except SogError:
            raise
        except TimeoutError:
            failure = PassingError(f"{name}: the server stalled")
        except aiohttp.ClientSSLError as error:
            failure = SourceError(f"{name}: {describe(error, self._options.given)}")
        except aiohttp.ClientResponseError as error:  # its text holds the request's URL
            if error.status in DENIED:  # only a proxy's refusal of a tunnel comes this way
                failure = AccessError(f"{name}: the proxy answered {error.status}")
            else:
                failure = PassingError(f"{name}: a malformed or refused answer ({error.status})")
        except aiohttp.ClientPayloadError:
            failure = PassingError(f"{name}: the download was cut short")
        except aiohttp.ClientConnectionError as error:
            failure = PassingError(
                f"{name}: no connection ({describe(error, self._options.given)})"
            )
        except (aiohttp.ClientError, ValueError, TypeError) as error:
            failure = SourceError(f"{name}: bad URL or storage_options ({type(error).__name__})")
        raise failure  # out here, aiohttp's error and its secrets are not chained to it

    async def _follow(
        self, session: aiohttp.ClientSession, url: str, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        first = URL(url)
        for hop in range(1 + _REDIRECTS):
            target = _verbatim(url)
            trusted = _same_site(first, target)
            request = self._options.credentials(first, redirected=hop > 0) if trusted else {}
            request["headers"] = {**request.get("headers", {}), **headers}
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
        raise SourceError(f"{public_name(str(first))}: more than {_REDIRECTS} redirects")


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


def _pause(state: tenacity.RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    asked = failure.pause if isinstance(failure, PassingError) else 0.0
    return max(_BACKOFF(state), min(asked, _LONGEST_PAUSE))
